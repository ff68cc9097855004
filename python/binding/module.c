/* Puts the module together. */
#include "binding.h"

#include "base/build.h"
#include "base/messages.h"
#include "base/threads.h"

static void warn_in_python(const char *message) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message);
    PyGILState_Release(state);
}

static void print_in_python(const char *lines) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        PySys_FormatStdout("%s", lines);
    PyGILState_Release(state);
}

static const Audience python_audience = {.print = print_in_python, .warn = warn_in_python};

static PyObject *connect_glue(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Glue given;
    if (!PyArg_ParseTuple(arguments, "OO!O!O!O!", &given.module, &PyFrozenSet_Type, &given.ignored_options,
                          &PyType_Type, &given.constexpr_type, &PyType_Type, &given.dtype_type, &PyType_Type,
                          &given.descriptor_type))
        return NULL;
    given.function_type = &function_type;
    glue = given;
    set_audience(&python_audience);
    Py_INCREF(arguments); /* For the life of the process. */
    Py_RETURN_NONE;
}

static PyObject *call_launch_hooks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    may_have_launch_hooks = true;
    Py_RETURN_NONE;
}

static void append_name(const char *name, void *list) {
    PyObject *text = PyErr_Occurred() ? NULL : PyUnicode_FromString(name);
    if (text)
        PyList_Append(list, text);
    Py_XDECREF(text);
}

static PyObject *library_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    if (list)
        list_library(append_name, list);
    if (PyErr_Occurred())
        Py_CLEAR(list);
    return list;
}

static PyObject *dtype_number(PyObject *Py_UNUSED(module), PyObject *name) {
    Type type;
    return PyLong_FromLong(parse_type_name(name, &type) && !type.is_pointer ? (long)type.dtype : -1);
}

static PyObject *count_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(thread_count());
}

static PyObject *name_build(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_FromString(eft_build_id);
}

/* eft/_core.pyi describes what the module offers. */
static PyMethodDef functions[] = {
    {.ml_name = "connect", .ml_meth = connect_glue, .ml_flags = METH_VARARGS},
    {.ml_name = "call_launch_hooks", .ml_meth = call_launch_hooks, .ml_flags = METH_NOARGS},
    {.ml_name = "library_names", .ml_meth = library_names, .ml_flags = METH_NOARGS},
    {.ml_name = "dtype_number", .ml_meth = dtype_number, .ml_flags = METH_O},
    {.ml_name = "build_id", .ml_meth = name_build, .ml_flags = METH_NOARGS},
    {.ml_name = "thread_count", .ml_meth = count_threads, .ml_flags = METH_NOARGS},
    {0},
};

static bool intern_names(void) {
#define AS_INTERNING(name)                          \
    names.name = PyUnicode_InternFromString(#name); \
    if (!names.name)                                \
        return false;
    EFT_NAMES(AS_INTERNING)
    return true;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {
        .m_base = PyModuleDef_HEAD_INIT, .m_name = "eft._core", .m_size = -1, .m_methods = functions};
    PyTypeObject *types[] = {&launcher_type,   &runner_type,          &function_type, &tuner_type,
                             &heuristics_type, &compiled_kernel_type, &model_type};
    tuner_type.tp_new = PyBaseObject_Type.tp_new;
    heuristics_type.tp_new = PyBaseObject_Type.tp_new;
    dtype_numbers = PyDict_New();
    dtype_spellings = PyDict_New();
    PyObject *module =
        dtype_numbers && dtype_spellings && intern_names() ? PyModule_Create(&definition) : NULL;
    bool is_ready = module && !PyModule_AddFunctions(module, device_functions) &&
                    !PyModule_AddFunctions(module, operator_functions) &&
                    !PyModule_AddFunctions(module, timing_functions) &&
                    !PyModule_AddFunctions(module, tuning_functions);
    for (int i = 0; i < COUNT_OF(types) && is_ready; i++)
        is_ready = !PyModule_AddType(module, types[i]);
#ifdef Py_GIL_DISABLED
    is_ready = is_ready && !PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (!is_ready)
        Py_CLEAR(module);
    return module;
}
