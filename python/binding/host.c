/* The front end's host: answers its questions from Python's objects. */
#include "binding.h"

typedef struct {
    Host host;
    KeyReader reader;
    PyObject *function, *dependencies;
    int argument_count;
    PyObject *held;  /* A list of what must be released even if the front end unwinds. */
    PyObject *error; /* The latest exception that a question met. */
} PythonHost;

static PythonHost *host_of(KeyReader *reader) {
    return (PythonHost *)((char *)reader - offsetof(PythonHost, reader));
}

/* Takes over a new reference, and lends it until the lowering ends. */
static PyObject *lend(PythonHost *host, PyObject *object) {
    bool is_held = object && !PyList_Append(host->held, object);
    Py_XDECREF(object);
    return is_held ? object : NULL;
}

/* Moves the pending exception into the host, and describes it. The text is lent. */
static const char *catch_error(PythonHost *host) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *text = lend(host, PyUnicode_FromFormat("%s: %S", Py_TYPE(error)->tp_name, error));
    const char *message = text ? PyUnicode_AsUTF8(text) : NULL;
    PyErr_Clear();
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    Py_XSETREF(host->error, error);
    return message ? message : "an exception that cannot be printed";
}

static Datum describe(KeyReader *reader, void *object) {
    PythonHost *host = host_of(reader);
    Compiler *compiler = reader->compiler;
    PyObject *identity = lend(host, PyObject_CallMethod(host->dependencies, "identify", "(O)", object));
    const char *kind;
    const char *text;
    const char *path = NULL;
    int number = 0;
    if (!identity || !PyArg_ParseTuple(identity, "ss|is", &kind, &text, &number, &path))
        fail_at(compiler, (Span){0}, (Diagnostic){.message = format(compiler, "%s", catch_error(host))});
    text = format(compiler, "%s", text);
    if (!strcmp(kind, "library"))
        return (Datum){.kind = DATUM_LIBRARY, .text = text};
    if (!strcmp(kind, "object"))
        return (Datum){.kind = DATUM_OBJECT, .integer = number, .text = text, .object = object};
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = format(compiler, "%s", path), .text = text, .first_line = number};
    return (Datum){.kind = DATUM_FUNCTION, .object = object, .source = source};
}

static PyObject *datum_as_object(const Datum *datum);

static PyObject *data_as_tuple(const Datum *data, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count && tuple; i++) {
        PyObject *item = datum_as_object(&data[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* None for no list, and for a missing entry. */
static PyObject *names_as_tuple(const char *const *list, int count) {
    PyObject *tuple = list ? PyTuple_New(count) : hold(Py_None);
    for (int i = 0; list && i < count && tuple; i++) {
        PyObject *item = Py_BuildValue("z", list[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *datum_as_object(const Datum *datum) {
    switch (datum->kind) {
    case DATUM_NONE: Py_RETURN_NONE;
    case DATUM_BOOL: return PyBool_FromLong(datum->integer != 0);
    case DATUM_INTEGER: return PyLong_FromLongLong(datum->integer);
    case DATUM_UNSIGNED: return PyLong_FromUnsignedLongLong((uint64_t)datum->integer);
    case DATUM_FLOAT: return PyFloat_FromDouble(datum->real);
    case DATUM_STRING: return PyUnicode_FromString(datum->text);
    case DATUM_TYPE:
        return CALL_GLUE("make_dtype", "si", dtype_info[datum->type.dtype].name, datum->type.is_pointer);
    case DATUM_TUPLE:
        return CALL_GLUE("make_tuple", "NN", data_as_tuple(datum->items, datum->count),
                         names_as_tuple(datum->names, datum->count));
    case DATUM_LIBRARY: return CALL_GLUE("find_in_library", "s", datum->text);
    case DATUM_FUNCTION:
    case DATUM_OBJECT: return hold(datum->object);
    default:
        return PyErr_Format(PyExc_TypeError,
                            "a value that is known only at run time cannot be given to Python");
    }
}

/* A tuple of the answer, or an empty one if there is none. */
static PyObject *ask_python(const PythonHost *host, const Question *question) {
    static const char *const finders[] = {
        [ASK_GLOBAL] = "find_global", [ASK_DEFAULT] = "find_default", [ASK_ATTRIBUTE] = "find_attribute"};
    PyObject *subject = question->subject;
    if (question->kind != ASK_CALL)
        return PyObject_CallMethod(host->dependencies, finders[question->kind], "Os", subject,
                                   question->name);
    return PyObject_CallMethod(host->dependencies, "call", "ONN", subject,
                               data_as_tuple(question->arguments, question->argument_count),
                               names_as_tuple(question->keywords, question->argument_count));
}

typedef struct {
    PythonHost *host;
    const char *failure;
    Datum *answer;
} Reply;

static void read_reply(Compiler *compiler, void *context) {
    Reply *reply = context;
    if (reply->failure)
        reply->answer->text = format(compiler, "%s", reply->failure);
    else
        *reply->answer = read_datum(&reply->host->reader);
}

static bool is_interrupt(PyObject *error) {
    return !PyErr_GivenExceptionMatches(error, PyExc_Exception);
}

/* An answer goes through a key, as arguments do, so that both are converted alike. */
static Answer ask(Host *self, Compiler *compiler, const Question *question, Datum *answer) {
    PythonHost *host = (PythonHost *)self;
    if (host->error && is_interrupt(host->error)) /* The front end may try a fallback. */
        return ANSWER_FAILED;
    PyObject *found = lend(host, ask_python(host, question));
    if (found && !PyTuple_GET_SIZE(found))
        return ANSWER_MISSING;
    Key key;
    open_key(&key);
    Reply reply = {.host = host, .failure = NULL, .answer = answer};
    if (!found || !add_constant(&key, NULL, PyTuple_GET_ITEM(found, 0)))
        reply.failure = catch_error(host);
    else if (key.is_exhausted)
        reply.failure = "out of memory";
    host->reader.next = key.bytes;
    bool is_read = run_protected(compiler, read_reply, &reply);
    close_key(&key);
    if (!is_read)
        answer->text = compiler->failure.message;
    return is_read && !reply.failure ? ANSWER_FOUND : ANSWER_FAILED;
}

static void print(Host *Py_UNUSED(host), const char *line) {
    PySys_FormatStdout("%s\n", line);
}

static void read_source(Compiler *compiler, void *context, FrontRequest *front) {
    PythonHost *host = context;
    host->reader.compiler = compiler;
    Datum *arguments = NEW_ARRAY(compiler, Datum, host->argument_count);
    for (int i = 0; i < host->argument_count; i++)
        arguments[i] = read_datum(&host->reader);
    front->host = &host->host;
    front->kernel = describe(&host->reader, host->function);
    front->arguments = arguments;
    front->argument_count = host->argument_count;
}

/* An interrupt goes on as it was; any other exception becomes the cause of the compile's error. */
static void raise_with_cause(eft_status status, PyObject *cause) {
    if (is_interrupt(cause)) {
        PyErr_SetObject((PyObject *)Py_TYPE(cause), cause);
        return;
    }
    PyObject *type, *error, *traceback;
    check(status);
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyException_SetCause(error, hold(cause));
    PyErr_Restore(type, error, traceback);
}

bool lower_function(PyObject *function, PyObject *dependencies, const Key *key, int count, Device *device,
                    Options options, Kernel **kernel) {
    PythonHost host = {.host = {ask, print},
                       .reader = {.compiler = NULL, .next = key->bytes, .describe = describe},
                       .function = function,
                       .dependencies = dependencies,
                       .argument_count = count,
                       .held = PyList_New(0)};
    if (!host.held)
        return false;
    eft_status status = create_kernel(device, options, read_source, &host, kernel);
    if (status != EFT_OK && host.error)
        raise_with_cause(status, host.error);
    else
        check(status);
    Py_DECREF(host.held);
    Py_XDECREF(host.error);
    return status == EFT_OK;
}
