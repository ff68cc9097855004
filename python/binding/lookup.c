/* Finds a launch's kernel: one that was compiled for its key and is not stale, or else a new one. */
#include "launch.h"

PyObject *bound_as_dict(const BoundCall *launch) {
    const JitFunction *function = launch->function;
    PyObject *dict = PyDict_Copy(function->positions); /* Has the right keys, so it never grows. */
    for (int i = 0; i < function->count && dict; i++)
        if (PyDict_SetItem(dict, function->parameters[i].name, launch->bound[i]))
            Py_CLEAR(dict);
    return dict;
}

static PyObject *compile(const BoundCall *launch, PyObject *key) {
    JitFunction *function = launch->function;
    PyObject *compiled =
        PyObject_CallMethod((PyObject *)function, "_new_kernel", "(N)", bound_as_dict(launch));
    if (compiled && !PyObject_TypeCheck(compiled, &compiled_kernel_type))
        Py_SETREF(compiled, PyErr_Format(PyExc_TypeError, "_new_kernel must give a CompiledKernel"));
    PyObject *dependencies = compiled ? PyObject_GetAttrString(compiled, "_dependencies") : NULL;
    PyObject *kept = NULL;
    Kernel *kernel;
    if (dependencies && lower_function((PyObject *)function, dependencies, &launch->arguments.key,
                                       function->count, launch->device, launch->options, &kernel)) {
        kernel->family = function->family;
        ((CompiledKernel *)compiled)->kernel = kernel;
        ((CompiledKernel *)compiled)->key = hold(key);
        kept = PyObject_CallMethod((PyObject *)function, "_keep", "Oi", compiled, launch->device->index);
    }
    Py_XDECREF(dependencies);
    Py_XDECREF(compiled);
    return kept;
}

static PyObject *key_as_bytes(JitFunction *function, const Key *key) {
    PyObject *bytes;
    Py_BEGIN_CRITICAL_SECTION(function);
    PyObject *last = function->last_key;
    if (!last || (size_t)PyBytes_GET_SIZE(last) != key->length ||
        memcmp(PyBytes_AS_STRING(last), key->bytes, key->length) != 0)
        Py_XSETREF(function->last_key,
                   PyBytes_FromStringAndSize((const char *)key->bytes, (Py_ssize_t)key->length));
    bytes = hold(function->last_key);
    Py_END_CRITICAL_SECTION();
    return bytes;
}

/* For a kernel one of whose watches has failed. */
static PyObject *review(const BoundCall *launch, PyObject *compiled, PyObject *key) {
    PyObject *current = PyObject_CallMethod((PyObject *)launch->function, "_review", "(O)", compiled);
    if (current != Py_None)
        return current;
    Py_DECREF(current);
    return launch->call->may_retune ? hold(Py_NotImplemented) : compile(launch, key);
}

PyObject *find_or_compile(const BoundCall *launch) {
    PyObject *key = key_as_bytes(launch->function, &launch->arguments.key);
    if (!key)
        return NULL;
    PyObject *compiled = find_item(launch->function->compiled, key);
    int is_unchanged = compiled ? watches_hold((CompiledKernel *)compiled) : 0;
    if (is_unchanged < 0)
        Py_CLEAR(compiled);
    else if (!is_unchanged)
        Py_XSETREF(compiled, compiled ? review(launch, compiled, key) : compile(launch, key));
    Py_DECREF(key);
    return compiled;
}

PyObject *accept_given(const BoundCall *launch) {
    CompiledKernel *given = launch->given;
    const Kernel *kernel = given->kernel;
    if (launch->device != kernel->device) {
        Py_XDECREF(CALL_GLUE("refuse_device", "Oii", launch->function, kernel->device->index,
                             launch->device->index));
        return NULL;
    }
    if (launch->arguments.is_wide && !kernel->lowered.options.is_wide)
        return PyErr_Format(PyExc_ValueError,
                            "this kernel of %R was compiled for arrays of under 2**31 elements; launch the "
                            "function itself to get another",
                            launch->function);
    int is_unchanged = watches_hold(given);
    if (!is_unchanged)
        is_unchanged = succeeded(PyObject_CallMethod((PyObject *)given, "_refuse_if_stale", NULL));
    return is_unchanged > 0 ? hold((PyObject *)given) : NULL;
}
