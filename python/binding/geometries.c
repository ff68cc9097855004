/* The shapes and strides of a launch's arrays, for the checker. */
#include "binding.h"

static bool read_numbers(PyObject *tuple, int64_t *numbers) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple) && !PyErr_Occurred(); i++)
        numbers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    return !PyErr_Occurred();
}

/* Leaves it zeroed for an array that does not tell, or has too many axes. */
static bool read_geometry(PyObject *array, Geometry *geometry) {
    PyObject *found = CALL_GLUE("geometry", "(O)", array);
    if (!found || found == Py_None)
        return succeeded(found);
    int size;
    PyObject *shape, *strides;
    bool is_read = PyArg_ParseTuple(found, "iO!O!", &size, &PyTuple_Type, &shape, &PyTuple_Type, &strides);
    if (is_read && PyTuple_GET_SIZE(shape) <= MAX_RANK &&
        PyTuple_GET_SIZE(strides) == PyTuple_GET_SIZE(shape)) {
        *geometry = (Geometry){.element_bytes = size, .rank = (int)PyTuple_GET_SIZE(shape)};
        is_read = read_numbers(shape, geometry->shape) && read_numbers(strides, geometry->strides);
    }
    Py_DECREF(found);
    return is_read;
}

Geometry *read_geometries(const Arguments *arguments) {
    Geometry *geometries = PyMem_Calloc((size_t)arguments->count + 1, sizeof *geometries);
    if (!geometries) {
        PyErr_NoMemory();
        return NULL;
    }
    for (int i = 0; i < arguments->count; i++) {
        PyObject *array = arguments->origins[i].object;
        if (array && !read_geometry(array, &geometries[i])) {
            PyMem_Free(geometries);
            return NULL;
        }
    }
    return geometries;
}
