/* Turns a launch's Python values into its key, its run-time arguments and its device. */
#include "binding.h"

enum { NO_STORAGE = 256 }; /* An address that suits any dtype, and that nothing has. */

bool parse_type_name(PyObject *name, Type *type) {
    const char *text = PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : NULL;
    if (!text) {
        PyErr_Clear();
        return false;
    }
    bool is_pointer = *text == '*';
    *type =
        (Type){.dtype = find_dtype(text + is_pointer, strlen(text + is_pointer)), .is_pointer = is_pointer};
    return type->dtype != DTYPE_COUNT;
}

static inline bool read_integer(PyObject *value, DatumKind *kind, int64_t *integer) {
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    *kind = overflow ? DATUM_UNSIGNED : DATUM_INTEGER;
    if (PyBool_Check(value))
        *kind = DATUM_BOOL;
    if (overflow > 0)
        *integer = (int64_t)PyLong_AsUnsignedLongLong(value);
    if (overflow < 0 || (overflow && PyErr_Occurred())) {
        PyErr_Clear();
        return PyErr_Format(PyExc_OverflowError, "%R does not fit in 64 bits", value);
    }
    return true;
}

static bool add_string(Key *key, PyObject *string) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(string, &length);
    if (text)
        write_string(key, text, (size_t)length);
    return text;
}

/* The names of a named tuple's items. NULL, with no exception, for anything else. */
static PyObject *field_names(PyObject *sequence) {
    if (!PyTuple_Check(sequence) || PyTuple_CheckExact(sequence))
        return NULL;
    PyObject *fields = PyObject_GetAttrString(sequence, "_fields");
    PyErr_Clear();
    if (fields && (!PyTuple_Check(fields) || PyTuple_GET_SIZE(fields) != PyTuple_GET_SIZE(sequence)))
        Py_CLEAR(fields);
    return fields;
}

/* The items are constants, unless `parameter` is given. */
static bool add_sequence(Key *key, Arguments *arguments, PyObject *sequence, const Declaration *parameter) {
    if (Py_EnterRecursiveCall(" in a kernel's argument"))
        return false;
    PyObject *fields = field_names(sequence);
    PyObject *items = PySequence_Tuple(sequence);
    bool is_done = items;
    if (items)
        write_tuple(key, (int)PyTuple_GET_SIZE(items), fields);
    for (Py_ssize_t i = 0; is_done && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *item = PyTuple_GET_ITEM(items, i);
        is_done = (!fields || add_string(key, PyTuple_GET_ITEM(fields, i))) &&
                  (parameter ? add_parameter_value(arguments, parameter, item)
                             : add_constant(key, arguments, item));
    }
    Py_XDECREF(fields);
    Py_XDECREF(items);
    Py_LeaveRecursiveCall();
    return is_done;
}

static bool add_dtype(Key *key, PyObject *dtype) {
    PyObject *name = PyObject_GetAttr(dtype, names.name);
    Type type;
    bool is_known = name && parse_type_name(name, &type);
    if (is_known)
        write_type(key, type);
    else if (name)
        PyErr_Format(PyExc_TypeError, "kernels cannot use the dtype %S", dtype);
    Py_XDECREF(name);
    return is_known;
}

static bool keep(Arguments *arguments, PyObject *object) {
    if (object && !arguments->held)
        arguments->held = PyList_New(0);
    bool is_kept = object && arguments->held && !PyList_Append(arguments->held, object);
    Py_XDECREF(object);
    return is_kept;
}

/* The key holds an object's address, so objects that are alike must come to one that stays alive. */
static bool add_object(Key *key, Arguments *arguments, PyObject *object) {
    PyObject *known = arguments ? find_item(arguments->objects, object) : NULL;
    Py_XDECREF(known);
    if (known == object) {
        write_object(key, object);
        return true;
    }
    PyErr_Clear(); /* The glue has better words for an object with no hash. */
    PyObject *pair = CALL_GLUE("intern_constant", "OO", arguments ? arguments->objects : Py_None, object);
    PyObject *value;
    int is_object;
    bool is_done = pair && PyArg_ParseTuple(pair, "Op", &value, &is_object);
    if (is_done && is_object) {
        write_object(key, value);
        is_done = !arguments || keep(arguments, hold(value));
    } else if (is_done) {
        is_done = add_constant(key, arguments, value);
    }
    Py_XDECREF(pair);
    return is_done;
}

bool add_constant(Key *key, Arguments *arguments, PyObject *value) {
    if (value == Py_None) {
        write_integer(key, DATUM_NONE, 0);
    } else if (PyLong_Check(value)) {
        DatumKind kind;
        int64_t integer;
        if (!read_integer(value, &kind, &integer))
            return false;
        write_integer(key, kind, integer);
    } else if (PyFloat_Check(value)) {
        write_real(key, PyFloat_AS_DOUBLE(value));
    } else if (PyUnicode_Check(value)) {
        return add_string(key, value);
    } else if (PyTuple_Check(value) || PyList_Check(value)) {
        return add_sequence(key, arguments, value, NULL);
    } else if (PyObject_TypeCheck(value, glue.dtype_type)) {
        return add_dtype(key, value);
    } else if (PyObject_TypeCheck(value, glue.constexpr_type)) {
        PyObject *inner = PyObject_GetAttr(value, names.value);
        bool is_done = inner && add_constant(key, arguments, inner);
        Py_XDECREF(inner);
        return is_done;
    } else {
        return add_object(key, arguments, value);
    }
    return true;
}

/* Run-time arguments. Each is written in place: a launch may have dozens, and a struct that is put together
 * and then copied stalls the processor. */

static bool has_room(const Arguments *arguments) {
    return arguments->count < MAX_ARGUMENTS ||
           PyErr_Format(PyExc_TypeError, "a kernel takes at most %d run-time arguments", MAX_ARGUMENTS);
}

/* Keeps the next value and origin, unless the key takes the value as a constant. */
static inline void accept_value(Arguments *arguments, const Declaration *parameter, Dtype dtype,
                                bool is_pointer) {
    Key *key = &arguments->key;
    uint64_t bits = arguments->values[arguments->count].bits;
    PyObject *assumed = arguments->assumed;
    bool is_assumed = assumed && repeat_argument(key, (const uint8_t *)PyBytes_AS_STRING(assumed),
                                                 (size_t)PyBytes_GET_SIZE(assumed),
                                                 (Type){.dtype = dtype, .is_pointer = is_pointer}, bits);
    if (is_assumed ||
        write_argument(key, dtype, is_pointer, bits, parameter->facts & arguments->allowed_facts))
        arguments->count++;
}

static inline bool add_bits(Arguments *arguments, const Declaration *parameter, Dtype dtype, bool is_pointer,
                            uint64_t bits) {
    if (!has_room(arguments))
        return false;
    arguments->values[arguments->count] = (Argument){.bits = bits};
    arguments->origins[arguments->count] = (Origin){.parameter = parameter, .device = ANY_DEVICE};
    accept_value(arguments, parameter, dtype, is_pointer);
    return true;
}

static bool takes_real(const Declaration *parameter) {
    return !parameter->annotation.is_pointer && is_float(parameter->annotation.dtype);
}

static bool add_real(Arguments *arguments, const Declaration *parameter, PyObject *value) {
    if (parameter->is_annotated && !takes_real(parameter))
        return PyErr_Format(PyExc_TypeError, "it is annotated as an integer or pointer, but is given %R",
                            value);
    double real = PyFloat_AsDouble(value);
    if (real == -1 && PyErr_Occurred())
        return false;
    Dtype dtype = parameter->is_annotated ? parameter->annotation.dtype : F32;
    return add_bits(arguments, parameter, dtype, false, encode_float(dtype, real));
}

static bool add_annotated_integer(Arguments *arguments, const Declaration *parameter, PyObject *value) {
    if (takes_real(parameter))
        return add_real(arguments, parameter, value);
    DatumKind kind;
    int64_t integer;
    if (!read_integer(value, &kind, &integer))
        return false;
    Dtype dtype = parameter->annotation.dtype;
    bool is_pointer = parameter->annotation.is_pointer;
    if (dtype == I1 && !is_pointer)
        integer = integer != 0;
    uint64_t bits;
    if (!narrow_integer(is_pointer ? U64 : dtype, integer, &bits))
        return PyErr_Format(PyExc_OverflowError, "%R does not fit %s, its annotation", value,
                            dtype_info[dtype].long_name);
    return add_bits(arguments, parameter, dtype, is_pointer, bits);
}

static bool add_integer(Arguments *arguments, const Declaration *parameter, PyObject *value) {
    if (parameter->is_annotated)
        return add_annotated_integer(arguments, parameter, value);
    DatumKind kind;
    int64_t integer;
    if (!read_integer(value, &kind, &integer))
        return false;
    Dtype dtype = kind == DATUM_BOOL ? I1 : dtype_of_integer(kind, integer);
    uint64_t bits = dtype == I32 ? (uint32_t)integer : (uint64_t)integer;
    return add_bits(arguments, parameter, dtype, false, bits);
}

static bool add_array(Arguments *arguments, const Declaration *parameter, PyObject *object, Array *array) {
    if (parameter->is_annotated && parameter->annotation.is_pointer)
        array->dtype = parameter->annotation.dtype;
    if (array->argument.bits % (uint64_t)dtype_bytes(array->dtype))
        return PyErr_Format(PyExc_ValueError, "its address is not a multiple of the size of its elements");
    if (!array->argument.bits) { /* Its storage is known to be empty, which 0 and 0 would not say. */
        array->argument.storage_start = NO_STORAGE;
        array->argument.storage_end = NO_STORAGE;
    }
    uint64_t bytes = array->argument.storage_end - array->argument.storage_start;
    arguments->is_wide |= bytes >= (uint64_t)dtype_bytes(array->dtype) << 31;
    if (!has_room(arguments))
        return false;
    arguments->values[arguments->count] = array->argument;
    arguments->origins[arguments->count] = (Origin){.object = object,
                                                    .parameter = parameter,
                                                    .device = array->device,
                                                    .is_read_only = array->is_read_only,
                                                    .has_stream = array->has_stream,
                                                    .stream = array->stream};
    accept_value(arguments, parameter, array->dtype, true);
    return true;
}

static bool add_extents(Arguments *arguments, const Declaration *parameter, PyObject *extents, Dtype dtype) {
    /* Origins outlive this call, so only the type may come from a declaration of our own. */
    Declaration typed = {.name = parameter->name,
                         .is_annotated = true,
                         .annotation = {.dtype = dtype},
                         .facts = parameter->facts};
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(extents); i++) {
        int first = arguments->count;
        if (!add_integer(arguments, &typed, PyTuple_GET_ITEM(extents, i)))
            return false;
        arguments->origins[first].parameter = parameter;
    }
    return true;
}

static bool add_descriptor(Arguments *arguments, const Declaration *parameter, PyObject *descriptor) {
    PyObject *parts = CALL_GLUE("unpack_descriptor", "O", descriptor);
    PyObject *base;
    PyObject *shape;
    PyObject *strides;
    PyObject *block_shape;
    int pads_with_nan;
    int rounds_to_tf32;
    Array array;
    if (!keep(arguments, parts) ||
        !PyArg_ParseTuple(parts, "OO!O!O!pp", &base, &PyTuple_Type, &shape, &PyTuple_Type, &strides,
                          &PyTuple_Type, &block_shape, &pads_with_nan, &rounds_to_tf32))
        return false;
    ArraySearch search = read_array(base, arguments->stream, &array, &arguments->held);
    if (search != ARRAY_FOUND)
        return search == NOT_AN_ARRAY &&
               PyErr_Format(PyExc_TypeError, "the descriptor's base is not an array");
    Type block = {.dtype = array.dtype, .rank = (int)PyTuple_GET_SIZE(block_shape)};
    if (block.rank > MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "a descriptor has at most %d axes", MAX_RANK);
    for (int axis = 0; axis < block.rank; axis++)
        block.shape[axis] = (int)PyLong_AsLong(PyTuple_GET_ITEM(block_shape, axis));
    DescriptorFlags flags = pads_with_nan ? DESCRIPTOR_PADS_WITH_NAN : 0;
    if (rounds_to_tf32)
        flags |= DESCRIPTOR_ROUNDS_TO_TF32;
    write_descriptor(&arguments->key, block, flags);
    return add_array(arguments, parameter, base, &array) && add_extents(arguments, parameter, shape, I32) &&
           add_extents(arguments, parameter, strides, I64);
}

/* An array, or what the glue can turn into something plain. */
static bool add_other(Arguments *arguments, const Declaration *parameter, PyObject *value) {
    Array array;
    ArraySearch search = read_array(value, arguments->stream, &array, &arguments->held);
    if (search != NOT_AN_ARRAY)
        return search == ARRAY_FOUND && add_array(arguments, parameter, value, &array);
    PyObject *plain = CALL_GLUE("plain_argument", "(O)", value);
    return keep(arguments, plain) && add_parameter_value(arguments, parameter, plain);
}

bool add_parameter_value(Arguments *arguments, const Declaration *parameter, PyObject *value) {
    if (parameter->is_constexpr || value == Py_None || PyUnicode_Check(value))
        return add_constant(&arguments->key, arguments, value);
    if (PyLong_Check(value))
        return add_integer(arguments, parameter, value);
    if (PyTuple_Check(value))
        return add_sequence(&arguments->key, arguments, value, parameter);
    if (is_plain_tensor(value)) /* Spares the commonest argument the searches of its ancestry. */
        return add_other(arguments, parameter, value);
    if (PyFloat_Check(value))
        return add_real(arguments, parameter, value);
    if (PyObject_TypeCheck(value, glue.descriptor_type))
        return add_descriptor(arguments, parameter, value);
    if (PyObject_TypeCheck(value, glue.function_type) || PyObject_TypeCheck(value, glue.constexpr_type) ||
        PyObject_TypeCheck(value, glue.dtype_type))
        return add_constant(&arguments->key, arguments, value);
    return add_other(arguments, parameter, value);
}

static bool fail_for_mixed_devices(const Arguments *arguments, PyObject *function) {
    PyObject *places = PyList_New(0);
    for (const Origin *origin = arguments->origins; places && origin < arguments->origins + arguments->count;
         origin++) {
        if (origin->device == ANY_DEVICE)
            continue;
        PyObject *place = Py_BuildValue("Oi", origin->parameter->name, origin->device);
        if (!place || PyList_Append(places, place))
            Py_CLEAR(places);
        Py_XDECREF(place);
    }
    return places && succeeded(CALL_GLUE("refuse_mixed_devices", "ON", function, places));
}

static bool find_default_device(Device **device) {
    PyObject *index = CALL_GLUE("default_device", NULL);
    bool is_found = index && parse_device(index, device);
    Py_XDECREF(index);
    return is_found;
}

bool choose_device(const Arguments *arguments, PyObject *function, Device **device) {
    /* An empty tensor has no memory, so its device counts only if nothing else has one. */
    int index = ANY_DEVICE;
    int index_of_empty = ANY_DEVICE;
    for (int i = 0; i < arguments->count; i++) {
        int *best = arguments->values[i].bits ? &index : &index_of_empty;
        *best = larger(*best, arguments->origins[i].device);
    }
    if (index == ANY_DEVICE)
        index = index_of_empty;
    if (index == ANY_DEVICE)
        return *device || find_default_device(device);
    if (!check(device_at(index, device)))
        return false;
    for (int i = 0; i < arguments->count; i++) {
        int place = arguments->origins[i].device;
        uint64_t address = arguments->values[i].bits;
        if (place != index && place != ANY_DEVICE && address &&
            !(place == CPU_INDEX && (*device)->backend->reaches(*device, address)))
            return fail_for_mixed_devices(arguments, function);
    }
    return true;
}
