/* A launch that stops once its kernel is lowered, and reports the memory that it would write. */
#include "launch.h"

#include "runtime/safety.h"

#include <string.h>

/* Narrows the argument's storage to what a tuner may save and put back. */
static bool narrow_to_span(CpuArgument *argument, PyObject *array, PyObject *spans) {
    unsigned long long start, end;
    PyObject *span = CALL_GLUE("written_span", "(O)", array);
    bool is_read = span && PyArg_ParseTuple(span, "KK", &start, &end) && !PyList_Append(spans, span);
    Py_XDECREF(span);
    if (is_read) {
        argument->storage_start = start;
        argument->storage_end = end;
    }
    return is_read;
}

/* A kernel may reach past a view into the rest of its storage, which is not saved. */
static bool stays_in_span(const Kernel *kernel, const CpuLaunch *work, int index, const CpuArgument *given) {
    const CpuArgument *span = &work->arguments[index];
    if (!given->bits)
        return true;
    if (!span->storage_end)
        return false;
    if (span->storage_start <= given->storage_start && span->storage_end >= given->storage_end)
        return true;
    return proves_stores(kernel, work, index);
}

/* Adds to `spans`. Returns 1 if restoring them would undo the launch, 0 if it might not, or -1. */
static int list_writes(const Launch *launch, const Kernel *kernel, CpuLaunch work, PyObject *spans) {
    const Arguments *given = &launch->arguments;
    CpuArgument narrowed[MAX_ARGUMENTS];
    memcpy(narrowed, given->values, (size_t)given->count * sizeof *narrowed);
    work.arguments = narrowed;
    bool can_undo = !kernel->writes_elsewhere;
    for (int i = 0; i < kernel->slot_count; i++) {
        if (!kernel->slots[i].is_written)
            continue;
        PyObject *array = given->origins[i].object;
        if (array && !narrow_to_span(&narrowed[i], array, spans))
            return -1;
        can_undo = can_undo && array && stays_in_span(kernel, &work, i, &given->values[i]);
    }
    return can_undo;
}

bool rehearse(const Launch *launch, Kernel *kernel, PyObject *rehearsal) {
    CpuLaunch work = {.arguments = launch->arguments.values};
    if (read_grid(launch, work.grid))
        foresee_launch(kernel, &work);
    PyErr_Clear(); /* A grid that cannot be read is for the launch itself to report. */

    PyObject *spans = PyList_New(0);
    int can_undo = spans ? list_writes(launch, kernel, work, spans) : -1;
    Streams streams;
    bool is_noted = can_undo >= 0 && choose_streams(&launch->arguments, launch->device, &streams) &&
                    check(follow_other_streams(&streams)) &&
                    succeeded(PyObject_CallMethod(rehearsal, "note", "iNOi", launch->device->index,
                                                  PyLong_FromVoidPtr(streams.chosen), spans, can_undo));
    Py_XDECREF(spans);
    return is_noted;
}
