/* What every part of the binding needs of Python: interned names, eft/runtime/glue.py, errors and signals. */
#include "binding.h"

#include "base/os.h"

Names names;
_Atomic bool may_have_launch_hooks;
Glue glue;
PyObject *dtype_numbers, *dtype_spellings;

bool check(eft_status status) {
    if (status == EFT_OK)
        return !PyErr_Occurred(); /* A warning may have been turned into an exception. */
    const char *text = eft_last_error();
    /* A message that was cut short may end inside a character. */
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyObject *error = message ? CALL_GLUE("make_error", "iN", status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

/* Only the main thread has handlers to run, and any other that asked for the GIL while Python shut down would
 * be ended in the middle of its launch. */
bool is_interrupted(void) {
    if (!is_main_thread())
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals() != 0;
    PyGILState_Release(state);
    return has_raised;
}

PyObject *memoized(PyObject *memo, const char *function, PyObject *key) {
    PyObject *known = PyDict_GetItemWithError(memo, key);
    if (known || PyErr_Occurred())
        return known;
    PyObject *made = CALL_GLUE(function, "(O)", key);
    known = made ? PyDict_SetDefault(memo, key, made) : NULL;
    Py_XDECREF(made);
    return known;
}

bool read_dtype(PyObject *foreign, Dtype *dtype) {
    PyObject *number = foreign ? memoized(dtype_numbers, "dtype_number", foreign) : NULL;
    *dtype = number ? (Dtype)PyLong_AsLong(number) : DTYPE_COUNT;
    return number;
}
