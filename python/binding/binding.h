/* The extension eft._core: what joins Python's objects to the runtime.
 *
 * A launch passes down a chain of stages, each a decorator: heuristics and tuners add keywords to the call,
 * and the function at the end turns it into a key and a list of arguments. All that a warm launch needs is
 * here. What happens once, or seldom, is left to eft/runtime/glue.py.
 *
 * A function here that returns false or NULL has set a Python exception.
 *
 * Nothing relies on the GIL. Shared state is fixed once made, atomic, or guarded by a critical section, and
 * no reference is borrowed from a container that another thread could remove it from. */
#ifndef EFT_BINDING_H
#define EFT_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "compile/specialization.h"
#include "launch/launch.h"

/* What every part needs (glue.c). */

/* clang-format off */
#define EFT_NAMES(X)                                                                                 \
    X(_first_device) X(arg_names) X(base) X(best_config) X(block_shape) X(cache) X(configs) X(data_ptr)     \
    X(describe_argument) X(dtype) X(fn) X(get_device) X(grid) X(is_cpu) X(is_cuda) X(keys) X(kwargs)        \
    X(maxnreg) X(name) X(nbytes) X(num_cpu_threads) X(num_ctas) X(num_stages) X(num_warps) X(padding)       \
    X(pre_hook) X(run) X(shape) X(stream) X(stride) X(strides) X(torch) X(untyped_storage) X(value)         \
    X(values) X(warmup) X(debug) X(_cdata) X(enable_fp_fusion) X(launch_cooperative_grid) X(is_neg)  \
    X(_kernel) X(lower) X(launch_pdl)
/* clang-format on */
#define AS_NAME(name) PyObject *name; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    EFT_NAMES(AS_NAME)
} Names;
extern Names names; /* Interned. */

/* Set for good once a program has given `knobs` a hook. */
extern _Atomic bool may_have_launch_hooks;

/* Dicts for `memoized`, both by any library's dtype. */
extern PyObject *dtype_numbers, *dtype_spellings;

typedef struct {
    PyObject *module, *ignored_options;
    PyTypeObject *constexpr_type, *dtype_type, *descriptor_type, *function_type;
} Glue;
extern Glue glue;
#define CALL_GLUE(...) PyObject_CallMethod(glue.module, __VA_ARGS__)
/* From any library's dtype, or the NULL of a call that failed. */
bool read_dtype(PyObject *foreign, Dtype *dtype);
/* What `function` of the glue makes of `key`, asked once and kept for good in the dict `memo`. Borrowed. */
PyObject *memoized(PyObject *memo, const char *function, PyObject *key);

/* Raises what suits a failure of the runtime. */
bool check(eft_status status);

/* Runs Python's signal handlers during a launch on the CPU. True if one has raised. */
bool is_interrupted(void);

/* Sets `status` to the result of a call into the runtime, during which other threads may run. */
#define WITHOUT_GIL(status, call)                    \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        (status) = (call);                           \
        PyEval_RestoreThread(thread);                \
    } while (0)

static inline PyObject *hold(PyObject *object) {
    Py_XINCREF(object);
    return object;
}

#if PY_VERSION_HEX < 0x030D0000 /* These versions always have the GIL. */
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* Holds what a field of `owner` refers to, if anything, while another thread may be replacing it. */
static inline PyObject *hold_field(void *owner, PyObject *const *field) {
    (void)owner;
    PyObject *value;
    Py_BEGIN_CRITICAL_SECTION(owner);
    value = hold(*field);
    Py_END_CRITICAL_SECTION();
    return value;
}

/* NULL, with no exception, if the dict has no such key. */
static inline PyObject *find_item(PyObject *dict, PyObject *key) {
#ifdef Py_GIL_DISABLED
    PyObject *value;
    PyDict_GetItemRef(dict, key, &value);
    return value;
#else
    return hold(PyDict_GetItemWithError(dict, key));
#endif
}

/* As PySequence_Fast, but safe from other threads' changes. */
static inline PyObject *stable_sequence(PyObject *sequence, const char *complaint) {
    PyObject *items = PySequence_Fast(sequence, complaint);
#ifdef Py_GIL_DISABLED
    if (items)
        Py_SETREF(items, PySequence_Tuple(items));
#endif
    return items;
}

/* For a call whose result does not matter. */
static inline bool succeeded(PyObject *outcome) {
    Py_XDECREF(outcome);
    return outcome != NULL;
}

static inline bool is_same_name(PyObject *a, PyObject *b) {
    return a == b ||
           (PyUnicode_Check(a) && PyUnicode_Check(b) &&
            !(PyUnicode_CHECK_INTERNED(a) && PyUnicode_CHECK_INTERNED(b)) && !PyUnicode_Compare(a, b));
}

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

extern PyMethodDef device_functions[], operator_functions[], timing_functions[], tuning_functions[];
/* A converter for PyArg_ParseTuple, from a device's index to its Device. */
int parse_device(PyObject *index, void *device);

/* Calls and the stages that they pass through (call.c, stages.c, function.c). */

enum { MAX_KEYWORDS = 512 };

typedef struct {
    PyObject *const *positional;
    Py_ssize_t positional_count;
    PyObject *grid, *warmup;
    PyObject *untraced; /* While torch is tracing: the tuple that `positional` points into. */
    /* Set by a tuner that could still take back its config. A function whose code has changed then launches
     * nothing and gives Py_NotImplemented, since the config was chosen for the old code. */
    bool may_retune;
    int keyword_count;
    struct {
        PyObject *name, *value; /* Both owned. Names are interned, so they compare by address. */
    } keywords[MAX_KEYWORDS];
} Call;

typedef PyObject *StageRunner(PyObject *stage, Call *call);
StageRunner run_jit, run_tuner, run_heuristics;
/* Goes by the stage's `run`, but stays in C unless that has been overridden. */
StageRunner run_next_stage;
/* Without a `grid`, the keywords give both that and `warmup`, as those of `run` do. */
PyObject *start_call(StageRunner *run, PyObject *stage, PyObject *grid, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords);

/* Defines `<stage>_run`, the table of methods of a stage. */
#define DEFINE_RUN_METHOD(stage)                                                                  \
    static PyObject *stage##_method(PyObject *self, PyObject *const *arguments, Py_ssize_t count, \
                                    PyObject *keywords) {                                         \
        return start_call(run_##stage, self, NULL, arguments, count, keywords);                   \
    }                                                                                             \
    PyMethodDef stage##_run[] = {                                                                 \
        {.ml_name = "run",                                                                        \
         .ml_meth = AS_METHOD(stage##_method),                                                    \
         .ml_flags = METH_FASTCALL | METH_KEYWORDS,                                               \
         .ml_doc = "run($self, *args, grid=None, warmup=False, **kwargs)\n--\n\n"                 \
                   "Launches the kernel, or with `warmup` only compiles it, and returns it."},    \
        {0}}

/* Borrowed; NULL, with no exception, if there is none. */
PyObject *find_keyword(const Call *call, PyObject *name);
bool set_keyword(Call *call, PyObject *name, PyObject *value);
/* All but the first `kept`. */
void drop_keywords(Call *call, int kept);
PyObject *positional_tuple(const Call *call);
/* The keywords, `grid` and `warmup` among them, and the positional arguments too if they are given names. */
PyObject *call_as_dict(const Call *call, PyObject *parameter_names);

extern PyMethodDef jit_run[], tuner_run[], heuristics_run[];
extern PyTypeObject launcher_type, runner_type, function_type, tuner_type, heuristics_type, model_type;

/* Arrays (arrays.c, torch.c). */

enum { ANY_DEVICE = -2 };

typedef struct {
    Argument argument;
    Dtype dtype;
    int device; /* An index, CPU_INDEX or ANY_DEVICE. */
    bool is_read_only, has_stream;
    Stream stream; /* Where its producer queued the work that fills it. */
} Array;

typedef enum { ARRAY_FAILED, ARRAY_FOUND, NOT_AN_ARRAY } ArraySearch;

/* The memory stays valid while `object` and *held live. *held is NULL or a list, made when first needed.
 * `stream` is the one that the launch asks for, or NULL. */
ArraySearch read_array(PyObject *object, PyObject *stream, Array *array, PyObject **held);
/* A Tensor or a Parameter. Any other subclass may have its own answers. */
bool is_plain_tensor(PyObject *object);
/* NOT_AN_ARRAY also for a tensor that is out of the ordinary. */
ArraySearch read_torch_tensor(PyObject *object, Array *array);
/* In torch's own memory. */
typedef struct {
    int64_t rank, *shape, *strides;
} TensorAxes;
/* The quick way alone. It finds only a plain tensor whose elements are in its storage just as they are. */
ArraySearch peek_at_tensor(PyObject *object, Array *array, TensorAxes *axes);
/* Call it before reading a launch's arrays. Returns 1 if torch.jit.trace is running, 0 if not, or -1. */
int look_for_torch(void);
/* torch's current stream if torch uses CUDA, else the default stream. */
bool find_current_stream(const Device *device, Stream *stream);

static inline bool is_plain_number(PyObject *object) {
    return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object);
}

/* Arguments (arguments.c). */

typedef struct {
    PyObject *name, *fallback; /* Borrowed. `fallback` is the default, or NULL. */
    bool is_constexpr, is_annotated;
    Type annotation;
    unsigned facts;
} Declaration;

/* Where a run-time argument came from. */
typedef struct {
    PyObject *object; /* The array, borrowed; NULL for a number. */
    const Declaration *parameter;
    int device;
    bool is_read_only, has_stream;
    Stream stream;
} Origin;

typedef struct {
    Key key;
    PyObject *assumed; /* The key of the kernel that must run, as bytes, borrowed; or NULL. */
    PyObject *objects; /* A dict that keeps one of each set of alike objects, which the key names. */
    PyObject *held;
    PyObject *stream; /* The one that the launch asks for, borrowed; or NULL. */
    unsigned allowed_facts;
    bool is_wide; /* Some array's storage has 2^31 elements or more. */
    int count;
    Argument values[MAX_ARGUMENTS];
    Origin origins[MAX_ARGUMENTS];
} Arguments;

/* Without `arguments`, each object stands for itself, and the caller keeps it alive. */
bool add_constant(Key *key, Arguments *arguments, PyObject *value);
bool add_parameter_value(Arguments *arguments, const Declaration *parameter, PyObject *value);
/* Reads a name such as "fp16" or "*i32". Returns false, with no exception, if kernels have no such type. */
bool parse_type_name(PyObject *name, Type *type);
/* If no array has a device, *device stays as it is, or if NULL becomes the default one. */
bool choose_device(const Arguments *arguments, PyObject *function, Device **device);

/* Streams (streams.c). */

enum { LEGACY_STREAM = 1 }; /* Another handle for the default stream, which is NULL here. */

typedef struct {
    Device *device;
    Stream chosen;
    int other_count;
    Stream others[MAX_ARGUMENTS]; /* Where the owners of the launch's arrays queue their own work. */
} Streams;

bool choose_streams(const Arguments *arguments, Device *device, Streams *streams);
/* One goes before the work on the chosen stream, and the other after it. */
eft_status follow_other_streams(const Streams *streams);
eft_status lead_other_streams(const Streams *streams);

/* One for each argument, for the caller to give to PyMem_Free (geometries.c). */
Geometry *read_geometries(const Arguments *arguments);

/* Compiled kernels (host.c, compiled.c). */

typedef struct {
    PyObject ob_base;
    Kernel *kernel;
    PyObject *key;     /* Bytes. */
    PyObject *watches; /* A tuple, as eft/runtime/watches.py describes. It may be replaced. */
} CompiledKernel;
extern PyTypeObject compiled_kernel_type;

/* Returns 1 if nothing that was compiled into the kernel has changed, 0 if something may have, or -1. */
int watches_hold(CompiledKernel *compiled);

/* Runs the front end on the `count` arguments that `key` begins with. `dependencies` answers its questions.
 */
bool lower_function(PyObject *function, PyObject *dependencies, const Key *key, int count, Device *device,
                    Options options, Kernel **kernel);

#endif
