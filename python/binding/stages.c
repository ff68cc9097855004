/* The warm paths of Heuristics and Autotuner. Both keep their state in ordinary attributes, under Triton's
 * names, and read it at each launch: libraries subclass them and change it. */
#include "binding.h"

/* Calls one of the user's functions with a dict of the arguments so far. */
static PyObject *call_with_arguments(PyObject *function, PyObject *stage, const Call *call) {
    PyObject *parameter_names = PyObject_GetAttr(stage, names.arg_names);
    PyObject *arguments = parameter_names ? call_as_dict(call, parameter_names) : NULL;
    PyObject *outcome = arguments ? PyObject_CallOneArg(function, arguments) : NULL;
    Py_XDECREF(parameter_names);
    Py_XDECREF(arguments);
    return outcome;
}

static PyObject *run_inner_stage(PyObject *stage, Call *call) {
    PyObject *inner = PyObject_GetAttr(stage, names.fn);
    PyObject *kernel = inner ? run_next_stage(inner, call) : NULL;
    Py_XDECREF(inner);
    return kernel;
}

static PyObject *dict_attribute(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (value && !PyDict_Check(value))
        Py_SETREF(value, PyObject_CallOneArg((PyObject *)&PyDict_Type, value));
    return value;
}

/* For PyDict_Next, which cannot bear another thread's changes. */
static PyObject *stable_dict_attribute(PyObject *object, PyObject *name) {
    PyObject *dict = dict_attribute(object, name);
#ifdef Py_GIL_DISABLED
    if (dict)
        Py_SETREF(dict, PyDict_Copy(dict));
#endif
    return dict;
}

static bool apply_heuristic(Call *call, PyObject *arguments, PyObject *name, PyObject *heuristic) {
    Py_INCREF(name);
    PyObject *value = PyObject_CallOneArg(hold(heuristic), arguments);
    bool is_done = value && set_keyword(call, name, value) && !PyDict_SetItem(arguments, name, value);
    Py_XDECREF(value);
    Py_DECREF(heuristic);
    Py_DECREF(name);
    return is_done;
}

PyObject *run_heuristics(PyObject *stage, Call *call) {
    PyObject *parameter_names = PyObject_GetAttr(stage, names.arg_names);
    PyObject *arguments = parameter_names ? call_as_dict(call, parameter_names) : NULL;
    PyObject *heuristics = arguments ? stable_dict_attribute(stage, names.values) : NULL;
    PyObject *name;
    PyObject *heuristic;
    bool is_done = heuristics;
    for (Py_ssize_t place = 0; is_done && PyDict_Next(heuristics, &place, &name, &heuristic);)
        is_done = apply_heuristic(call, arguments, name, heuristic);
    Py_XDECREF(parameter_names);
    Py_XDECREF(arguments);
    Py_XDECREF(heuristics);
    return is_done ? run_inner_stage(stage, call) : NULL;
}

/* The key of a tuner's cache, as Triton builds it: the values that `keys` names, then each array's dtype. */
typedef struct {
    PyObject *items;  /* A list. */
    int device;       /* Of the first array that has memory. */
    PyObject *stream; /* The one that the launch asks for, borrowed; or NULL. */
} TuningKey;

static PyObject *find_argument(const Call *call, PyObject *parameter_names, PyObject *name) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(parameter_names); i++) {
        PyObject *candidate = PySequence_Fast_GET_ITEM(parameter_names, i);
        if (is_same_name(candidate, name))
            return i < call->positional_count ? call->positional[i] : find_keyword(call, candidate);
    }
    return NULL;
}

static bool add_named_values(TuningKey *key, PyObject *stage, const Call *call) {
    PyObject *parameter_names = PyObject_GetAttr(stage, names.arg_names);
    PyObject *keys = parameter_names ? PyObject_GetAttr(stage, names.keys) : NULL;
    if (keys)
        Py_SETREF(keys, stable_sequence(keys, "an autotuner's key must be a list of names"));
    if (keys)
        Py_SETREF(parameter_names, stable_sequence(parameter_names, "arg_names must be a list"));
    bool is_done = keys && parameter_names;
    for (Py_ssize_t i = 0; is_done && i < PySequence_Fast_GET_SIZE(keys); i++) {
        PyObject *value = find_argument(call, parameter_names, PySequence_Fast_GET_ITEM(keys, i));
        is_done = !value || !PyList_Append(key->items, value);
    }
    Py_XDECREF(parameter_names);
    Py_XDECREF(keys);
    return is_done;
}

static bool note_device(TuningKey *key, PyObject *value) {
    if (key->device != ANY_DEVICE)
        return true;
    Array array;
    PyObject *held = NULL;
    ArraySearch search = read_array(value, key->stream, &array, &held);
    Py_XDECREF(held);
    if (search == ARRAY_FOUND && array.argument.bits)
        key->device = array.device;
    return search != ARRAY_FAILED;
}

static bool add_dtype(TuningKey *key, PyObject *value) {
    if (is_plain_number(value) || value == Py_None || PyUnicode_CheckExact(value))
        return true;
    PyObject *dtype = PyObject_GetAttr(value, names.dtype);
    if (!dtype) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError))
            return false;
        PyErr_Clear();
        return true;
    }
    PyObject *spelling = memoized(dtype_spellings, "spell", dtype);
    Py_DECREF(dtype);
    return spelling && !PyList_Append(key->items, spelling) && note_device(key, value);
}

/* A choice holds for one device. The tuner's first device is left out of the key, which then is Triton's. */
static bool add_device(TuningKey *key, PyObject *stage) {
    PyObject *first = PyObject_GetAttr(stage, names._first_device);
    PyObject *device = PyLong_FromLong(key->device);
    if (first == Py_None && device)
        Py_SETREF(first, PyObject_CallMethod(stage, "_claim_device", "(O)", device));
    bool is_done = first && device;
    if (is_done && PyLong_AsLong(first) != key->device)
        is_done = !PyList_Append(key->items, device);
    Py_XDECREF(first);
    Py_XDECREF(device);
    return is_done;
}

static PyObject *make_tuning_key(PyObject *stage, const Call *call) {
    TuningKey key = {
        .items = PyList_New(0), .device = ANY_DEVICE, .stream = find_keyword(call, names.stream)};
    bool is_done = key.items && add_named_values(&key, stage, call);
    for (Py_ssize_t i = 0; i < call->positional_count && is_done; i++)
        is_done = add_dtype(&key, call->positional[i]);
    for (int i = 0; i < call->keyword_count && is_done; i++)
        is_done = add_dtype(&key, call->keywords[i].value);
    PyObject *tuple = is_done && add_device(&key, stage) ? PyList_AsTuple(key.items) : NULL;
    Py_XDECREF(key.items);
    return tuple;
}

static PyObject *look_up_or_tune(PyObject *stage, const Call *call) {
    PyObject *key = make_tuning_key(stage, call);
    PyObject *cache = key ? dict_attribute(stage, names.cache) : NULL;
    PyObject *config = cache ? find_item(cache, key) : NULL;
    if (!config && !PyErr_Occurred())
        config =
            PyObject_CallMethod(stage, "_tune", "ONN", key, positional_tuple(call), call_as_dict(call, NULL));
    Py_XDECREF(key);
    Py_XDECREF(cache);
    return config;
}

static PyObject *choose_config(PyObject *stage, const Call *call) {
    PyObject *configs = PyObject_GetAttr(stage, names.configs);
    Py_ssize_t count = configs ? PyObject_Length(configs) : -1;
    PyObject *config = NULL;
    if (count == 1)
        config = PySequence_GetItem(configs, 0);
    else if (count >= 0)
        config = look_up_or_tune(stage, call);
    Py_XDECREF(configs);
    return config;
}

static bool add_setting(Call *call, PyObject *name, PyObject *value) {
    int before = call->keyword_count;
    if (!set_keyword(call, name, value))
        return false;
    return call->keyword_count > before ||
           PyErr_Format(PyExc_ValueError,
                        "%U is set by the autotuner's configs, so a launch cannot pass it too", name);
}

/* Does what Config.all_kwargs does, without running Python. */
static bool apply_config(Call *call, PyObject *config) {
    PyObject *settings = stable_dict_attribute(config, names.kwargs);
    PyObject *name;
    PyObject *value;
    bool is_done = settings;
    for (Py_ssize_t place = 0; is_done && PyDict_Next(settings, &place, &name, &value);)
        is_done = add_setting(call, name, value);
    PyObject *options[] = {names.num_warps, names.num_ctas, names.num_stages, names.maxnreg,
                           names.num_cpu_threads};
    for (int i = 0; i < COUNT_OF(options) && is_done; i++) {
        value = PyObject_GetAttr(config, options[i]);
        is_done = value && (value == Py_None || PyDict_GetItem(settings, options[i]) ||
                            add_setting(call, options[i], value));
        Py_XDECREF(value);
    }
    Py_XDECREF(settings);
    return is_done;
}

static bool run_pre_hook(PyObject *stage, PyObject *config, Call *call) {
    PyObject *hook = PyObject_GetAttr(config, names.pre_hook);
    call->may_retune &= hook == Py_None; /* What a hook does cannot be taken back. */
    bool is_done = hook && (hook == Py_None || succeeded(call_with_arguments(hook, stage, call)));
    Py_XDECREF(hook);
    return is_done;
}

static PyObject *run_best_config(PyObject *stage, Call *call, bool may_retune) {
    PyObject *config = choose_config(stage, call);
    call->may_retune = may_retune;
    bool is_ready = config && apply_config(call, config) && run_pre_hook(stage, config, call);
    PyObject *kernel = is_ready ? run_inner_stage(stage, call) : NULL;
    /* Last, since other threads ran meanwhile, and the caller may size its results by this config. */
    if (kernel && PyObject_SetAttr(stage, names.best_config, config))
        Py_CLEAR(kernel);
    Py_XDECREF(config);
    return kernel;
}

PyObject *run_tuner(PyObject *stage, Call *call) {
    int keyword_count = call->keyword_count;
    PyObject *kernel = run_best_config(stage, call, true);
    if (kernel != Py_NotImplemented)
        return kernel;
    Py_DECREF(kernel);
    drop_keywords(call, keyword_count);
    return run_best_config(stage, call, false);
}

DEFINE_RUN_METHOD(tuner);
DEFINE_RUN_METHOD(heuristics);

static StageRunner *runner_of(PyObject *method) {
    PyCFunction function = PyCFunction_Check(method) ? PyCFunction_GET_FUNCTION(method) : NULL;
    if (function == jit_run->ml_meth)
        return run_jit;
    if (function == tuner_run->ml_meth)
        return run_tuner;
    return function == heuristics_run->ml_meth ? run_heuristics : NULL;
}

static PyObject *call_override(PyObject *method, const Call *call) {
    PyObject *positional = positional_tuple(call);
    PyObject *keywords = positional ? call_as_dict(call, NULL) : NULL;
    PyObject *kernel = keywords ? PyObject_Call(method, positional, keywords) : NULL;
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return kernel;
}

PyObject *run_next_stage(PyObject *stage, Call *call) {
    PyObject *method = PyObject_GetAttr(stage, names.run);
    PyObject *kernel = NULL;
    if (method && !Py_EnterRecursiveCall(" in a kernel's decorators")) {
        StageRunner *run = runner_of(method);
        kernel = run ? run(PyCFunction_GET_SELF(method), call) : call_override(method, call);
        Py_LeaveRecursiveCall();
    }
    Py_XDECREF(method);
    return kernel;
}

PyTypeObject heuristics_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.HeuristicsStage",
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_methods = heuristics_run,
};

PyTypeObject tuner_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.TunerStage",
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_methods = tuner_run,
};
