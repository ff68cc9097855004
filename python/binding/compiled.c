/* The base of CompiledKernel: owns one of the runtime's kernels. */
#include "binding.h"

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
    const Options *options = &kernel->options;
    return Py_BuildValue("{ss ss ss si si si si si sN}", "name", kernel->name, "hash", kernel->key.text, "ir",
                         kernel->ir, "device", kernel->device->index, "arch", kernel->target.sm, "num_warps",
                         options->num_warps, "num_stages", options->num_stages, "maxnreg",
                         options->max_registers, "launch_cooperative_grid",
                         PyBool_FromLong(options->is_cooperative));
}

static PyObject *load(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Kernel *kernel = kernel_of(self);
    eft_status status;
    if (!kernel)
        return NULL;
    WITHOUT_GIL(status, load_kernel(kernel));
    if (!check(status))
        return NULL;
    const Binary *binary = &kernel->binary;
    return Py_BuildValue("{si si si sz sy# sN}", "registers", kernel->registers, "local_bytes",
                         kernel->local_bytes, "shared", binary->program.shared_bytes, "ptx",
                         binary->program.ptx, "cubin", binary->cubin, (Py_ssize_t)binary->cubin_size,
                         "is_from_disk", PyBool_FromLong(kernel->is_from_disk));
}

static void free_compiled_kernel(PyObject *self) {
    free_kernel(((CompiledKernel *)self)->kernel);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {{"_identity", identity, METH_NOARGS}, {"_load", load, METH_NOARGS}, {NULL}};

PyTypeObject compiled_kernel_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.Kernel",
    .tp_basicsize = sizeof(CompiledKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = free_compiled_kernel,
    .tp_methods = methods,
};
