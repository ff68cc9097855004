/* Devices and their memory, for eft/device.py and eft/runtime/driver.py. */
#include "binding.h"

int parse_device(PyObject *index, void *device) {
    int number;
    return PyArg_Parse(index, "i", &number) && check(device_at(number, device));
}

static void *as_pointer(unsigned long long address) {
    return (void *)(uintptr_t)address;
}

static PyObject *none_if_done(eft_status status) {
    return check(status) ? hold(Py_None) : NULL;
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    int count;
    eft_status status;
    WITHOUT_GIL(status, eft_gpu_count(&count));
    return check(status) ? PyLong_FromLong(count) : NULL;
}

static PyObject *device_properties(PyObject *Py_UNUSED(module), PyObject *index) {
    const Device *device;
    if (!parse_device(index, &device))
        return NULL;
    return Py_BuildValue("{ss si si si si si si si si si si}", "name", device->name, "capability",
                         device->capability, "driver_version", device->driver_version, "multiprocessor_count",
                         device->multiprocessors, "max_threads_per_sm", device->threads_per_multiprocessor,
                         "warpSize", device->warp_size, "max_num_regs", device->registers, "max_shared_mem",
                         device->shared_bytes, "l2_cache_size", device->l2_bytes, "mem_clock_rate",
                         device->memory_kilohertz, "mem_bus_width", device->memory_bus_bits);
}

static PyObject *device_of(PyObject *Py_UNUSED(module), PyObject *argument) {
    unsigned long long address;
    int index;
    if (!PyArg_Parse(argument, "K", &address) || !check(find_gpu_of(address, &index)))
        return NULL;
    return PyLong_FromLong(index);
}

static PyObject *allocation_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Device *gpu;
    unsigned long long address;
    uint64_t start, end;
    if (!PyArg_ParseTuple(arguments, "O&K", parse_device, &gpu, &address))
        return NULL;
    if (!gpu->backend->find_allocation(gpu, address, &start, &end))
        return Py_BuildValue("ii", 0, 0);
    return Py_BuildValue("KK", (unsigned long long)start, (unsigned long long)end);
}

static PyObject *allocate_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Device *device;
    Py_ssize_t bytes;
    void *memory;
    eft_status status;
    if (!PyArg_ParseTuple(arguments, "O&n", parse_device, &device, &bytes))
        return NULL;
    WITHOUT_GIL(status, eft_allocate(device, (size_t)bytes, &memory));
    return check(status) ? PyLong_FromVoidPtr(memory) : NULL;
}

static PyObject *free_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Device *device;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "O&K", parse_device, &device, &address))
        return NULL;
    eft_free(device, as_pointer(address));
    Py_RETURN_NONE;
}

static PyObject *copy_with(eft_status (*copy)(eft_device *, void *, const void *, size_t),
                           PyObject *arguments) {
    Device *device;
    unsigned long long to, from;
    Py_ssize_t bytes;
    eft_status status;
    if (!PyArg_ParseTuple(arguments, "O&KKn", parse_device, &device, &to, &from, &bytes))
        return NULL;
    WITHOUT_GIL(status, copy(device, as_pointer(to), as_pointer(from), (size_t)bytes));
    return none_if_done(status);
}

static PyObject *copy_to_device(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return copy_with(eft_copy_to_device, arguments);
}

static PyObject *copy_to_host(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return copy_with(eft_copy_to_host, arguments);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *index) {
    Device *device;
    eft_status status;
    if (!parse_device(index, &device))
        return NULL;
    WITHOUT_GIL(status, eft_synchronize(device));
    return none_if_done(status);
}

static PyObject *buffer_address(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE))
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyBuffer_Release(&view);
    return address;
}

/* DLPack's DLTensor, and the DLManagedTensorVersioned that ends with one. The older DLManagedTensor begins
 * with one. */
typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} PackedTensor;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    PackedTensor tensor;
} VersionedTensor;

enum { DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };

static PyObject *integer_tuple(const int64_t *integers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count && tuple; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The capsule is left unconsumed, so it goes on owning the memory. */
static PyObject *read_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const char *name = "dltensor_versioned";
    const VersionedTensor *versioned =
        PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    if (versioned && versioned->major != 1)
        return PyErr_Format(PyExc_BufferError, "eft reads DLPack 1, not DLPack %u", versioned->major);
    const PackedTensor *tensor = versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, "dltensor");
    if (!tensor)
        return NULL;
    /* What is stored to a copy would be lost. */
    bool is_read_only = versioned && versioned->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPIED);
    return Py_BuildValue("K(iii)NNN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         tensor->code, tensor->bits, tensor->lanes,
                         integer_tuple(tensor->shape, tensor->rank),
                         tensor->strides ? integer_tuple(tensor->strides, tensor->rank) : hold(Py_None),
                         PyBool_FromLong(is_read_only));
}

PyMethodDef device_functions[] = {
    {.ml_name = "device_count", .ml_meth = device_count, .ml_flags = METH_NOARGS},
    {.ml_name = "device_properties", .ml_meth = device_properties, .ml_flags = METH_O},
    {.ml_name = "device_of", .ml_meth = device_of, .ml_flags = METH_O},
    {.ml_name = "allocation_of", .ml_meth = allocation_of, .ml_flags = METH_VARARGS},
    {.ml_name = "allocate", .ml_meth = allocate_memory, .ml_flags = METH_VARARGS},
    {.ml_name = "free", .ml_meth = free_memory, .ml_flags = METH_VARARGS},
    {.ml_name = "copy_to_device", .ml_meth = copy_to_device, .ml_flags = METH_VARARGS},
    {.ml_name = "copy_to_host", .ml_meth = copy_to_host, .ml_flags = METH_VARARGS},
    {.ml_name = "synchronize", .ml_meth = synchronize, .ml_flags = METH_O},
    {.ml_name = "buffer_address", .ml_meth = buffer_address, .ml_flags = METH_O},
    {.ml_name = "read_dlpack", .ml_meth = read_dlpack, .ml_flags = METH_O},
    {0},
};
