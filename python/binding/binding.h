/* The extension eft._core: what joins Python's objects to the runtime.
 *
 * A launch passes down a chain of stages, each a decorator: heuristics and tuners add keywords to the call,
 * and the function at the end turns it into a key and a list of arguments. All that a warm launch needs is
 * here. What happens once, or seldom, is left to eft/runtime/glue.py.
 *
 * A function here that returns false or NULL has set a Python exception. The GIL guards all shared state. */
#ifndef EFT_BINDING_H
#define EFT_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "runtime/kernel.h"
#include "runtime/specialization.h"

/* The module (module.c). */

/* clang-format off */
#define EFT_NAMES(X)                                                                                 \
    X(_first_device) X(arg_names) X(base) X(best_config) X(block_shape) X(cache) X(configs) X(data_ptr)     \
    X(describe_argument) X(dtype) X(fn) X(get_device) X(grid) X(is_cpu) X(is_cuda) X(keys) X(kwargs)        \
    X(maxnreg) X(name) X(nbytes) X(num_cpu_threads) X(num_ctas) X(num_stages) X(num_warps) X(padding)       \
    X(pre_hook) X(run) X(shape) X(stream) X(stride) X(strides) X(torch) X(untyped_storage) X(value)         \
    X(values) X(warmup) X(debug) X(_cdata) X(enable_fp_fusion) X(launch_cooperative_grid) X(is_neg)
/* clang-format on */
#define AS_NAME(name) PyObject *name; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    EFT_NAMES(AS_NAME)
} Names;
extern Names names; /* Interned. */

typedef struct {
    PyObject *module, *ignored_options;
    PyTypeObject *constexpr_type, *dtype_type, *descriptor_type, *rehearsal_type;
} Glue;
extern Glue glue;
#define CALL_GLUE(...) PyObject_CallMethod(glue.module, __VA_ARGS__)

/* Raises what suits a failure of the runtime. */
bool check(eft_status status);

/* Runs Python's signal handlers during a launch on the CPU. True if one has raised. */
bool is_interrupted(void);

/* Sets `status` to the result of a call into the runtime, during which other threads may run. */
#define WITHOUT_GIL(status, call)                   \
    do {                                            \
        PyThreadState *saved = PyEval_SaveThread(); \
        (status) = (call);                          \
        PyEval_RestoreThread(saved);                \
    } while (0)

static inline PyObject *hold(PyObject *object) {
    Py_XINCREF(object);
    return object;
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

extern PyMethodDef device_functions[], operator_functions[], timing_functions[];
/* A converter for PyArg_ParseTuple, from a device's index to its Device. */
int parse_device(PyObject *index, void *device);

/* Calls and the stages that they pass through (call.c, stages.c, function.c). */

enum { MAX_KEYWORDS = 512 };

typedef struct {
    PyObject *const *positional;
    Py_ssize_t positional_count;
    PyObject *grid, *warmup;
    PyObject *untraced; /* While torch is tracing: the tuple that `positional` points into. */
    int keyword_count;
    struct {
        PyObject *name, *value; /* Both owned. Names are interned, so they compare by address. */
    } keywords[MAX_KEYWORDS];
} Call;

typedef PyObject *StageRunner(PyObject *stage, Call *call);
StageRunner run_jit, run_tuner, run_heuristics;
/* Goes by the stage's `run`, but stays in C unless that has been overridden. */
StageRunner run_next_stage;

/* Borrowed; NULL, with no exception, if there is none. */
PyObject *find_keyword(const Call *call, PyObject *name);
bool set_keyword(Call *call, PyObject *name, PyObject *value);
PyObject *positional_tuple(const Call *call);
/* The keywords, `grid` and `warmup` among them, and the positional arguments too if they are given names. */
PyObject *call_as_dict(const Call *call, PyObject *parameter_names);

extern PyMethodDef jit_run[], tuner_run[], heuristics_run[];
extern PyTypeObject launcher_type, function_type, tuner_type, heuristics_type;

/* Arrays (arrays.c, torch.c). */

enum { ANY_DEVICE = -2 };

typedef struct {
    CpuArgument argument;
    Dtype dtype;
    int device; /* An index, CPU_INDEX or ANY_DEVICE. */
    bool is_read_only, has_stream;
    CudaStream stream; /* Where its producer queued the work that fills it. */
} Array;

typedef enum { ARRAY_FAILED, ARRAY_FOUND, NOT_AN_ARRAY } ArraySearch;

/* The memory stays valid while `object` and *held live. *held is NULL or a list, made when first needed.
 * `stream` is the one that the launch asks for, or NULL. */
ArraySearch read_array(PyObject *object, PyObject *stream, Array *array, PyObject **held);
/* A Tensor or a Parameter. Any other subclass may have its own answers. */
bool is_plain_tensor(PyObject *object);
/* NOT_AN_ARRAY also for a tensor that is out of the ordinary. */
ArraySearch read_torch_tensor(PyObject *object, Array *array);
/* From any library's dtype, or the NULL of a call that failed. */
bool read_dtype(PyObject *foreign, Dtype *dtype);
/* Call it before reading a launch's arrays. Returns 1 if torch.jit.trace is running, 0 if not, or -1. */
int look_for_torch(void);
/* torch's current stream if torch uses CUDA, else the default stream. */
bool find_current_stream(const Device *device, CudaStream *stream);
/* What `function` of the glue makes of `key`, asked once and kept in the dict *memo. Borrowed. */
PyObject *memoized(PyObject **memo, const char *function, PyObject *key);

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
    CudaStream stream;
} Origin;

typedef struct {
    Key key;
    PyObject *objects; /* A dict that keeps one of each set of equal objects, which the key names. */
    PyObject *held;
    PyObject *stream; /* The one that the launch asks for, borrowed; or NULL. */
    unsigned allowed_facts;
    bool is_wide; /* Some array's storage has 2^31 elements or more. */
    int count;
    CpuArgument values[MAX_ARGUMENTS];
    Origin origins[MAX_ARGUMENTS];
} Arguments;

bool add_constant(Key *key, PyObject *objects, PyObject *value);
bool add_parameter_value(Arguments *arguments, const Declaration *parameter, PyObject *value);
/* Reads a name such as "fp16" or "*i32". Returns false, with no exception, if kernels have no such type. */
bool parse_type_name(PyObject *name, Type *type);
bool choose_device(const Arguments *arguments, PyObject *function, Device **device);

/* Streams (streams.c). */

enum { LEGACY_STREAM = 1 }; /* Another handle for the default stream, which is NULL here. */

typedef struct {
    Device *device;
    CudaStream chosen;
    int other_count;
    CudaStream others[MAX_ARGUMENTS]; /* Where the owners of the launch's arrays queue their own work. */
} Streams;

bool choose_streams(const Arguments *arguments, Device *device, Streams *streams);
/* One goes before the work on the chosen stream, and the other after it. */
eft_status follow_other_streams(const Streams *streams);
eft_status lead_other_streams(const Streams *streams);

/* Launches a kernel that has a monitor, and passes on what it printed or warned of (monitored.c). */
bool launch_and_report(Kernel *kernel, CudaStream stream, const CpuLaunch *launch, const Origin *origins);

/* Compiled kernels (host.c, compiled.c). */

typedef struct {
    PyObject ob_base;
    Kernel *kernel;
} CompiledKernel;
extern PyTypeObject compiled_kernel_type;

/* Runs the front end on the `count` arguments that `key` begins with. */
bool lower_function(PyObject *function, PyObject *objects, const Key *key, int count, Device *device,
                    Options options, Kernel **kernel);

#endif
