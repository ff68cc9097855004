/* The arguments of `kernel[grid](...)` or `kernel.run(...)`, as they pass down the chain of stages. */
#include "binding.h"

PyObject *find_keyword(const Call *call, PyObject *name) {
    for (int i = 0; i < call->keyword_count; i++)
        if (call->keywords[i].name == name)
            return call->keywords[i].value;
    return NULL;
}

bool set_keyword(Call *call, PyObject *name, PyObject *value) {
    if (!PyUnicode_CheckExact(name))
        return PyErr_Format(PyExc_TypeError, "a keyword must be a string, but one is %R", name);
    if (call->keyword_count == MAX_KEYWORDS)
        return PyErr_Format(PyExc_TypeError, "a launch takes at most %d keywords", MAX_KEYWORDS);
    value = call->untraced ? CALL_GLUE("untrace", "(O)", value) : hold(value);
    if (!value)
        return false;
    Py_INCREF(name);
    PyUnicode_InternInPlace(&name);
    int i = 0;
    while (i < call->keyword_count && call->keywords[i].name != name)
        i++;
    if (i < call->keyword_count) {
        Py_DECREF(name);
        Py_SETREF(call->keywords[i].value, value);
        call->may_retune = false; /* The old value is gone. */
    } else {
        call->keywords[i].name = name;
        call->keywords[call->keyword_count++].value = value;
    }
    return true;
}

void drop_keywords(Call *call, int kept) {
    for (int i = kept; i < call->keyword_count; i++) {
        Py_DECREF(call->keywords[i].name);
        Py_DECREF(call->keywords[i].value);
    }
    call->keyword_count = kept;
}

PyObject *positional_tuple(const Call *call) {
    PyObject *tuple = PyTuple_New(call->positional_count);
    for (Py_ssize_t i = 0; i < call->positional_count && tuple; i++)
        PyTuple_SET_ITEM(tuple, i, hold(call->positional[i]));
    return tuple;
}

static bool add_positional(PyObject *dict, const Call *call, PyObject *parameter_names) {
    PyObject *list = stable_sequence(parameter_names, "arg_names must be a list");
    bool is_done = list;
    for (Py_ssize_t i = 0; is_done && i < call->positional_count && i < PySequence_Fast_GET_SIZE(list); i++)
        is_done = !PyDict_SetItem(dict, PySequence_Fast_GET_ITEM(list, i), call->positional[i]);
    Py_XDECREF(list);
    return is_done;
}

PyObject *call_as_dict(const Call *call, PyObject *parameter_names) {
    PyObject *dict = PyDict_New();
    bool is_done = dict && (!parameter_names || add_positional(dict, call, parameter_names)) &&
                   PyDict_SetDefault(dict, names.grid, call->grid) &&
                   PyDict_SetDefault(dict, names.warmup, call->warmup);
    for (int i = 0; i < call->keyword_count && is_done; i++)
        is_done = !PyDict_SetItem(dict, call->keywords[i].name, call->keywords[i].value);
    if (!is_done)
        Py_CLEAR(dict);
    return dict;
}

/* torch.jit.trace turns sizes into tensors; a kernel wants them as numbers. */
static bool untrace(Call *call) {
    int is_tracing = look_for_torch();
    if (is_tracing <= 0)
        return !is_tracing;
    call->untraced = CALL_GLUE("untrace", "(N)", positional_tuple(call));
    if (call->untraced)
        call->positional = &PyTuple_GET_ITEM(call->untraced, 0);
    return call->untraced;
}

PyObject *start_call(StageRunner *run, PyObject *stage, PyObject *grid, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords) {
    Call call; /* Too large to clear. */
    call.positional = arguments;
    call.positional_count = count;
    call.keyword_count = 0;
    call.grid = grid ? grid : Py_None;
    call.warmup = Py_False;
    call.untraced = NULL;
    call.may_retune = false;
    bool is_ready = untrace(&call);
    for (Py_ssize_t i = 0; is_ready && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i);
        PyObject *value = arguments[count + i];
        if (!grid && is_same_name(name, names.grid))
            call.grid = value;
        else if (!grid && is_same_name(name, names.warmup))
            call.warmup = value;
        else
            is_ready = set_keyword(&call, name, value);
    }
    PyObject *kernel = is_ready ? run(stage, &call) : NULL;
    drop_keywords(&call, 0);
    Py_XDECREF(call.untraced);
    return kernel;
}
