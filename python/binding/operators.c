/* The built-in operators, as functions that take torch's tensors by the names in each one's table of fields.
 */
#include "operators.h"

#define AS_ADDRESS(name) &name##_operator,
static const OperatorSpec *const operators[] = {EFT_OPERATORS(AS_ADDRESS)};

static PyObject *field_names[COUNT_OF(operators)][MAX_FIELDS + 1]; /* Interned; a NULL ends each row. */
static PyObject *dtypes;                                           /* torch's, in the order of eft_dtype. */
static PyObject *allocate_workspace; /* From a device's index and a size to a tensor. */

static PyTypeObject *tensor_type;
static struct { PyObject *is_neg, *is_zero, *is_meta, *requires_grad; } tensor_names; /* Interned. */

/* These take over the outcome of a call. */
static bool take_address(PyObject *outcome, void **address) {
    *address = outcome ? PyLong_AsVoidPtr(outcome) : NULL;
    return succeeded(outcome) && (*address || !PyErr_Occurred());
}

static bool take_integers(PyObject *outcome, int64_t *integers, int *count) {
    if (outcome && !PyTuple_Check(outcome))
        PyErr_SetString(PyExc_TypeError, "a tensor's shape and strides must be tuples");
    else if (outcome) {
        *count = (int)PyTuple_GET_SIZE(outcome);
        for (int i = 0; i < *count && i < EFT_MAX_RANK; i++)
            integers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(outcome, i));
    }
    return succeeded(outcome) && !PyErr_Occurred();
}

static bool join_place(Whereabouts *place, int device, const char *name) {
    if (!place->witness)
        *place = (Whereabouts){device, name};
    return device == place->device ||
           PyErr_Format(PyExc_ValueError, "%s is not on the same device as %s", name, place->witness);
}

/* Puts an argument's name before the message of the exception that is set. */
static bool blame(const char *name) {
    PyObject *kind, *message, *traceback;
    PyErr_Fetch(&kind, &message, &traceback);
    PyErr_Format(PyExc_ValueError, "%s: %S", name, message);
    Py_XDECREF(kind);
    Py_XDECREF(message);
    Py_XDECREF(traceback);
    return false;
}

/* For an object that only acts as a tensor, and is taken at its word. */
static bool ask_for_memory(PyObject *object, const char *name, eft_tensor *tensor, Whereabouts *place) {
    PyObject *index = PyObject_CallMethodNoArgs(object, names.get_device);
    int device = index ? (int)PyLong_AsLong(index) : 0;
    if (!succeeded(index) || PyErr_Occurred())
        return false;
    return join_place(place, device, name) &&
           take_address(PyObject_CallMethodNoArgs(object, names.data_ptr), &tensor->data);
}

static bool take_memory(const Array *array, const char *name, eft_tensor *tensor, Whereabouts *place) {
    tensor->data = (void *)(uintptr_t)array->argument.bits;
    return join_place(place, array->device, name);
}

static bool find_memory(PyObject *object, const char *name, eft_tensor *tensor, Whereabouts *place) {
    Array array = {0};
    ArraySearch search = read_torch_tensor(object, &array);
    if (search == ARRAY_FAILED)
        return blame(name);
    if (search == NOT_AN_ARRAY) {
        /* A storage may be freed or shrunk under its tensors, as FSDP does. The glue raises for those. */
        if (PyObject_TypeCheck(object, tensor_type) &&
            !succeeded(CALL_GLUE("describe_argument", "(O)", object)))
            return blame(name);
        return ask_for_memory(object, name, tensor, place);
    }
    return take_memory(&array, name, tensor, place);
}

eft_dtype find_operator_dtype(PyObject *dtype) {
    eft_dtype found = EFT_FLOAT32;
    while (found <= EFT_INT8 && PyTuple_GET_ITEM(dtypes, found - EFT_FLOAT32) != dtype)
        found++;
    return found;
}

static bool ask_for_axes(PyObject *object, eft_tensor *tensor) {
    return take_integers(PyObject_GetAttr(object, names.shape), tensor->shape, &tensor->rank) &&
           take_integers(PyObject_CallMethodNoArgs(object, names.stride), tensor->strides, &tensor->rank);
}

static void copy_axes(TensorAxes axes, eft_tensor *tensor) {
    tensor->rank = (int)axes.rank;
    for (int i = 0; i < tensor->rank && i < EFT_MAX_RANK; i++) {
        tensor->shape[i] = axes.shape[i];
        tensor->strides[i] = axes.strides[i];
    }
}

static bool read_tensor(PyObject *object, const char *name, eft_tensor *tensor, Whereabouts *place) {
    PyObject *dtype = PyObject_GetAttr(object, names.dtype);
    if (!dtype || !(is_plain_tensor(object) || PyObject_HasAttr(object, names.stride))) {
        Py_XDECREF(dtype);
        return PyErr_Format(PyExc_TypeError, "%s must be a tensor, not %s", name, Py_TYPE(object)->tp_name);
    }
    tensor->dtype = find_operator_dtype(dtype);
    Py_DECREF(dtype);

    Array array;
    TensorAxes axes;
    ArraySearch search = peek_at_tensor(object, &array, &axes);
    if (search != ARRAY_FOUND)
        return search == NOT_AN_ARRAY && ask_for_axes(object, tensor) &&
               find_memory(object, name, tensor, place);
    copy_axes(axes, tensor);
    return take_memory(&array, name, tensor, place);
}

static bool read_field(const Field *field, PyObject *value, char *arguments, Whereabouts *place) {
    void *target = arguments + field->offset;
    switch (field->kind) {
    case FIELD_TENSOR: return read_tensor(value, field->name, target, place);
    case FIELD_FLAG: *(int *)target = PyObject_IsTrue(value); return *(int *)target >= 0;
    case FIELD_INTEGER: *(int64_t *)target = PyLong_AsLongLong(value); break;
    case FIELD_REAL: *(double *)target = PyFloat_AsDouble(value); break;
    }
    return !PyErr_Occurred() || PyErr_Format(PyExc_TypeError, "%s must be %s, not %R", field->name,
                                             field->kind == FIELD_REAL ? "a number" : "an integer", value);
}

bool read_fields(const Field *fields, PyObject *dict, void *arguments, Whereabouts *place) {
    for (const Field *field = fields; field->name; field++) {
        PyObject *value = PyMapping_GetItemString(dict, field->name);
        bool is_read = value && (value == Py_None || read_field(field, value, arguments, place));
        Py_XDECREF(value);
        if (!is_read)
            return false;
    }
    return true;
}

static bool run_operator(const OperatorSpec *op, const void *arguments, int device_index) {
    Device *device;
    Stream stream;
    Plan plan;
    if (!check(device_at(device_index, &device)) || !find_current_stream(device, &stream) ||
        !check(make_plan(op, arguments, device, stream, &plan)))
        return false;
    /* torch's allocator reuses memory in stream order, so the workspace may go while its kernels are queued.
     */
    PyObject *workspace = NULL;
    void *address = NULL;
    if (plan.workspace_bytes) {
        workspace = PyObject_CallFunction(allocate_workspace, "in", device_index, plan.workspace_bytes);
        if (!workspace || !take_address(PyObject_CallMethodNoArgs(workspace, names.data_ptr), &address)) {
            Py_XDECREF(workspace);
            close_plan(&plan);
            return false;
        }
    }
    eft_status status;
    plan.is_interrupted = is_interrupted;
    WITHOUT_GIL(status, run_plan(&plan, address));
    close_plan(&plan);
    bool is_done = !PyErr_Occurred() && check(status);
    Py_XDECREF(workspace);
    return is_done;
}

static int find_field(PyObject *const *known, PyObject *name) {
    for (int i = 0; known[i]; i++)
        if (is_same_name(known[i], name))
            return i;
    return -1;
}

/* None, like a missing argument, leaves its field zeroed. */
static PyObject *call_operator(PyObject *self, PyObject *const *values, Py_ssize_t count,
                               PyObject *keywords) {
    long index = PyLong_AsLong(self);
    const OperatorSpec *op = operators[index];
    eft_tensor arguments[MAX_FIELDS]; /* No field is larger. */
    memset(arguments, 0, op->size);
    Whereabouts place = {.device = CPU_INDEX};
    if (count || !keywords)
        return PyErr_Format(PyExc_TypeError, "%s takes its arguments by name", op->name);
    if (look_for_torch() < 0)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i);
        int field = find_field(field_names[index], name);
        if (field < 0)
            return PyErr_Format(PyExc_TypeError, "%s has no argument %R", op->name, name);
        if (values[i] != Py_None && !read_field(&op->fields[field], values[i], (char *)arguments, &place))
            return NULL;
    }
    return run_operator(op, arguments, place.device) ? hold(Py_None) : NULL;
}

/* Takes over the outcome of a call. One that failed counts as true, and leaves its exception set. */
static bool is_not_false(PyObject *outcome) {
    Py_XDECREF(outcome);
    return outcome != Py_False;
}

/* Whether an argument means no more than its memory says. */
static bool is_plain_argument(PyObject *argument) {
    if (!is_plain_tensor(argument))
        return !PyObject_TypeCheck(argument, tensor_type);
    ArraySearch search = peek_at_tensor(argument, &(Array){0}, &(TensorAxes){0});
    if (search != NOT_AN_ARRAY)
        return search == ARRAY_FOUND;
    return !is_not_false(PyObject_CallMethodNoArgs(argument, tensor_names.is_neg)) &&
           !is_not_false(PyObject_CallMethodNoArgs(argument, tensor_names.is_zero)) &&
           !is_not_false(PyObject_GetAttr(argument, tensor_names.is_meta));
}

static PyObject *answer(bool is_true) {
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_true);
}

/* This and the next are asked of every call's tuple of arguments, which would take Python several times as
 * long. */
static PyObject *are_plain(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t count = PyTuple_Size(arguments);
    bool is_plain = true;
    for (Py_ssize_t i = 0; i < count && is_plain; i++)
        is_plain = is_plain_argument(PyTuple_GET_ITEM(arguments, i));
    return answer(is_plain);
}

static PyObject *any_requires_grad(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t count = PyTuple_Size(arguments);
    bool is_required = false;
    for (Py_ssize_t i = 0; i < count && !is_required; i++) {
        PyObject *argument = PyTuple_GET_ITEM(arguments, i);
        if (is_plain_tensor(argument))
            is_required = is_not_false(PyObject_GetAttr(argument, tensor_names.requires_grad));
    }
    return answer(is_required);
}

static bool add_function(PyObject *functions, int index) {
    static PyMethodDef definition = {.ml_name = "operator",
                                     .ml_meth = AS_METHOD(call_operator),
                                     .ml_flags = METH_FASTCALL | METH_KEYWORDS};
    const OperatorSpec *op = operators[index];
    for (int i = 0; op->fields[i].name; i++) {
        field_names[index][i] = PyUnicode_InternFromString(op->fields[i].name);
        if (!field_names[index][i])
            return false;
    }
    PyObject *self = PyLong_FromLong(index);
    PyObject *function = self ? PyCFunction_New(&definition, self) : NULL;
    bool is_added = function && !PyDict_SetItemString(functions, op->name, function);
    Py_XDECREF(self);
    Py_XDECREF(function);
    return is_added;
}

static bool learn_tensors(void) {
    if (tensor_type)
        return true;
    tensor_names.is_neg = PyUnicode_InternFromString("is_neg");
    tensor_names.is_zero = PyUnicode_InternFromString("_is_zerotensor");
    tensor_names.is_meta = PyUnicode_InternFromString("is_meta");
    tensor_names.requires_grad = PyUnicode_InternFromString("requires_grad");
    if (PyErr_Occurred() || look_for_torch() < 0)
        return false;
    PyObject *torch = PyImport_Import(names.torch);
    tensor_type = torch ? (PyTypeObject *)PyObject_GetAttrString(torch, "Tensor") : NULL;
    Py_XDECREF(torch);
    return tensor_type != NULL;
}

static PyObject *connect_operators(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given, *allocate;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &given, &allocate) || !learn_tensors())
        return NULL;
    if (PyTuple_GET_SIZE(given) != EFT_INT8)
        return PyErr_Format(PyExc_ValueError, "there are %d dtypes", EFT_INT8);
    Py_XSETREF(dtypes, hold(given));
    Py_XSETREF(allocate_workspace, hold(allocate));
    PyObject *functions = PyDict_New();
    for (int i = 0; i < COUNT_OF(operators) && functions; i++)
        if (!add_function(functions, i))
            Py_CLEAR(functions);
    return functions;
}

PyMethodDef operator_functions[] = {
    {.ml_name = "connect_operators", .ml_meth = connect_operators, .ml_flags = METH_VARARGS},
    {.ml_name = "are_plain", .ml_meth = are_plain, .ml_flags = METH_O},
    {.ml_name = "any_requires_grad", .ml_meth = any_requires_grad, .ml_flags = METH_O},
    {0},
};
