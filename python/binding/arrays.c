/* Finds the memory behind an argument. Plain buffers, NumPy's among them, are read here, torch's tensors in
 * torch.c, and the other protocols in eft/runtime/arrays.py. */
#include "binding.h"

/* DTYPE_COUNT for a format of the struct module that is not a number in the machine's byte order. */
static Dtype dtype_of_format(const char *format, Py_ssize_t size) {
    format += *format == '@' || *format == '=' || *format == '<';
    if (!format[0] || format[1])
        return DTYPE_COUNT;
    if (strchr("bhilqn", *format))
        return signed_dtype((int)size);
    if (strchr("BHILQN", *format))
        return unsigned_dtype((int)size);
    switch (*format) {
    case '?': return I1;
    case 'e': return F16;
    case 'f': return F32;
    case 'd': return F64;
    default: return DTYPE_COUNT;
    }
}

/* A base may also be the owner of some other memory, which a view only keeps alive. */
static void include_span(Argument *argument, uintptr_t start, uintptr_t end) {
    if (argument->bits < start || argument->bits > end)
        return;
    argument->storage_start = Py_MIN(argument->storage_start, start);
    argument->storage_end = Py_MAX(argument->storage_end, end);
}

static void include_view(Argument *argument, const Py_buffer *view) {
    uintptr_t start = (uintptr_t)view->buf;
    uintptr_t end = start + (uintptr_t)(view->strides ? view->itemsize : view->len);
    if (!view->len)
        return;
    for (int axis = 0; axis < view->ndim && view->strides; axis++)
        *(view->strides[axis] < 0 ? &start : &end) +=
            (uintptr_t)((view->shape[axis] - 1) * view->strides[axis]);
    include_span(argument, start, end);
}

static void include_memory_of(Argument *argument, PyObject *owner) {
    Py_buffer view;
    Array tensor;
    if (PyObject_CheckBuffer(owner) && !PyObject_GetBuffer(owner, &view, PyBUF_STRIDED_RO)) {
        include_view(argument, &view);
        PyBuffer_Release(&view);
    } else if (!PyErr_Occurred() && read_torch_tensor(owner, &tensor) == ARRAY_FOUND) {
        include_span(argument, tensor.argument.storage_start, tensor.argument.storage_end);
    }
    PyErr_Clear();
}

/* A kernel may reach past a view into the rest of the array that it was cut from. */
static void include_bases(Argument *argument, PyObject *object) {
    enum { MAX_BASES = 16 }; /* The chain is anyone's to make, and may be a loop. */
    Py_INCREF(object);
    for (int i = 0; i < MAX_BASES; i++) {
        Py_SETREF(object, PyMemoryView_Check(object) ? hold(PyMemoryView_GET_BASE(object))
                                                     : PyObject_GetAttr(object, names.base));
        if (!object || object == Py_None)
            break;
        include_memory_of(argument, object);
    }
    Py_XDECREF(object);
    PyErr_Clear();
}

static bool read_buffer(PyObject *object, Array *array) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(object) || PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return false;
    }
    uintptr_t address = (uintptr_t)view.buf;
    array->argument = (Argument){.bits = address, .storage_start = address, .storage_end = address};
    array->dtype = dtype_of_format(view.format ? view.format : "B", view.itemsize);
    array->is_read_only = view.readonly;
    include_view(&array->argument, &view);
    bool is_array = view.ndim > 0 && array->dtype != DTYPE_COUNT; /* NumPy's scalars are buffers too. */
    PyBuffer_Release(&view);
    if (is_array)
        include_bases(&array->argument, object);
    return is_array;
}

static bool read_description(PyObject *description, Array *array) {
    unsigned long long address, start, end;
    int is_read_only;
    PyObject *dtype, *stream, *owner;
    if (!PyArg_ParseTuple(description, "KOiKKpOO", &address, &dtype, &array->device, &start, &end,
                          &is_read_only, &stream, &owner))
        return false;
    array->argument = (Argument){.bits = address, .storage_start = start, .storage_end = end};
    array->is_read_only = is_read_only;
    array->has_stream = stream != Py_None;
    array->stream = array->has_stream ? PyLong_AsVoidPtr(stream) : NULL;
    return !PyErr_Occurred() && read_dtype(dtype, &array->dtype);
}

ArraySearch read_array(PyObject *object, PyObject *stream, Array *array, PyObject **held) {
    *array = (Array){.device = CPU_INDEX};
    ArraySearch search = read_torch_tensor(object, array);
    if (search != NOT_AN_ARRAY)
        return search;
    if (read_buffer(object, array))
        return ARRAY_FOUND;
    PyObject *description =
        PyObject_CallMethodObjArgs(glue.module, names.describe_argument, object, stream, NULL);
    search = description == Py_None ? NOT_AN_ARRAY : ARRAY_FAILED;
    bool is_described = description && description != Py_None;
    if (is_described && !*held)
        *held = PyList_New(0);
    if (is_described && *held && !PyList_Append(*held, description) && read_description(description, array))
        search = ARRAY_FOUND;
    Py_XDECREF(description);
    return search;
}
