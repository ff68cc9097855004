/* A language model's slots. eft/nn/_decoder.py keeps the weights alive, and lets in one thread at a time. */
#include "operators.h"

#include "model/model.h"

typedef struct {
    PyObject ob_base;
    LanguageModel *model;
} ModelObject;

static bool read_blocks(PyObject *given, eft_block *blocks, Whereabouts *place) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++)
        if (!read_fields(block_fields, PyTuple_GET_ITEM(given, i), &blocks[i], place))
            return false;
    return true;
}

static PyObject *create_model(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *fields, *given, *state_dtype, *residual_dtype;
    eft_model_config config = {0};
    if (!PyArg_ParseTuple(arguments, "OO!iOO", &fields, &PyTuple_Type, &given, &config.slot_count,
                          &state_dtype, &residual_dtype) ||
        look_for_torch() < 0)
        return NULL;
    eft_block *blocks = PyMem_Calloc((size_t)PyTuple_GET_SIZE(given), sizeof *blocks);
    if (!blocks)
        return PyErr_NoMemory();
    config.blocks = blocks;
    config.block_count = (int)PyTuple_GET_SIZE(given);
    config.state_dtype = find_operator_dtype(state_dtype);
    config.residual_dtype = find_operator_dtype(residual_dtype);

    Whereabouts place = {.device = CPU_INDEX};
    Device *device;
    ModelObject *self = (ModelObject *)type->tp_alloc(type, 0);
    bool is_made = self && read_fields(config_fields, fields, &config, &place) &&
                   read_blocks(given, blocks, &place) && check(device_at(place.device, &device)) &&
                   find_current_stream(device, &config.stream) &&
                   check(eft_model_create(device, &config, &self->model));
    PyMem_Free(blocks);
    if (is_made)
        self->model->is_interrupted = is_interrupted;
    else
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_model(PyObject *self) {
    eft_model_free(((ModelObject *)self)->model);
    Py_TYPE(self)->tp_free(self);
}

/* A call follows what torch has queued on its current stream. */
static LanguageModel *enter_model(PyObject *self) {
    LanguageModel *model = ((ModelObject *)self)->model;
    return find_current_stream(model->device, &model->config.stream) ? model : NULL;
}

static bool has_succeeded(eft_status status) {
    return !PyErr_Occurred() && check(status);
}

static PyObject *none_or_failure(eft_status status) {
    return has_succeeded(status) ? hold(Py_None) : NULL;
}

static bool read_prompts(PyObject *given, eft_prompt *prompts) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
        const char *tokens;
        Py_ssize_t bytes;
        if (!PyArg_Parse(PyTuple_GET_ITEM(given, i), "(iy#)", &prompts[i].slot, &tokens, &bytes))
            return false;
        prompts[i].tokens = (const int32_t *)tokens;
        prompts[i].token_count = bytes / (Py_ssize_t)sizeof(int32_t);
    }
    return true;
}

static PyObject *prefill(PyObject *self, PyObject *arguments) {
    PyObject *given;
    LanguageModel *model =
        PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &given) ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    int count = (int)PyTuple_GET_SIZE(given);
    eft_prompt *prompts = PyMem_Calloc((size_t)count, sizeof *prompts);
    if (!prompts)
        return PyErr_NoMemory();
    eft_status status = EFT_OK;
    if (read_prompts(given, prompts))
        WITHOUT_GIL(status, eft_prefill(model, prompts, count));
    PyMem_Free(prompts);
    return none_or_failure(status);
}

static bool read_samplings(PyObject *given, eft_sampling *samplings) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
        eft_sampling *sampling = &samplings[i];
        unsigned long long seed;
        if (!PyArg_Parse(PyTuple_GET_ITEM(given, i), "(ididK)", &sampling->slot, &sampling->temperature,
                         &sampling->top_k, &sampling->top_p, &seed))
            return false;
        sampling->seed = seed;
    }
    return true;
}

static PyObject *decode(PyObject *self, PyObject *arguments) {
    PyObject *given;
    const char *stops;
    Py_ssize_t stop_bytes;
    eft_decoding decoding = {0};
    bool is_parsed =
        PyArg_ParseTuple(arguments, "O!iy#", &PyTuple_Type, &given, &decoding.steps, &stops, &stop_bytes);
    LanguageModel *model = is_parsed ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(given);
    PyObject *tokens =
        PyBytes_FromStringAndSize(NULL, count * larger(decoding.steps, 0) * (Py_ssize_t)sizeof(int32_t));
    if (!tokens)
        return NULL;
    eft_sampling *samplings = PyMem_Calloc((size_t)count, sizeof *samplings);
    decoding.sequences = samplings;
    decoding.sequence_count = (int)count;
    decoding.stop_tokens = (const int32_t *)stops;
    decoding.stop_token_count = (int)(stop_bytes / (Py_ssize_t)sizeof(int32_t));
    decoding.tokens = (int32_t *)PyBytes_AS_STRING(tokens);
    eft_status status = samplings ? EFT_OK : FAIL_FOR_MEMORY();
    if (samplings && read_samplings(given, samplings))
        WITHOUT_GIL(status, eft_decode(model, &decoding));
    PyMem_Free(samplings);
    if (!has_succeeded(status))
        Py_CLEAR(tokens);
    return tokens;
}

static PyObject *next_logits(PyObject *self, PyObject *arguments) {
    int slot;
    LanguageModel *model = PyArg_ParseTuple(arguments, "i", &slot) ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    PyObject *logits =
        PyByteArray_FromStringAndSize(NULL, model->config.head.weight.shape[0] * (Py_ssize_t)sizeof(float));
    if (!logits)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, eft_next_logits(model, slot, (float *)PyByteArray_AS_STRING(logits)));
    if (!has_succeeded(status))
        Py_CLEAR(logits);
    return logits;
}

static PyObject *clear_slot(PyObject *self, PyObject *arguments) {
    int slot;
    LanguageModel *model = PyArg_ParseTuple(arguments, "i", &slot) ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, eft_slot_clear(model, slot));
    return none_or_failure(status);
}

static PyObject *fork_slot(PyObject *self, PyObject *arguments) {
    int to, from;
    LanguageModel *model = PyArg_ParseTuple(arguments, "ii", &to, &from) ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, eft_slot_fork(model, to, from));
    return none_or_failure(status);
}

static PyObject *save_slot(PyObject *self, PyObject *arguments) {
    int slot;
    LanguageModel *model = PyArg_ParseTuple(arguments, "i", &slot) ? enter_model(self) : NULL;
    PyObject *saved = model ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)eft_slot_bytes(model)) : NULL;
    if (!saved)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, eft_slot_save(model, slot, PyBytes_AS_STRING(saved), eft_slot_bytes(model)));
    if (!has_succeeded(status))
        Py_CLEAR(saved);
    return saved;
}

static PyObject *restore_slot(PyObject *self, PyObject *arguments) {
    int slot;
    const char *saved;
    Py_ssize_t bytes;
    LanguageModel *model =
        PyArg_ParseTuple(arguments, "iy#", &slot, &saved, &bytes) ? enter_model(self) : NULL;
    if (!model)
        return NULL;
    eft_status status;
    WITHOUT_GIL(status, eft_slot_restore(model, slot, saved, (size_t)bytes));
    return none_or_failure(status);
}

static PyMethodDef methods[] = {
    {.ml_name = "prefill", .ml_meth = prefill, .ml_flags = METH_VARARGS},
    {.ml_name = "decode", .ml_meth = decode, .ml_flags = METH_VARARGS},
    {.ml_name = "next_logits", .ml_meth = next_logits, .ml_flags = METH_VARARGS},
    {.ml_name = "clear", .ml_meth = clear_slot, .ml_flags = METH_VARARGS},
    {.ml_name = "fork", .ml_meth = fork_slot, .ml_flags = METH_VARARGS},
    {.ml_name = "save", .ml_meth = save_slot, .ml_flags = METH_VARARGS},
    {.ml_name = "restore", .ml_meth = restore_slot, .ml_flags = METH_VARARGS},
    {0},
};

PyTypeObject model_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.Model",
    .tp_basicsize = sizeof(ModelObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create_model,
    .tp_dealloc = free_model,
    .tp_methods = methods,
};
