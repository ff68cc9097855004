/* Finds the memory behind an argument. torch's tensors and plain buffers, NumPy's among them, are read here;
 * eft/runtime/arrays.py reads the other protocols. */
#include "binding.h"

/* Set once the program has imported torch. The last two need a build for CUDA. */
static struct {
    PyObject *tensor_type, *is_tracing, *is_cuda_initialized, *current_stream;
    bool uses_cuda;
} torch;

int look_for_torch(void) {
    if (!torch.tensor_type) {
        if (!PyDict_GetItem(PyImport_GetModuleDict(), names.torch))
            return 0;
        PyObject *found = CALL_GLUE("find_torch", NULL); /* Kept for the life of the process. */
        if (!found || found == Py_None)
            return succeeded(found) ? 0 : -1;
        if (!PyArg_ParseTuple(found, "O!OOO", &PyType_Type, &torch.tensor_type, &torch.is_tracing,
                              &torch.is_cuda_initialized, &torch.current_stream))
            return -1;
    }
    PyObject *answer = PyObject_CallNoArgs(torch.is_tracing);
    return succeeded(answer) ? answer == Py_True : -1;
}

/* These take over the outcome of a call. */
static bool take_flag(PyObject *outcome, bool *flag) {
    *flag = outcome == Py_True;
    return succeeded(outcome);
}

static bool take_number(PyObject *outcome, uint64_t *number) {
    *number = outcome ? PyLong_AsUnsignedLongLongMask(outcome) : 0;
    return succeeded(outcome) && (*number != UINT64_MAX || !PyErr_Occurred());
}

bool find_current_stream(const Device *device, CudaStream *stream) {
    *stream = NULL;
    if (!is_gpu(device) || !torch.tensor_type || torch.current_stream == Py_None)
        return true;
    if (!torch.uses_cuda && !take_flag(PyObject_CallNoArgs(torch.is_cuda_initialized), &torch.uses_cuda))
        return false;
    if (!torch.uses_cuda)
        return true;
    PyObject *index = PyLong_FromLong(device->index);
    uint64_t handle = 0;
    bool is_found = index && take_number(PyObject_CallOneArg(torch.current_stream, index), &handle);
    Py_XDECREF(index);
    *stream = (CudaStream)(uintptr_t)handle;
    return is_found;
}

PyObject *memoized(PyObject **memo, const char *function, PyObject *key) {
    if (!*memo && !(*memo = PyDict_New()))
        return NULL;
    PyObject *known = PyDict_GetItemWithError(*memo, key);
    if (known || PyErr_Occurred())
        return known;
    PyObject *made = CALL_GLUE(function, "(O)", key);
    known = made ? PyDict_SetDefault(*memo, key, made) : NULL;
    Py_XDECREF(made);
    return known;
}

static PyObject *number_of_dtype(PyObject *dtype) {
    static PyObject *numbers;
    return memoized(&numbers, "dtype_number", dtype);
}

static bool read_dtype(PyObject *foreign, Dtype *dtype) {
    PyObject *number = foreign ? number_of_dtype(foreign) : NULL;
    *dtype = number ? (Dtype)PyLong_AsLong(number) : DTYPE_COUNT;
    return number;
}

/* A tensor is asked five things at each launch, and finding the method costs more than running it. So the C
 * function is remembered for as long as the class stays the same. */
typedef struct {
    unsigned class_version;
    PyCFunction function;
} Shortcut;

static PyObject *ask(PyObject *object, PyObject *name, Shortcut *shortcut) {
    PyTypeObject *class = Py_TYPE(object);
    if (!class->tp_version_tag || class->tp_version_tag != shortcut->class_version) {
        PyObject *method = PyObject_GetAttr((PyObject *)class, name);
        if (!method)
            return NULL;
        const PyMethodDef *definition =
            Py_IS_TYPE(method, &PyMethodDescr_Type) ? ((PyMethodDescrObject *)method)->d_method : NULL;
        *shortcut =
            (Shortcut){class->tp_version_tag,
                       definition && definition->ml_flags == METH_NOARGS ? definition->ml_meth : NULL};
        Py_DECREF(method);
    }
    return shortcut->function ? shortcut->function(object, NULL) : PyObject_CallMethodNoArgs(object, name);
}

static struct { Shortcut get_device, data_ptr, untyped_storage, nbytes, storage_data_ptr; } shortcuts;

static bool read_storage(PyObject *tensor, Array *array) {
    PyObject *storage = ask(tensor, names.untyped_storage, &shortcuts.untyped_storage);
    uint64_t start = 0, size = 0;
    bool is_read = storage && take_number(ask(storage, names.nbytes, &shortcuts.nbytes), &size) &&
                   take_number(ask(storage, names.data_ptr, &shortcuts.storage_data_ptr), &start);
    Py_XDECREF(storage);
    array->argument.storage_start = start, array->argument.storage_end = start + size;
    return is_read;
}

static bool read_place(PyObject *tensor, int *device) {
    uint64_t index;
    bool is_known = take_number(ask(tensor, names.get_device, &shortcuts.get_device), &index),
         is_usable = true;
    *device = (int)index;
    /* A process has one kind of accelerator, so one CUDA tensor vouches for all that have an index. */
    if (is_known && (*device == CPU_INDEX || !torch.uses_cuda))
        is_known = take_flag(PyObject_GetAttr(tensor, *device == CPU_INDEX ? names.is_cpu : names.is_cuda),
                             &is_usable);
    if (is_known && !is_usable)
        return PyErr_Format(PyExc_ValueError, "this tensor is neither on the CPU nor on a CUDA device");
    torch.uses_cuda |= is_known && *device != CPU_INDEX;
    return is_known;
}

static bool read_tensor(PyObject *tensor, Array *array) {
    PyObject *dtype = PyObject_GetAttr(tensor, names.dtype);
    bool has_dtype = read_dtype(dtype, &array->dtype);
    Py_XDECREF(dtype);
    return has_dtype && read_place(tensor, &array->device) &&
           take_number(ask(tensor, names.data_ptr, &shortcuts.data_ptr), &array->argument.bits) &&
           read_storage(tensor, array);
}

/* DTYPE_COUNT for a format of the struct module that is not a number in the machine's byte order. */
static Dtype dtype_of_format(const char *format, Py_ssize_t size) {
    format += *format == '@' || *format == '=' || *format == '<';
    if (!format[0] || format[1])
        return DTYPE_COUNT;
    if (strchr("bhilqn", *format))
        return (Dtype)(I8 + trailing_zeros((uint64_t)size));
    if (strchr("BHILQN", *format))
        return (Dtype)(U8 + trailing_zeros((uint64_t)size));
    return *format == '?'   ? I1
           : *format == 'e' ? F16
           : *format == 'f' ? F32
           : *format == 'd' ? F64
                            : DTYPE_COUNT;
}

static void include_view(CpuArgument *argument, const Py_buffer *view) {
    uintptr_t start = (uintptr_t)view->buf,
              end = start + (uintptr_t)(view->strides ? view->itemsize : view->len);
    if (!view->len)
        return;
    for (int axis = 0; axis < view->ndim && view->strides; axis++)
        *(view->strides[axis] < 0 ? &start : &end) +=
            (uintptr_t)((view->shape[axis] - 1) * view->strides[axis]);
    argument->storage_start = Py_MIN(argument->storage_start, start);
    argument->storage_end = Py_MAX(argument->storage_end, end);
}

/* A kernel may reach past a view into the rest of the array that it was cut from. */
static void include_base(CpuArgument *argument, PyObject *object) {
    PyObject *base = PyMemoryView_Check(object) ? hold(PyMemoryView_GET_BASE(object))
                                                : PyObject_GetAttr(object, names.base);
    Py_buffer view;
    if (base && PyObject_CheckBuffer(base) && !PyObject_GetBuffer(base, &view, PyBUF_STRIDED_RO)) {
        include_view(argument, &view);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(base);
    PyErr_Clear();
}

static bool read_buffer(PyObject *object, Array *array) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(object) || PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return false;
    }
    uintptr_t address = (uintptr_t)view.buf;
    array->argument = (CpuArgument){address, address, address};
    array->dtype = dtype_of_format(view.format ? view.format : "B", view.itemsize);
    array->is_read_only = view.readonly;
    include_view(&array->argument, &view);
    bool is_array = view.ndim > 0 && array->dtype != DTYPE_COUNT; /* NumPy's scalars are buffers too. */
    PyBuffer_Release(&view);
    if (is_array)
        include_base(&array->argument, object);
    return is_array;
}

static bool read_description(PyObject *description, Array *array) {
    unsigned long long address, start, end;
    int is_read_only;
    PyObject *dtype, *stream, *owner;
    if (!PyArg_ParseTuple(description, "KOiKKpOO", &address, &dtype, &array->device, &start, &end,
                          &is_read_only, &stream, &owner))
        return false;
    array->argument = (CpuArgument){address, start, end};
    array->is_read_only = is_read_only;
    array->has_stream = stream != Py_None;
    array->stream = array->has_stream ? PyLong_AsVoidPtr(stream) : NULL;
    return !PyErr_Occurred() && read_dtype(dtype, &array->dtype);
}

ArraySearch read_array(PyObject *object, Array *array, PyObject **held) {
    *array = (Array){.device = CPU_INDEX};
    if (torch.tensor_type && PyObject_TypeCheck(object, (PyTypeObject *)torch.tensor_type))
        return read_tensor(object, array) ? ARRAY_FOUND : ARRAY_FAILED;
    if (read_buffer(object, array))
        return ARRAY_FOUND;
    PyObject *description = PyObject_CallMethodOneArg(glue.module, names.describe_argument, object);
    ArraySearch search = description == Py_None ? NOT_AN_ARRAY : ARRAY_FAILED;
    if (description && description != Py_None && (*held || (*held = PyList_New(0))) &&
        !PyList_Append(*held, description) && read_description(description, array))
        search = ARRAY_FOUND;
    Py_XDECREF(description);
    return search;
}
