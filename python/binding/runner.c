/* The `run` of what triton.compile gives. Its callers have worked out the grid and the stream, and pass them
 * by position, as Triton's own launcher takes them. The launch is an ordinary one, of a function that has
 * been prepared for one signature and one set of options. */
#include "launch.h"

enum {
    RUN_GRID_X,
    RUN_GRID_Y,
    RUN_GRID_Z,
    RUN_STREAM,
    RUN_FUNCTION,
    RUN_PACKED_METADATA,
    RUN_LAUNCH_METADATA,
    RUN_ENTER_HOOK,
    RUN_EXIT_HOOK,
    RUN_ARGUMENTS,
};

/* It cannot be changed, so it needs no tp_clear. */
typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    PyObject *function;
    PyObject
        *constants; /* A tuple with an item for each parameter: its value, or `...` if a launch gives it. */
    PyObject *keywords; /* ("stream",) */
    Py_ssize_t given_count;
} Runner;

/* Callers pass every argument, or only those that are not constants. What they pass for a constant is
 * ignored. */
static bool merge_arguments(const Runner *runner, PyObject *const *given, Py_ssize_t count,
                            PyObject **merged) {
    Py_ssize_t total = PyTuple_GET_SIZE(runner->constants);
    if (count != total && count != runner->given_count)
        return PyErr_Format(PyExc_TypeError, "%R takes %zd arguments, but was given %zd", runner->function,
                            total, count);
    for (Py_ssize_t i = 0; i < total; i++) {
        PyObject *constant = PyTuple_GET_ITEM(runner->constants, i);
        merged[i] = constant == Py_Ellipsis ? *given : constant;
        if (constant == Py_Ellipsis || count == total)
            given++;
    }
    return true;
}

/* A chain of hooks is false while it is empty. */
static bool call_hook(PyObject *hook, PyObject *metadata) {
    int is_set = hook == Py_None ? 0 : PyObject_IsTrue(hook);
    return is_set > 0 ? succeeded(PyObject_CallOneArg(hook, metadata)) : is_set == 0;
}

static bool launch(const Runner *runner, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *merged[MAX_ARGUMENTS + 1];
    Py_ssize_t total = PyTuple_GET_SIZE(runner->constants);
    if (!merge_arguments(runner, arguments + RUN_ARGUMENTS, count - RUN_ARGUMENTS, merged))
        return false;
    merged[total] = arguments[RUN_STREAM];
    PyObject *grid = PyTuple_Pack(3, arguments[RUN_GRID_X], arguments[RUN_GRID_Y], arguments[RUN_GRID_Z]);
    bool is_done =
        grid && succeeded(start_call(run_jit, runner->function, grid, merged, total, runner->keywords));
    Py_XDECREF(grid);
    return is_done;
}

static PyObject *run(PyObject *self, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (count < RUN_ARGUMENTS || keywords)
        return PyErr_Format(PyExc_TypeError,
                            "run takes a grid's three extents, a stream, a function, two kinds of "
                            "metadata, two hooks and the kernel's arguments, all by position");
    PyObject *metadata = arguments[RUN_LAUNCH_METADATA];
    if (!call_hook(arguments[RUN_ENTER_HOOK], metadata) || !launch((Runner *)self, arguments, count) ||
        !call_hook(arguments[RUN_EXIT_HOOK], metadata))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *new_runner(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *function;
    PyObject *constants;
    if (!PyArg_ParseTuple(arguments, "O!O!", &function_type, &function, &PyTuple_Type, &constants))
        return NULL;
    if (PyTuple_GET_SIZE(constants) != ((JitFunction *)function)->count)
        return PyErr_Format(PyExc_TypeError, "a Runner needs an item for each parameter of %R", function);
    Runner *runner = (Runner *)PyType_GenericAlloc(type, 0);
    if (!runner)
        return NULL;
    runner->call = run;
    runner->function = hold(function);
    runner->constants = hold(constants);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(constants); i++)
        runner->given_count += PyTuple_GET_ITEM(constants, i) == Py_Ellipsis;
    runner->keywords = PyTuple_Pack(1, names.stream);
    if (!runner->keywords)
        Py_CLEAR(runner);
    return (PyObject *)runner;
}

static int traverse_runner(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Runner *)self)->function);
    Py_VISIT(((Runner *)self)->constants);
    return 0;
}

static void free_runner(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Runner *)self)->function);
    Py_XDECREF(((Runner *)self)->constants);
    Py_XDECREF(((Runner *)self)->keywords);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject runner_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.Runner",
    .tp_basicsize = sizeof(Runner),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = new_runner,
    .tp_dealloc = free_runner,
    .tp_traverse = traverse_runner,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Runner, call),
};
