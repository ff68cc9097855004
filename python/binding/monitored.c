/* Launches of kernels that print, assert or are checked. */
#include "binding.h"

#include "runtime/monitor.h"

static bool read_numbers(PyObject *tuple, int64_t *numbers) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple) && !PyErr_Occurred(); i++)
        numbers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    return !PyErr_Occurred();
}

/* Leaves it zeroed for an array that does not tell, or has too many axes. */
static bool read_geometry(PyObject *array, Geometry *geometry) {
    PyObject *found = CALL_GLUE("geometry", "(O)", array), *shape, *strides;
    if (!found || found == Py_None)
        return succeeded(found);
    int size;
    bool is_read = PyArg_ParseTuple(found, "iO!O!", &size, &PyTuple_Type, &shape, &PyTuple_Type, &strides);
    if (is_read && PyTuple_GET_SIZE(shape) <= MAX_RANK &&
        PyTuple_GET_SIZE(strides) == PyTuple_GET_SIZE(shape)) {
        *geometry = (Geometry){size, (int)PyTuple_GET_SIZE(shape)};
        is_read = read_numbers(shape, geometry->shape) && read_numbers(strides, geometry->strides);
    }
    Py_DECREF(found);
    return is_read;
}

bool launch_and_report(Kernel *kernel, CudaStream stream, const CpuLaunch *launch, const Origin *origins) {
    Geometry *geometries = PyMem_Calloc((size_t)kernel->slot_count + 1, sizeof *geometries);
    bool is_done = geometries || PyErr_NoMemory();
    for (int i = 0; is_done && i < kernel->slot_count && kernel->monitor->checks_accesses; i++)
        is_done = !origins[i].object || read_geometry(origins[i].object, &geometries[i]);
    Transcript transcript = {0};
    eft_status status = EFT_OK;
    if (is_done)
        WITHOUT_GIL(status, launch_monitored(kernel, stream, launch, geometries, &transcript));
    is_done = !PyErr_Occurred();
    if (is_done && transcript.printed)
        PySys_FormatStdout("%s", transcript.printed);
    if (is_done && transcript.warning)
        is_done = !PyErr_WarnEx(PyExc_RuntimeWarning, transcript.warning, 1);
    free(transcript.printed);
    free(transcript.warning);
    PyMem_Free(geometries);
    return is_done && check(status);
}
