/* What a launch needs from torch: the memory behind a tensor, and the current stream.
 *
 * Asking a tensor's Python methods is most of a launch's cost on the host. torch 2.2 and later answer the
 * same questions through a C interface with a stable ABI, which is trusted for a dtype once both ways have
 * agreed on a tensor of it. A tensor whose elements are not plainly in its storage is left to
 * eft/runtime/arrays.py, which says what is wrong with it. */
#include "binding.h"

#include "base/library.h"

#include <stdatomic.h>

/* Set once the program has imported torch. `current_stream` needs a build for CUDA. */
static struct {
    _Atomic(PyTypeObject *) tensor_type; /* Set last, so the rest may be read once this is seen. */
    _Atomic(PyTypeObject *) parameter_type;
    PyObject *is_tracing, *is_cuda_initialized, *current_stream;
    atomic_bool uses_cuda;
} torch;

enum { TORCH_CPU = 0, TORCH_CUDA = 1, TORCH_DTYPES = 64 };

/* A handle is the address of a pointer, the one that Python calls `_cdata`. Each call gives 0 for success. */
static struct {
    int32_t (*dtype)(void **handle, int32_t *dtype);
    int32_t (*device_type)(void **handle, int32_t *type);
    int32_t (*device_index)(void **handle, int32_t *index);
    int32_t (*address)(void **handle, void **address);
    int32_t (*storage_offset)(void **handle, int64_t *elements);
    int32_t (*storage_size)(void **handle, int64_t *bytes);
    int32_t (*rank)(void **handle, int64_t *rank);
    int32_t (*shape)(void **handle, int64_t **shape);
    int32_t (*strides)(void **handle, int64_t **strides);
    bool (*is_negated)(void **handle); /* at::native::is_neg, which the C interface lacks. */
    int32_t (*current_stream)(int32_t index, Stream *stream);
    bool is_open;
    struct {
        atomic_bool is_trusted;
        _Atomic Dtype dtype;
    } dtypes[TORCH_DTYPES];
} direct;

static void open_direct(void) {
    void *core = find_loaded_library("libtorch_cpu.so");
    void *cuda = find_loaded_library("libtorch_cuda.so");
    direct.is_open = core && find_symbol(core, "aoti_torch_get_dtype", &direct.dtype) &&
                     find_symbol(core, "aoti_torch_get_device_type", &direct.device_type) &&
                     find_symbol(core, "aoti_torch_get_device_index", &direct.device_index) &&
                     find_symbol(core, "aoti_torch_get_data_ptr", &direct.address) &&
                     find_symbol(core, "aoti_torch_get_storage_offset", &direct.storage_offset) &&
                     find_symbol(core, "aoti_torch_get_storage_size", &direct.storage_size) &&
                     find_symbol(core, "aoti_torch_get_dim", &direct.rank) &&
                     find_symbol(core, "aoti_torch_get_sizes", &direct.shape) &&
                     find_symbol(core, "aoti_torch_get_strides", &direct.strides) &&
                     find_symbol(core, "_ZN2at6native6is_negERKNS_6TensorE", &direct.is_negated);
    if (cuda)
        find_symbol(cuda, "aoti_torch_get_current_cuda_stream", &direct.current_stream);
}

/* `found` is kept for the life of the process. */
static bool connect_torch(PyObject *found) {
    static Mutex connecting = UNLOCKED;
    PyTypeObject *tensor_type, *parameter_type;
    PyObject *is_tracing, *is_cuda_initialized, *current_stream;
    if (!PyArg_ParseTuple(found, "O!O!OOO", &PyType_Type, &tensor_type, &PyType_Type, &parameter_type,
                          &is_tracing, &is_cuda_initialized, &current_stream))
        return false;
    lock_mutex(&connecting);
    if (!torch.tensor_type) {
        open_direct();
        torch.is_tracing = is_tracing;
        torch.is_cuda_initialized = is_cuda_initialized;
        torch.current_stream = current_stream;
        torch.parameter_type = parameter_type;
        torch.tensor_type = tensor_type;
    }
    unlock_mutex(&connecting);
    return true;
}

int look_for_torch(void) {
    if (!torch.tensor_type) {
        int is_imported = PyDict_Contains(PyImport_GetModuleDict(), names.torch);
        if (is_imported <= 0)
            return is_imported;
        PyObject *found = CALL_GLUE("find_torch", NULL);
        if (!found || found == Py_None)
            return succeeded(found) ? 0 : -1;
        if (!connect_torch(found))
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

bool find_current_stream(const Device *device, Stream *stream) {
    *stream = NULL;
    if (!device->has_streams || !torch.tensor_type || torch.current_stream == Py_None)
        return true;
    if (!torch.uses_cuda) {
        bool is_initialized;
        if (!take_flag(PyObject_CallNoArgs(torch.is_cuda_initialized), &is_initialized))
            return false;
        if (!is_initialized)
            return true;
        torch.uses_cuda = true;
    }
    if (direct.current_stream && !direct.current_stream(device->index, stream))
        return true;
    uint64_t handle;
    bool is_found = take_number(PyObject_CallFunction(torch.current_stream, "i", device->index), &handle);
    *stream = (Stream)(uintptr_t)handle;
    return is_found;
}

static bool ask_for_storage(PyObject *tensor, Array *array) {
    PyObject *storage = PyObject_CallMethodNoArgs(tensor, names.untyped_storage);
    uint64_t start = 0;
    uint64_t size = 0;
    bool is_read = storage && take_number(PyObject_CallMethodNoArgs(storage, names.nbytes), &size) &&
                   take_number(PyObject_CallMethodNoArgs(storage, names.data_ptr), &start);
    Py_XDECREF(storage);
    array->argument.storage_start = start;
    array->argument.storage_end = start + size;
    return is_read;
}

static bool ask_for_place(PyObject *tensor, int *device) {
    uint64_t index;
    bool is_usable;
    if (!take_number(PyObject_CallMethodNoArgs(tensor, names.get_device), &index))
        return false;
    *device = (int)index;
    PyObject *question = *device == CPU_INDEX ? names.is_cpu : names.is_cuda;
    return take_flag(PyObject_GetAttr(tensor, question), &is_usable) && is_usable;
}

/* `count` is of the elements from the first to the last, with any gaps. */
static bool is_in_storage(const Array *array, int64_t count) {
    const Argument *argument = &array->argument;
    uint64_t end = argument->bits + (uint64_t)count * (uint64_t)dtype_bytes(array->dtype);
    return argument->storage_start && argument->storage_start <= argument->bits &&
           end <= argument->storage_end;
}

static bool ask_if_in_storage(PyObject *tensor, const Array *array) {
    PyObject *shape = PyObject_GetAttr(tensor, names.shape);
    PyObject *strides = shape ? PyObject_CallMethodNoArgs(tensor, names.stride) : NULL;
    bool is_read = strides && PyTuple_Check(shape) && PyTuple_Check(strides) &&
                   PyTuple_GET_SIZE(shape) == PyTuple_GET_SIZE(strides);
    bool is_empty = false;
    int64_t count = 1;
    for (Py_ssize_t axis = 0; is_read && axis < PyTuple_GET_SIZE(shape); axis++) {
        int64_t length = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, axis));
        int64_t stride = length < 0 ? -1 : PyLong_AsLongLong(PyTuple_GET_ITEM(strides, axis));
        is_read = stride >= 0;
        is_empty |= !length;
        count += (length - 1) * stride;
    }
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    return is_read && (is_empty || is_in_storage(array, count));
}

/* False, perhaps with an exception, for a tensor that is out of the ordinary. */
static bool ask_tensor(PyObject *tensor, Array *array) {
    PyObject *dtype = PyObject_GetAttr(tensor, names.dtype);
    bool has_dtype = read_dtype(dtype, &array->dtype);
    Py_XDECREF(dtype);
    bool is_negated;
    return has_dtype && ask_for_place(tensor, &array->device) &&
           take_flag(PyObject_CallMethodNoArgs(tensor, names.is_neg), &is_negated) && !is_negated &&
           take_number(PyObject_CallMethodNoArgs(tensor, names.data_ptr), &array->argument.bits) &&
           ask_for_storage(tensor, array) && ask_if_in_storage(tensor, array);
}

static bool read_if_in_storage(void **handle, const Array *array, TensorAxes *axes) {
    if (direct.rank(handle, &axes->rank) || direct.shape(handle, &axes->shape) ||
        direct.strides(handle, &axes->strides))
        return false;
    int64_t count = 1;
    for (int64_t axis = 0; axis < axes->rank; axis++)
        count += (axes->shape[axis] - 1) * axes->strides[axis];
    return is_in_storage(array, count);
}

/* Fills in all but the dtype. False, with no exception, for a tensor that is empty or out of the ordinary. */
static bool read_directly(void **handle, Array *array, TensorAxes *axes) {
    int32_t type, index;
    int64_t offset, size;
    void *address;
    if (direct.device_type(handle, &type) || (type != TORCH_CPU && type != TORCH_CUDA) ||
        direct.device_index(handle, &index) || direct.address(handle, &address) || !address ||
        direct.storage_offset(handle, &offset) || direct.storage_size(handle, &size))
        return false;
    uint64_t start = (uintptr_t)address - (uint64_t)(offset * dtype_bytes(array->dtype));
    array->argument =
        (Argument){.bits = (uintptr_t)address, .storage_start = start, .storage_end = start + (uint64_t)size};
    array->device = type == TORCH_CPU ? CPU_INDEX : index;
    return !direct.is_negated(handle) && read_if_in_storage(handle, array, axes);
}

static bool agrees_with(void **handle, const Array *asked) {
    Array read = {.dtype = asked->dtype};
    return read_directly(handle, &read, &(TensorAxes){0}) && read.device == asked->device &&
           !memcmp(&read.argument, &asked->argument, sizeof read.argument);
}

/* `code` is torch's number for the dtype. False, perhaps with an exception, if either cannot be had. */
static bool open_tensor(PyObject *tensor, void **object, int32_t *code) {
    uint64_t bits;
    if (!take_number(PyObject_GetAttr(tensor, names._cdata), &bits))
        return false;
    *object = (void *)(uintptr_t)bits;
    return !direct.dtype(object, code) && *code >= 0 && *code < TORCH_DTYPES;
}

static bool read_plain_tensor(PyObject *tensor, Array *array) {
    void *object;
    int32_t code;
    if (!open_tensor(tensor, &object, &code))
        return !PyErr_Occurred() && ask_tensor(tensor, array);
    if (direct.dtypes[code].is_trusted) {
        array->dtype = direct.dtypes[code].dtype;
        return read_directly(&object, array, &(TensorAxes){0}) || ask_tensor(tensor, array);
    }
    if (!ask_tensor(tensor, array))
        return false;
    direct.dtypes[code].dtype = array->dtype;
    direct.dtypes[code].is_trusted = agrees_with(&object, array);
    return true;
}

bool is_plain_tensor(PyObject *object) {
    return Py_IS_TYPE(object, torch.tensor_type) || Py_IS_TYPE(object, torch.parameter_type);
}

static ArraySearch note_found(const Array *array) {
    if (array->device != CPU_INDEX && !torch.uses_cuda)
        torch.uses_cuda = true;
    return ARRAY_FOUND;
}

ArraySearch peek_at_tensor(PyObject *object, Array *array, TensorAxes *axes) {
    void *opened;
    int32_t code;
    if (!is_plain_tensor(object) || !direct.is_open)
        return NOT_AN_ARRAY;
    if (!open_tensor(object, &opened, &code) || !direct.dtypes[code].is_trusted)
        return PyErr_Occurred() ? ARRAY_FAILED : NOT_AN_ARRAY;
    array->dtype = direct.dtypes[code].dtype;
    return read_directly(&opened, array, axes) ? note_found(array) : NOT_AN_ARRAY;
}

ArraySearch read_torch_tensor(PyObject *object, Array *array) {
    bool is_plain = is_plain_tensor(object);
    if (!is_plain && !(torch.tensor_type && PyObject_TypeCheck(object, torch.tensor_type)))
        return NOT_AN_ARRAY;
    if ((is_plain && direct.is_open ? read_plain_tensor : ask_tensor)(object, array))
        return note_found(array);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return ARRAY_FAILED;
    PyErr_Clear();
    return NOT_AN_ARRAY;
}
