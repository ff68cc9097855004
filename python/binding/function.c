/* The base of JITFunction, and the last stage of a launch: bind the arguments, find the kernel that was
 * compiled for their key or compile one, and launch it. */
#include "launch.h"

#include <structmember.h>

/* Knowing that 2, 4 or 8 divides a size keeps accesses wide where 16 does not. But each combination is
 * another kernel, so a function that has needed this many goes back to asking only about 16. */
enum { KERNELS_WITH_SMALL_DIVISORS = 96 };

static bool fail_for_call(const BoundCall *launch, PyObject *type, const char *complaint, PyObject *name) {
    return PyErr_Format(type, "%R %s %R", launch->function, complaint, name);
}

static int *place_of_option(Options *options, PyObject *name) {
    if (name == names.num_warps)
        return &options->num_warps;
    if (name == names.num_stages)
        return &options->num_stages;
    if (name == names.maxnreg)
        return &options->max_registers;
    return name == names.num_cpu_threads ? &options->cpu_threads : NULL;
}

static bool read_option(PyObject *name, PyObject *value, int *option) {
    long number = PyLong_AsLong(value);
    if (number < 0 || number > INT_MAX) {
        PyErr_Clear();
        return PyErr_Format(PyExc_ValueError, "%U must be a count, but it is %R", name, value);
    }
    *option = (int)number;
    return true;
}

/* `compiled[grid]` passes its kernel as a keyword, which then fixes every option. */
static bool bind_given(BoundCall *launch, PyObject *value) {
    CompiledKernel *given = (CompiledKernel *)value;
    if (!PyObject_TypeCheck(value, &compiled_kernel_type) || !given->kernel)
        return PyErr_Format(PyExc_TypeError, "a CompiledKernel comes from a launch or from warmup()");
    launch->given = given;
    launch->arguments.assumed = given->key;
    return true;
}

/* A keyword such as num_stages may be both an option and a parameter. */
static bool bind_keyword(BoundCall *launch, PyObject *name, PyObject *value) {
    int *option = place_of_option(&launch->options, name);
    if (option && value != Py_None && !read_option(name, value, option))
        return false;
    PyObject *position = PyDict_GetItem(launch->function->positions, name);
    if (position) {
        PyObject **place = &launch->bound[PyLong_AsLong(position)];
        if (*place)
            return option || fail_for_call(launch, PyExc_TypeError, "got two values for", name);
        *place = value;
        return true;
    }
    if (name == names.debug) {
        launch->options.is_debug = value == Py_None ? launch->options.is_debug : PyObject_IsTrue(value);
        return launch->options.is_debug >= 0;
    }
    if (name == names.enable_fp_fusion) {
        launch->options.is_unfused = value != Py_None ? PyObject_Not(value) : 0;
        return launch->options.is_unfused >= 0;
    }
    if (name == names.launch_cooperative_grid) {
        launch->options.is_cooperative = PyObject_IsTrue(value);
        return launch->options.is_cooperative >= 0;
    }
    if (name == names.launch_pdl) {
        launch->options.may_start_early = PyObject_IsTrue(value);
        return launch->options.may_start_early >= 0;
    }
    if (name == names._kernel)
        return bind_given(launch, value);
    if (name == names.stream) {
        launch->arguments.stream = value == Py_None ? NULL : value;
        return true;
    }
    return option || PySet_Contains(glue.ignored_options, name) > 0 ||
           fail_for_call(launch, PyExc_KeyError, "has no parameter or launch option", name);
}

static bool bind(BoundCall *launch) {
    const JitFunction *function = launch->function;
    const Call *call = launch->call;
    if (call->positional_count > function->count)
        return PyErr_Format(PyExc_TypeError, "%R takes %d arguments, but was given %zd", function,
                            function->count, call->positional_count);
    for (int i = 0; i < function->count; i++)
        launch->bound[i] = i < call->positional_count ? call->positional[i] : NULL;
    for (int i = 0; i < call->keyword_count; i++)
        if (!bind_keyword(launch, call->keywords[i].name, call->keywords[i].value))
            return false;
    for (int i = 0; i < function->count; i++) {
        if (!launch->bound[i])
            launch->bound[i] = function->parameters[i].fallback;
        if (!launch->bound[i])
            return fail_for_call(launch, PyExc_TypeError, "is missing the argument",
                                 function->parameters[i].name);
    }
    return true;
}

static bool blame_parameter(const BoundCall *launch, const Declaration *parameter) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (type == PyExc_TypeError || type == PyExc_ValueError || type == PyExc_OverflowError) {
        PyErr_Format(type, "argument %R of %R: %S", parameter->name, launch->function, error);
        Py_DECREF(type);
        Py_DECREF(error);
        Py_XDECREF(traceback);
    } else {
        PyErr_Restore(type, error, traceback);
    }
    return false;
}

static bool is_as_assumed(const Arguments *arguments) {
    const Key *key = &arguments->key;
    if (key->length <= (size_t)PyBytes_GET_SIZE(arguments->assumed) &&
        !memcmp(key->bytes, PyBytes_AS_STRING(arguments->assumed), key->length))
        return true;
    return PyErr_Format(PyExc_ValueError,
                        "this kernel was compiled for another type, constant, sign or alignment; launch the "
                        "function itself, or name the parameter in do_not_specialize");
}

static bool collect_arguments(BoundCall *launch) {
    const JitFunction *function = launch->function;
    Arguments *arguments = &launch->arguments;
    for (int i = 0; i < function->count; i++) {
        const Declaration *parameter = &function->parameters[i];
        if (!add_parameter_value(arguments, parameter, launch->bound[i]) ||
            (arguments->assumed && !is_as_assumed(arguments)))
            return blame_parameter(launch, parameter);
    }
    if (launch->given) /* For a launch with no arrays. */
        launch->device = launch->given->kernel->device;
    if (!choose_device(arguments, (PyObject *)function, &launch->device))
        return false;
    launch->options.is_wide = arguments->is_wide;
    write_bytes(&arguments->key, &launch->options, sizeof launch->options);
    write_bytes(&arguments->key, &launch->device->index, sizeof launch->device->index);
    return !arguments->key.is_exhausted || PyErr_NoMemory();
}

static bool read_extents(PyObject *extents, uint32_t grid[3]) {
    bool is_sequence = PyTuple_Check(extents) || PyList_Check(extents);
    PyObject *items = is_sequence ? PySequence_Tuple(extents) : NULL;
    bool is_read = items && PyTuple_GET_SIZE(items) >= 1 && PyTuple_GET_SIZE(items) <= 3;
    for (int axis = 0; axis < 3 && is_read; axis++) {
        Py_ssize_t extent =
            axis < PyTuple_GET_SIZE(items) ? PyNumber_AsSsize_t(PyTuple_GET_ITEM(items, axis), NULL) : 1;
        is_read = extent >= 0 && extent <= INT32_MAX;
        grid[axis] = (uint32_t)extent;
    }
    Py_XDECREF(items);
    if (is_read)
        return true;
    PyErr_Clear();
    return PyErr_Format(is_sequence ? PyExc_ValueError : PyExc_TypeError,
                        "a grid is a tuple of one to three integers from 0 to 2**31 - 1, but this one is %R",
                        extents);
}

static bool read_grid(const BoundCall *launch, uint32_t grid[3]) {
    PyObject *given = launch->call->grid;
    if (!PyCallable_Check(given))
        return read_extents(given, grid);
    PyObject *bound = bound_as_dict(launch);
    PyObject *extents = bound ? PyObject_CallOneArg(given, bound) : NULL;
    bool is_read = extents && read_extents(extents, grid);
    Py_XDECREF(bound);
    Py_XDECREF(extents);
    return is_read;
}

static bool check_writes(const BoundCall *launch, const Kernel *kernel) {
    for (int i = 0; i < kernel->lowered.slot_count; i++)
        if (kernel->lowered.slots[i].is_written && launch->arguments.origins[i].is_read_only)
            return fail_for_call(launch, PyExc_ValueError, "may store to the read-only array",
                                 launch->arguments.origins[i].parameter->name);
    return true;
}

/* The host's arrays often stand in for a GPU's in a warm-up, so it is for a launch to refuse inline PTX. */
static bool needs_gpu(const Kernel *kernel) {
    return !kernel->lowered.target.sm && find_op(kernel->lowered.function->body, OP_INLINE_PTX);
}

/* A grid that cannot be read is left empty, for the launch itself to report. */
static bool warm_up(const BoundCall *launch, CompiledKernel *compiled, Launch *work) {
    if (launch->call->warmup == names.lower || needs_gpu(compiled->kernel))
        return true;
    if (!is_entering_contest()) {
        eft_status status;
        WITHOUT_GIL(status, build_variant(compiled->kernel->plain));
        return check(status);
    }
    if (!read_grid(launch, work->grid)) {
        PyErr_Clear();
        work->grid[0] = 0;
    }
    return check_writes(launch, compiled->kernel) && enter_contest(launch, compiled, work);
}

static bool start_kernel(const BoundCall *launch, Kernel *kernel, Launch *work) {
    Geometry *geometries = NULL;
    if (kernel->lowered.logging.accesses) {
        geometries = read_geometries(&launch->arguments);
        if (!geometries)
            return false;
    }
    work->geometries = geometries;
    eft_status status;
    WITHOUT_GIL(status, launch_kernel(kernel, work));
    if (geometries)
        PyMem_Free(geometries);
    return !PyErr_Occurred() && check(status);
}

/* Whoever launches a kernel that was given or prepared passes the hooks itself. */
static bool call_launch_hook(const char *name, const BoundCall *launch, CompiledKernel *compiled,
                             const Launch *work) {
    if (!may_have_launch_hooks || launch->given || launch->function->device)
        return true;
    const uint32_t *grid = work->grid;
    return succeeded(CALL_GLUE("call_launch_hook", "sO(III)KN", name, compiled, grid[0], grid[1], grid[2],
                               (unsigned long long)(uintptr_t)work->stream, bound_as_dict(launch)));
}

static bool finish(const BoundCall *launch, CompiledKernel *compiled) {
    Launch work = {
        .arguments = launch->arguments.values,
        .argument_count = launch->arguments.count,
        .is_interrupted = is_interrupted,
    };
    PyObject *warmup = launch->call->warmup;
    if (warmup != Py_False && PyObject_IsTrue(warmup) > 0)
        return warm_up(launch, compiled, &work);

    Streams streams;
    if (!read_grid(launch, work.grid) || !check_writes(launch, compiled->kernel) ||
        !choose_streams(&launch->arguments, launch->device, &streams) ||
        !check(follow_other_streams(&streams)))
        return false;
    work.stream = streams.chosen;
    bool is_started = call_launch_hook("launch_enter_hook", launch, compiled, &work) &&
                      start_kernel(launch, compiled->kernel, &work);
    eft_status status =
        lead_other_streams(&streams); /* Even a launch that raises may have queued its kernel. */
    return is_started && check(status) && call_launch_hook("launch_exit_hook", launch, compiled, &work);
}

static bool run_hooks(JitFunction *function, Call *call) {
    PyObject *hooks = hold_field(function, &function->pre_run_hooks);
    bool has_hooks = hooks && PyObject_Not(hooks) != 1;
    Py_XDECREF(hooks);
    call->may_retune &= !has_hooks; /* They would run twice. */
    return !has_hooks || succeeded(PyObject_CallMethod((PyObject *)function, "_run_hooks", "NN",
                                                       positional_tuple(call), call_as_dict(call, NULL)));
}

/* A BoundCall is too large to clear. */
static void open_launch(BoundCall *launch, JitFunction *function, Call *call) {
    launch->function = function;
    launch->call = call;
    launch->options = function->options;
    launch->given = NULL;
    launch->device = function->device;
    PyObject *debug = hold_field(function, &function->debug);
    launch->options.is_debug = debug == Py_True;
    Py_XDECREF(debug);

    Arguments *arguments = &launch->arguments;
    open_key(&arguments->key);
    arguments->assumed = NULL;
    arguments->objects = function->objects;
    arguments->held = NULL;
    arguments->stream = NULL;
    arguments->count = 0;
    arguments->is_wide = false;
    arguments->allowed_facts = LEARN_USUAL;
    if (PyDict_GET_SIZE(function->compiled) < KERNELS_WITH_SMALL_DIVISORS)
        arguments->allowed_facts |= LEARN_DIVISOR;
}

PyObject *run_jit(PyObject *stage, Call *call) {
    JitFunction *function = (JitFunction *)stage;
    if (!function->declared)
        return PyErr_Format(PyExc_TypeError, "a subclass of JITFunction must call its __init__");
    BoundCall launch;
    open_launch(&launch, function, call);
    PyObject *compiled = NULL;
    if (run_hooks(function, call) && bind(&launch) && collect_arguments(&launch))
        compiled = launch.given ? accept_given(&launch) : find_or_compile(&launch);
    if (compiled && compiled != Py_NotImplemented && !finish(&launch, (CompiledKernel *)compiled))
        Py_CLEAR(compiled);
    close_key(&launch.arguments.key);
    Py_XDECREF(launch.arguments.held);
    return compiled;
}

static bool read_declaration(JitFunction *function, int index) {
    Declaration *parameter = &function->parameters[index];
    PyObject *annotation, *position;
    int is_constexpr, is_specialized, is_aligned;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(function->declared, index), "UpppO|O", &parameter->name,
                          &is_constexpr, &is_specialized, &is_aligned, &annotation, &parameter->fallback))
        return false;
    parameter->is_constexpr = is_constexpr;
    parameter->is_annotated = parse_type_name(annotation, &parameter->annotation);
    if (is_specialized)
        parameter->facts = LEARN_SIGN | (parameter->is_annotated ? 0 : LEARN_ONE) |
                           (is_aligned ? LEARN_SIXTEEN | LEARN_DIVISOR : 0);
    position = PyLong_FromLong(index);
    bool is_done = position && !PyDict_SetItem(function->positions, parameter->name, position);
    Py_XDECREF(position);
    return is_done;
}

static int clear_function(PyObject *self) {
    JitFunction *function = (JitFunction *)self;
    Py_CLEAR(function->declared);
    Py_CLEAR(function->positions);
    Py_CLEAR(function->compiled);
    Py_CLEAR(function->last_key);
    Py_CLEAR(function->objects);
    Py_CLEAR(function->pre_run_hooks);
    Py_CLEAR(function->debug);
    PyMem_Free(function->parameters);
    function->parameters = NULL;
    return 0;
}

static bool prepare(JitFunction *function, PyObject *keywords) {
    static char *parameters[] = {"device",
                                 "num_warps",
                                 "num_stages",
                                 "maxnreg",
                                 "is_unfused",
                                 "is_cooperative",
                                 "traps_assertions",
                                 "trusts_accesses",
                                 "is_self_contained",
                                 "foreign_capability",
                                 NULL};
    Options *options = &function->options;
    PyObject *nothing = PyTuple_New(0);
    bool is_read =
        nothing && PyArg_ParseTupleAndKeywords(
                       nothing, keywords, "O&|iiipppppi", parameters, parse_device, &function->device,
                       &options->num_warps, &options->num_stages, &options->max_registers,
                       &options->is_unfused, &options->is_cooperative, &options->traps_assertions,
                       &options->trusts_accesses, &options->is_self_contained, &options->foreign_capability);
    Py_XDECREF(nothing);
    return is_read;
}

static int declare(PyObject *self, PyObject *declared, PyObject *keywords) {
    JitFunction *function = (JitFunction *)self;
    if (function->declared || PyTuple_GET_SIZE(declared) > MAX_ARGUMENTS) {
        PyErr_Format(PyExc_TypeError, "a JITFunction is initialised once, with at most %d parameters",
                     MAX_ARGUMENTS);
        return -1;
    }
    function->declared = hold(declared);
    function->family = new_family();
    function->options = DEFAULT_OPTIONS;
    function->count = (int)PyTuple_GET_SIZE(declared);
    function->positions = PyDict_New();
    function->compiled = PyDict_New();
    function->objects = PyDict_New();
    function->parameters = PyMem_Calloc((size_t)function->count + 1, sizeof(Declaration));
    bool is_done = function->positions && function->compiled && function->objects && function->parameters;
    if (!is_done)
        PyErr_NoMemory();
    for (int i = 0; i < function->count && is_done; i++)
        is_done = read_declaration(function, i);
    if (is_done && keywords && PyDict_GET_SIZE(keywords))
        is_done = prepare(function, keywords);
    if (!is_done)
        clear_function(self);
    return is_done ? 0 : -1;
}

static int traverse_function(PyObject *self, visitproc visit, void *arg) {
    JitFunction *function = (JitFunction *)self;
    Py_VISIT(function->declared);
    Py_VISIT(function->compiled);
    Py_VISIT(function->objects);
    Py_VISIT(function->pre_run_hooks);
    Py_VISIT(function->debug);
    return 0;
}

static void free_function(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear_function(self);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef members[] = {
    {.name = "_compiled", .type = T_OBJECT_EX, .offset = offsetof(JitFunction, compiled), .flags = READONLY},
    {.name = "_objects", .type = T_OBJECT_EX, .offset = offsetof(JitFunction, objects), .flags = READONLY},
    {.name = "pre_run_hooks", .type = T_OBJECT_EX, .offset = offsetof(JitFunction, pre_run_hooks)},
    {.name = "debug", .type = T_OBJECT, .offset = offsetof(JitFunction, debug)},
    {0},
};

DEFINE_RUN_METHOD(jit);

PyTypeObject function_type = {
    .ob_base = {.ob_base = PyObject_HEAD_INIT(NULL)},
    .tp_name = "eft._core.FunctionStage",
    .tp_basicsize = sizeof(JitFunction),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = declare,
    .tp_dealloc = free_function,
    .tp_traverse = traverse_function,
    .tp_clear = clear_function,
    .tp_methods = jit_run,
    .tp_members = members,
};
