/* Timing Python's calls on a device: for do_bench, and for the tuner's race. */
#include "binding.h"

#include "runtime/safety.h"
#include "runtime/tuner.h"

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
    CudaStream stream;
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

typedef struct {
    Race race;
    PyObject *trials; /* Its prepare, launch and finish each take a candidate's index. */
} PythonRace;

static bool call_trials(const Race *race, const char *method, int candidate) {
    return succeeded(PyObject_CallMethod(((const PythonRace *)race)->trials, method, "i", candidate));
}

/* An exception waits in the thread's state while the race winds up. */
static eft_status run_lap(Race *race, int candidate, Stopwatch *watch, int lap) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool is_done = !PyErr_CheckSignals() && call_trials(race, "prepare", candidate) &&
                   check(begin_lap(watch, lap)) && call_trials(race, "launch", candidate) &&
                   check(end_lap(watch, lap)) && call_trials(race, "finish", candidate);
    PyGILState_Release(state);
    return is_done ? EFT_OK : EFT_ERROR_INTERNAL;
}

static bool read_candidates(Race *race, PyObject *kernels) {
    race->count = (int)PyTuple_GET_SIZE(kernels);
    if (!(race->candidates = PyMem_Calloc((size_t)race->count + 1, sizeof(Candidate))))
        return PyErr_NoMemory();
    for (int i = 0; i < race->count; i++)
        if (PyObject_TypeCheck(PyTuple_GET_ITEM(kernels, i), &compiled_kernel_type))
            race->candidates[i].kernel =
                foreseen_variant(((CompiledKernel *)PyTuple_GET_ITEM(kernels, i))->kernel);
    return true;
}

static bool read_regions(Race *race, PyObject *spans) {
    race->region_count = (int)PyTuple_GET_SIZE(spans);
    if (!(race->regions = PyMem_Calloc((size_t)race->region_count + 1, sizeof(Region))))
        return PyErr_NoMemory();
    for (int i = 0; i < race->region_count; i++) {
        unsigned long long start, end;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(spans, i), "KK", &start, &end))
            return false;
        race->regions[i] = (Region){(void *)(uintptr_t)start, end - start};
    }
    return true;
}

static PyObject *list_times(const Race *race) {
    PyObject *times = PyList_New(race->count);
    for (int i = 0; i < race->count && times; i++) {
        PyObject *time = PyFloat_FromDouble(race->candidates[i].milliseconds);
        if (!time || PyList_SetItem(times, i, time))
            Py_CLEAR(times);
    }
    return times;
}

static PyObject *race_kernels(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PythonRace python = {.race.run_lap = run_lap};
    Race *race = &python.race;
    PyObject *kernels, *spans, *times = NULL;
    unsigned long long stream;
    int is_thorough;
    if (PyArg_ParseTuple(arguments, "O&KO!O!Op", parse_device, &race->device, &stream, &PyTuple_Type,
                         &kernels, &PyTuple_Type, &spans, &python.trials, &is_thorough) &&
        read_candidates(race, kernels) && read_regions(race, spans)) {
        race->stream = (CudaStream)(uintptr_t)stream;
        race->is_thorough = is_thorough;
        eft_status status;
        WITHOUT_GIL(status, run_race(race));
        times = !PyErr_Occurred() && check(status) ? list_times(race) : NULL;
    }
    PyMem_Free(race->candidates);
    PyMem_Free(race->regions);
    return times;
}

static PyObject *is_stream_capturing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Device *device;
    unsigned long long stream;
    if (!PyArg_ParseTuple(arguments, "O&K", parse_device, &device, &stream))
        return NULL;
    return PyBool_FromLong(is_capturing(device, (CudaStream)(uintptr_t)stream));
}

static Digest digest_of(const char *bytes, Py_ssize_t size) {
    Hasher hasher = start_digest();
    add_to_digest(&hasher, bytes, (size_t)size);
    return finish_digest(&hasher);
}

static PyObject *recall_winner(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *contest;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "s#", &contest, &size))
        return NULL;
    Digest key = digest_of(contest, size);
    return PyLong_FromLong(read_cached_winner(&key));
}

static PyObject *remember_winner(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *contest;
    Py_ssize_t size;
    int winner;
    if (!PyArg_ParseTuple(arguments, "s#i", &contest, &size, &winner))
        return NULL;
    Digest key = digest_of(contest, size);
    write_cached_winner(&key, winner);
    Py_RETURN_NONE;
}

PyMethodDef timing_functions[] = {
    {"measure", measure, METH_VARARGS},
    {"race", race_kernels, METH_VARARGS},
    {"is_capturing", is_stream_capturing, METH_VARARGS},
    {"recall_winner", recall_winner, METH_VARARGS},
    {"remember_winner", remember_winner, METH_VARARGS},
    {NULL},
};
