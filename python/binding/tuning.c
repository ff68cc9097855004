/* Holds the tuner's contests for Python, whose side of them is eft/runtime/trials.py. */
#include "launch.h"

#include "launch/safety.h"
#include "tune/tuner.h"

#include <string.h>

typedef struct {
    Contest contest;
    PyObject *trials;
    PyObject *kernels; /* A list that keeps the candidates' CompiledKernels alive. */
    const char *topic;
    Py_ssize_t topic_length;
    int lowering; /* The config that is being lowered. */
} PythonContest;

/* A config is lowered by a warm-up, since heuristics and subclasses must see the call. While this is set, a
 * warm-up enters its kernel here and builds nothing. */
static _Thread_local PythonContest *entering;

bool is_entering_contest(void) {
    return entering;
}

/* Entering a candidate. */

/* Narrows the argument's storage to what a tuner may save and put back. */
static bool narrow_to_span(Contest *contest, Argument *argument, PyObject *array) {
    unsigned long long start, end;
    PyObject *span = CALL_GLUE("written_span", "(O)", array);
    bool is_read = span && PyArg_ParseTuple(span, "KK", &start, &end);
    Py_XDECREF(span);
    if (!is_read)
        return false;
    argument->storage_start = start;
    argument->storage_end = end;
    return check(restore_after_trials(contest, (void *)(uintptr_t)start, end - start));
}

/* A kernel may reach past a view into the rest of its storage, which is not saved. */
static bool stays_in_span(Kernel *kernel, const Launch *launch, int index, const Argument *given) {
    const Argument *span = &launch->arguments[index];
    if (!given->bits)
        return true;
    if (!span->storage_end)
        return false;
    if (span->storage_start <= given->storage_start && span->storage_end >= given->storage_end)
        return true;
    return proves_stores(kernel, launch, index);
}

static bool note_writes(Contest *contest, const Arguments *given, Kernel *kernel, Launch launch) {
    Argument narrowed[MAX_ARGUMENTS];
    launch.arguments = memcpy(narrowed, given->values, (size_t)given->count * sizeof *narrowed);
    contest->cannot_undo |= kernel->lowered.writes_elsewhere;
    for (int i = 0; i < given->count; i++) {
        PyObject *array = given->origins[i].object;
        if (!kernel->lowered.slots[i].is_written)
            continue;
        if (array && !narrow_to_span(contest, &narrowed[i], array))
            return false;
        contest->cannot_undo =
            contest->cannot_undo || !array || !stays_in_span(kernel, &launch, i, &given->values[i]);
    }
    return true;
}

bool enter_contest(const BoundCall *bound, CompiledKernel *compiled, const Launch *launch) {
    Contest *contest = &entering->contest;
    if (PyList_Append(entering->kernels, (PyObject *)compiled))
        return false;
    enter_candidate(contest, entering->lowering, compiled->kernel, launch);
    Streams streams;
    if (!choose_streams(&bound->arguments, bound->device, &streams) || !check(follow_other_streams(&streams)))
        return false;
    contest->stream = streams.chosen;
    return note_writes(contest, &bound->arguments, compiled->kernel, *launch);
}

/* The trials. An exception waits in the thread's state while the contest winds up. */

static bool call_trials(const PythonContest *python, const char *method, int index) {
    return succeeded(PyObject_CallMethod(python->trials, method, "i", index));
}

static eft_status status_of(bool is_done) {
    return is_done ? EFT_OK : EFT_ERROR_INTERNAL;
}

/* `outcome` is None, or the status and the message by which the config rules itself out. */
static eft_status read_outcome(const PythonContest *python, PyObject *outcome) {
    int status;
    const char *message;
    if (outcome != Py_None)
        return PyArg_ParseTuple(outcome, "is", &status, &message) ? FAIL((eft_status)status, "%s", message)
                                                                  : EFT_ERROR_INTERNAL;
    if (!python->contest.candidates[python->lowering].kernel)
        PyErr_SetString(PyExc_TypeError, "a subclass's run() must pass `warmup` on to the function");
    return status_of(!PyErr_Occurred());
}

static eft_status lower_with_gil(PythonContest *python, int index) {
    if (!call_trials(python, "configure", index))
        return EFT_ERROR_INTERNAL;
    PythonContest *outer = entering;
    entering = python;
    python->lowering = index;
    PyObject *outcome = PyObject_CallMethod(python->trials, "lower", "i", index);
    entering = outer;
    eft_status status = outcome ? read_outcome(python, outcome) : EFT_ERROR_INTERNAL;
    Py_XDECREF(outcome);
    return status;
}

static eft_status lower(Contest *contest, int index) {
    PyGILState_STATE state = PyGILState_Ensure();
    eft_status status = lower_with_gil((PythonContest *)contest, index);
    PyGILState_Release(state);
    return status;
}

static void describe(const Contest *contest, Hasher *key) {
    const PythonContest *python = (const PythonContest *)contest;
    add_to_digest(key, python->topic, (size_t)python->topic_length);
}

static eft_status run_lap(Contest *contest, int index, Stopwatch *watch) {
    const PythonContest *python = (const PythonContest *)contest;
    PyGILState_STATE state = PyGILState_Ensure();
    bool is_done = !PyErr_CheckSignals() && call_trials(python, "prepare", index) &&
                   check(begin_lap(watch, index)) && call_trials(python, "launch", index) &&
                   check(end_lap(watch, index)) && call_trials(python, "finish", index);
    PyGILState_Release(state);
    return status_of(is_done);
}

static eft_status measure(Contest *contest, int index, double *milliseconds) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *time = PyObject_CallMethod(((PythonContest *)contest)->trials, "measure", "i", index);
    bool is_done = time && PyArg_Parse(time, "d", milliseconds);
    Py_XDECREF(time);
    PyGILState_Release(state);
    return status_of(is_done);
}

/* The module's functions. */

static bool add_spans(Contest *contest, PyObject *spans) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(spans); i++) {
        unsigned long long start, end;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(spans, i), "KK", &start, &end) ||
            !check(restore_after_trials(contest, (void *)(uintptr_t)start, end - start)))
            return false;
    }
    return true;
}

static bool open_python_contest(PythonContest *python, PyObject *arguments, PyObject *keywords) {
    static char *parameters[] = {"trials",   "name",    "count",   "topic", "restored",
                                 "measures", "recalls", "can_run", NULL};
    Contest *contest = &python->contest;
    PyObject *spans;
    int measures, recalls, can_run;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "Osis#O!ppp", parameters, &python->trials,
                                     &contest->name, &contest->count, &python->topic, &python->topic_length,
                                     &PyTuple_Type, &spans, &measures, &recalls, &can_run))
        return false;
    contest->trials = (Trials){
        .lower = lower, .describe = describe, .run_lap = run_lap, .measure = measures ? measure : NULL};
    contest->is_demanded = measures;
    contest->ignores_cache = !recalls;
    contest->cannot_run = !can_run;
    python->kernels = PyList_New(0);
    return python->kernels && add_spans(contest, spans);
}

static void close_python_contest(PythonContest *python) {
    close_contest(&python->contest);
    Py_XDECREF(python->kernels);
}

static PyObject *list_times(const Contest *contest) {
    PyObject *times = PyList_New(contest->was_timed ? contest->count : 0);
    for (int i = 0; times && i < PyList_GET_SIZE(times); i++) {
        PyObject *time = PyFloat_FromDouble(contest->candidates[i].milliseconds);
        if (!time || PyList_SetItem(times, i, time))
            Py_CLEAR(times);
    }
    return times;
}

/* Runs `hold_contest`, or with `milliseconds` `time_first_config`. A contest may begin inside another's
 * lowering, and its own trials are no part of that. */
static bool run_contest(Contest *contest, double *milliseconds) {
    PythonContest *outer = entering;
    entering = NULL;
    eft_status status;
    WITHOUT_GIL(status, milliseconds ? time_first_config(contest, milliseconds) : hold_contest(contest));
    entering = outer;
    return !PyErr_Occurred() && check(status);
}

static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    PythonContest python = {0};
    const Contest *contest = &python.contest;
    PyObject *outcome = NULL;
    if (open_python_contest(&python, arguments, keywords) && run_contest(&python.contest, NULL))
        outcome = Py_BuildValue("iNN", contest->winner, PyBool_FromLong(contest->is_provisional),
                                list_times(contest));
    close_python_contest(&python);
    return outcome;
}

static PyObject *time_config(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    PythonContest python = {0};
    double milliseconds;
    bool is_timed =
        open_python_contest(&python, arguments, keywords) && run_contest(&python.contest, &milliseconds);
    close_python_contest(&python);
    return is_timed ? PyFloat_FromDouble(milliseconds) : NULL;
}

PyMethodDef tuning_functions[] = {
    {.ml_name = "tune", .ml_meth = AS_METHOD(tune), .ml_flags = METH_VARARGS | METH_KEYWORDS},
    {.ml_name = "time_config", .ml_meth = AS_METHOD(time_config), .ml_flags = METH_VARARGS | METH_KEYWORDS},
    {0},
};
