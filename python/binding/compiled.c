/* The base of CompiledKernel: owns one of the runtime's kernels. */
#include "binding.h"

#include <structmember.h>

static Kernel *kernel_of(PyObject *self) {
    Kernel *kernel = ((CompiledKernel *)self)->kernel;
    if (!kernel)
        PyErr_SetString(PyExc_TypeError, "a CompiledKernel comes from a launch or from warmup()");
    return kernel;
}

static PyObject *identity(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const Kernel *kernel = kernel_of(self);
    if (!kernel)
        return NULL;
    const Lowered *lowered = &kernel->lowered;
    const Options *options = &lowered->options;
    return Py_BuildValue("{ss ss ss si si si si si sN sN}", "name", lowered->name, "hash", lowered->key.text,
                         "ir", lowered->ir, "device", kernel->device->index, "arch", lowered->target.sm,
                         "num_warps", options->num_warps, "num_stages", options->num_stages, "maxnreg",
                         options->max_registers, "launch_cooperative_grid",
                         PyBool_FromLong(options->is_cooperative), "enable_fp_fusion",
                         PyBool_FromLong(!options->is_unfused));
}

/* The names of the parameters that it may store through, or None if it may store anywhere. */
static PyObject *list_written(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const Kernel *kernel = kernel_of(self);
    if (!kernel)
        return NULL;
    const Lowered *lowered = &kernel->lowered;
    if (lowered->writes_elsewhere)
        Py_RETURN_NONE;
    PyObject *written = PyList_New(0);
    for (int i = 0; written && i < lowered->slot_count; i++) {
        if (!lowered->slots[i].is_written)
            continue;
        PyObject *name = PyUnicode_FromString(lowered->function->parameters.items[i].name);
        if (!name || PyList_Append(written, name))
            Py_CLEAR(written);
        Py_XDECREF(name);
    }
    return written;
}

static PyObject *describe_code(const Module *module, const GpuProgram *code) {
    const Binary *binary = &module->binary;
    return Py_BuildValue("{si si si si sz sy# sN}", "registers", module->registers, "local_bytes",
                         module->local_bytes, "shared", code->shared_bytes, "threads", code->threads, "ptx",
                         code->ptx.text, "cubin", binary->cubin, (Py_ssize_t)binary->cubin_size,
                         "is_from_disk", PyBool_FromLong(module->is_from_disk));
}

/* Code for a GPU that is not here goes no further than PTX. */
static PyObject *load(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Kernel *kernel = kernel_of(self);
    if (!kernel)
        return NULL;
    Variant *plain = kernel->plain;
    bool is_foreign = kernel->lowered.options.foreign_capability != 0;
    eft_status status;
    WITHOUT_GIL(status, is_foreign ? generate_variant(plain) : load_variant(plain));
    if (!check(status))
        return NULL;
    return describe_code(&plain->module, is_foreign ? &plain->program.gpu : &plain->module.binary.program);
}

/* A failure shows at the launch. */
static PyObject *build_ahead(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Kernel *kernel = kernel_of(self);
    if (!kernel)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, build_variant(foresee_variant(kernel, NULL)));
    return PyBool_FromLong(status == EFT_OK);
}

/* Numbers, strings and tuples may be made anew each time. Floats go by their bits, as in a key. */
static bool is_as_expected(PyObject *value, PyObject *expected) {
    if (value == expected)
        return true;
    if (Py_TYPE(value) != Py_TYPE(expected))
        return false;
    if (PyFloat_CheckExact(value))
        return encode_float(F64, PyFloat_AS_DOUBLE(value)) == encode_float(F64, PyFloat_AS_DOUBLE(expected));
    if (PyLong_CheckExact(value) || PyUnicode_CheckExact(value))
        return PyObject_RichCompareBool(value, expected, Py_EQ) > 0;
    if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != PyTuple_GET_SIZE(expected))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++)
        if (!is_as_expected(PyTuple_GET_ITEM(value, i), PyTuple_GET_ITEM(expected, i)))
            return false;
    return true;
}

enum { WATCH_EXPECTED, WATCH_FUNCTION, WATCH_ARGUMENTS };

static bool watch_holds(PyObject *watch) {
    PyObject *const *parts = &PyTuple_GET_ITEM(watch, 0);
    size_t argument_count = (size_t)PyTuple_GET_SIZE(watch) - WATCH_ARGUMENTS;
    PyObject *value =
        PyObject_Vectorcall(parts[WATCH_FUNCTION], parts + WATCH_ARGUMENTS, argument_count, NULL);
    bool holds = value && is_as_expected(value, parts[WATCH_EXPECTED]);
    Py_XDECREF(value);
    return holds;
}

int watches_hold(CompiledKernel *compiled) {
    PyObject *watches = hold_field(compiled, &compiled->watches);
    bool all_hold = watches;
    for (Py_ssize_t i = 0; all_hold && i < PyTuple_GET_SIZE(watches); i++)
        all_hold = watch_holds(PyTuple_GET_ITEM(watches, i));
    Py_XDECREF(watches);
    if (all_hold)
        return 1;
    /* Any error is one more kind of change, but an interrupt goes on. */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return -1;
    PyErr_Clear();
    return 0;
}

static PyObject *test_watches(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    int all_hold = watches_hold((CompiledKernel *)self);
    return all_hold < 0 ? NULL : PyBool_FromLong(all_hold);
}

static int traverse_compiled_kernel(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((CompiledKernel *)self)->watches);
    return 0;
}

static int clear_compiled_kernel(PyObject *self) {
    Py_CLEAR(((CompiledKernel *)self)->watches);
    return 0;
}

static void free_compiled_kernel(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear_compiled_kernel(self);
    Py_XDECREF(((CompiledKernel *)self)->key);
    free_kernel(((CompiledKernel *)self)->kernel);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {.ml_name = "_identity", .ml_meth = identity, .ml_flags = METH_NOARGS},
    {.ml_name = "_list_written", .ml_meth = list_written, .ml_flags = METH_NOARGS},
    {.ml_name = "_load", .ml_meth = load, .ml_flags = METH_NOARGS},
    {.ml_name = "_build_ahead", .ml_meth = build_ahead, .ml_flags = METH_NOARGS},
    {.ml_name = "_watches_hold", .ml_meth = test_watches, .ml_flags = METH_NOARGS},
    {0},
};

static PyMemberDef members[] = {
    {.name = "_key", .type = T_OBJECT_EX, .offset = offsetof(CompiledKernel, key), .flags = READONLY},
    {.name = "_watches", .type = T_OBJECT_EX, .offset = offsetof(CompiledKernel, watches)},
    {0},
};

PyTypeObject compiled_kernel_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.Kernel",
    .tp_basicsize = sizeof(CompiledKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = free_compiled_kernel,
    .tp_traverse = traverse_compiled_kernel,
    .tp_clear = clear_compiled_kernel,
    .tp_methods = methods,
    .tp_members = members,
};
