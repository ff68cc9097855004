#include "binding.h"

/* What `kernel[grid]` gives. It cannot be changed, so it needs no tp_clear. */
typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    PyObject *stage, *grid;
} Launcher;

static PyObject *launch(PyObject *self, PyObject *const *arguments, size_t count, PyObject *keywords) {
    const Launcher *launcher = (Launcher *)self;
    return start_call(run_next_stage, launcher->stage, launcher->grid, arguments, PyVectorcall_NARGS(count),
                      keywords);
}

static PyObject *new_launcher(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords) {
    if (PyVectorcall_NARGS(count) != 2 || keywords)
        return PyErr_Format(PyExc_TypeError, "a Launcher is made from a kernel and a grid");
    Launcher *launcher = (Launcher *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (launcher) {
        launcher->call = launch;
        launcher->stage = hold(arguments[0]);
        launcher->grid = hold(arguments[1]);
    }
    return (PyObject *)launcher;
}

static int traverse_launcher(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Launcher *)self)->stage);
    Py_VISIT(((Launcher *)self)->grid);
    return 0;
}

static void free_launcher(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(((Launcher *)self)->stage);
    Py_DECREF(((Launcher *)self)->grid);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject launcher_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.Launcher",
    .tp_basicsize = sizeof(Launcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall = new_launcher,
    .tp_dealloc = free_launcher,
    .tp_traverse = traverse_launcher,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Launcher, call),
};
