/* Timing Python's calls on a device, for do_bench. */
#include "binding.h"

#include "device/stopwatch.h"

static PyObject *read_laps(Stopwatch *watch) {
    PyObject *times = PyList_New(watch->lap_count);
    for (int lap = 0; lap < watch->lap_count && times; lap++) {
        double milliseconds;
        eft_status status;
        WITHOUT_GIL(status, read_lap(watch, lap, &milliseconds));
        PyObject *time = check(status) ? PyFloat_FromDouble(milliseconds) : NULL;
        if (!time || PyList_SetItem(times, lap, time))
            Py_CLEAR(times);
    }
    return times;
}

static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    Device *device;
    Stream stream;
    int repeats, flush_l2;
    if (!PyArg_ParseTuple(arguments, "OO&ip", &function, parse_device, &device, &repeats, &flush_l2) ||
        look_for_torch() < 0 || !find_current_stream(device, &stream))
        return NULL;
    Stopwatch watch;
    bool is_running = check(open_stopwatch(&watch, device, stream, larger(repeats, 0), flush_l2));
    for (int lap = 0; lap < repeats && is_running; lap++)
        is_running = check(begin_lap(&watch, lap)) && succeeded(PyObject_CallNoArgs(function)) &&
                     check(end_lap(&watch, lap));
    PyObject *times = is_running ? read_laps(&watch) : NULL;
    close_stopwatch(&watch);
    return times;
}

PyMethodDef timing_functions[] = {
    {.ml_name = "measure", .ml_meth = measure, .ml_flags = METH_VARARGS},
    {0},
};
