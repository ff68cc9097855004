/* Built-in operators. An operator is a table that describes its arguments, and a planner that turns checked
 * arguments into a list of launches. The C API and the Python binding share both.
 *
 * To add one, with norm.c as the example:
 *  1. Declare its struct of arguments and its function in eft.h, and name it in EFT_OPERATORS below.
 *  2. Write its kernels in kernels/FILE.py. They may import functions from that folder's other files.
 *  3. In a C file, define `Arguments` as the struct, list its fields and write the planner.
 *  4. Wrap it for torch as python/eft/ops/_glue.py describes.
 *
 * A planner runs at every call and touches no tensor's memory. It takes about a microsecond a launch. All
 * kernels that its launches lack are then built at once, on the thread pool. */
#ifndef EFT_OPS_OPERATOR_H
#define EFT_OPS_OPERATOR_H

#include "base/bits.h"
#include "launch/launch.h"

/* clang-format off */
#define EFT_OPERATORS(X)           \
    X(add_norm)                    \
    X(add_norm_backward)           \
    X(attention)                   \
    X(attention_backward)          \
    X(chunk_scan)                  \
    X(chunk_scan_backward)         \
    X(chunk_scan_saving)           \
    X(chunk_scan_saving_backward)  \
    X(conv1d)                      \
    X(conv1d_backward)             \
    X(conv1d_draft)                \
    X(conv1d_update)               \
    X(gated_norm)                  \
    X(gated_norm_backward)         \
    X(gated_norm_replay)           \
    X(matmul)                      \
    X(mixer_step)                  \
    X(scan_states)                 \
    X(selective_resume)            \
    X(selective_resume_backward)   \
    X(selective_scan)              \
    X(selective_scan_backward)     \
    X(softmax)                     \
    X(softmax_backward)            \
    X(state_draft)                 \
    X(state_update)
/* clang-format on */

/* Describing arguments. */

typedef enum {
    FIELD_TENSOR,
    FIELD_INTEGER /* int64_t */,
    FIELD_REAL /* double */,
    FIELD_FLAG /* int */
} FieldKind;

/* A tensor is by default required, only read, and of a float dtype. */
enum {
    OPTIONAL = 1,
    WRITTEN = 2,
    INDICES = 4,  /* int32 or int64 */
    IN_PLACE = 8, /* May be written over an input of the same shape and strides. */
    MAY_BE_INT8 = 16,
};
enum { MAX_FIELDS = 48 };

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that the tables give. */
typedef struct {
    const char *name;
    size_t offset;
    FieldKind kind;
    /* A word for each axis, as in "batch length heads". The first tensor to use a word fixes its extent,
     * which is below 2^31. Shapes of different ranks may be offered, as in "heads|heads head_size". */
    const char *axes;
    unsigned traits;
    const char *twin; /* An earlier tensor. This one is present just when that is, and has its shape. */
} Field;

#define FIELD(member, ...) \
    { .name = #member, .offset = offsetof(Arguments, member), .kind = __VA_ARGS__ }
/* A member of a struct among the arguments, under its own name. */
#define INNER_FIELD(part, member, ...)                                                   \
    {                                                                                    \
        .name = #member, .offset = offsetof(Arguments, part.member), .kind = __VA_ARGS__ \
    } // NOLINT(bugprone-macro-parentheses)
#define INNER_TENSOR(part, member, names, flags) \
    INNER_FIELD(part, member, FIELD_TENSOR, .axes = (names), .traits = (flags))
#define TENSOR_FIELD(member, names, flags) FIELD(member, FIELD_TENSOR, .axes = (names), .traits = (flags))
#define TWIN_FIELD(member, other, flags) FIELD(member, FIELD_TENSOR, .traits = (flags), .twin = #other)

/* For an operator whose struct begins with another's, a tensor that comes after that. */
#define LATER_TENSOR(operator, member, names, flags)                                                   \
    {                                                                                                  \
        .name = #member, .offset = offsetof(eft_##operator##_arguments, member), .kind = FIELD_TENSOR, \
        .axes = (names), .traits = (flags)                                                             \
    }
#define ACCEPTED_FIELD(draft) LATER_TENSOR(draft, accepted, "batch", OPTIONAL | INDICES)

typedef struct Plan Plan;

typedef struct {
    const char *name;
    const Field *fields; /* Ends with a zeroed one. */
    size_t size;         /* Of the struct of arguments. */
    eft_status (*plan)(Plan *plan, const void *arguments);
} OperatorSpec;

#define DEFINE_OPERATOR(name, fields, planner) \
    const OperatorSpec name##_operator = {#name, fields, sizeof(eft_##name##_arguments), planner}

#define AS_OPERATOR_DECLARATION(name) extern const OperatorSpec name##_operator;
EFT_OPERATORS(AS_OPERATOR_DECLARATION)

eft_status check_fields(const Field *fields, const void *arguments);

/* How checked tensors share memory with those that are written (overlap.c). */
typedef struct {
    bool is_in_place;
    const Field *output, *other; /* Two that share it in a way that no operator allows; usually NULL. */
} Overlap;

Overlap find_overlap(const OperatorSpec *op, const void *arguments);
eft_status refuse_overlap(Overlap overlap);

/* Tensors (tensor.c). */

static inline bool is_present(const eft_tensor *tensor) {
    return tensor->dtype != EFT_ABSENT;
}
Dtype dtype_of(const eft_tensor *tensor);
int64_t count_elements(const eft_tensor *tensor);
/* The elements from a tensor's first address to its last, and how many of them negative strides put before
 * `data`. */
int64_t measure_span(const eft_tensor *tensor, int64_t *before);
/* Where an axis has one element its stride is arbitrary, and should not select a variant. */
int64_t stride_of(const eft_tensor *tensor, int axis);
enum { VECTOR_BYTES = 16 };
/* Whether some stride is 1, and the address and all other strides are multiples of `bytes`. */
bool is_aligned(const eft_tensor *tensor, int bytes);
/* Views. Each leaves an absent tensor absent. A new axis repeats the tensor, with stride 0. */
eft_tensor insert_axis(eft_tensor tensor, int axis, int64_t extent);
eft_tensor swap_axes(eft_tensor tensor, int a, int b);
eft_tensor slice_axis(eft_tensor tensor, int axis, int64_t start, int64_t extent);
/* Into so many equal parts, and a position in each. */
eft_tensor split_axis(eft_tensor tensor, int axis, int64_t parts);
/* One position, without the axis. */
eft_tensor index_axis(eft_tensor tensor, int axis, int64_t index);

/* Planning (plan.c). */

struct Plan {
    Device *device;
    Stream stream;
    Target target;
    Generation generation; /* Of that target. */
    Overlap overlap;
    size_t workspace_bytes;
    size_t scratch_end; /* Of the scratch so far. A planner may set it back, to use the rest again. */
    eft_status status;  /* Of the first launch that could not be added. Later ones are ignored. */
    int step_count, value_count, step_room, value_room;
    struct Step {
        Kernel *kernel;
        uint32_t grid[3];
        int first_value;
    } * steps;
    Argument *values;
    bool (*is_interrupted)(void); /* As in Launch. */
};

/* A dense, uninitialised tensor in the workspace, as in SCRATCH(plan, EFT_FLOAT32, rows, columns). Its
 * address means nothing until the plan runs, but views of it work. */
eft_tensor add_scratch(Plan *plan, eft_dtype dtype, int rank, const int64_t *shape);
#define SCRATCH(plan, dtype, ...) \
    add_scratch(plan, dtype, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* The dtype in which one launch leaves a value for another, on the way to a result in `dtype`. That the
 * result fits fp16 does not mean that the value does; bf16 has the range of fp32. */
static inline eft_dtype intermediate_dtype(eft_dtype dtype) {
    return dtype == EFT_FLOAT16 ? EFT_FLOAT32 : dtype;
}

typedef struct {
    const char *kernel; /* "FILE.function" */
    int64_t grid[3];    /* Give all three. An empty grid compiles and runs nothing. */
    int warps, stages;  /* 4 and 3 if left out. */
    int max_registers;
    bool takes_half_vectors; /* Tensors aligned to only 8 bytes are worth variants of their own. */
    bool may_start_early;    /* While the launch before it runs, up to its own gdc_wait. */
    bool stores_once;        /* See Options. */
} Invocation;

typedef struct {
    enum {
        PASS_TENSOR,
        PASS_ADDRESS,
        PASS_TUPLE,
        PASS_RECORD,
        PASS_NAME,
        PASS_CONDITION,
        PASS_NUMBER,
        PASS_SIZE,
        PASS_REAL,
        PASS_CONSTANT,
        PASS_FLAG,
        PASS_TEXT,
        PASS_DTYPE
    } kind;
    union {
        const eft_tensor *tensor;
        int64_t integer;
        double real;
        const char *text;
    };
} Passed;

/* What a kernel's parameter receives, and what about it selects a variant.
 *
 * TENSOR    None if absent, else a named tuple (data, strides) for common.at. Its dtype; which strides are 1;
 *           whether the address and all other strides are multiples of 16 bytes. If any tensor spans 2^31
 *           elements, the kernel's addresses are computed in 64 bits.
 * ABSENT    None.
 * ADDRESS   None if absent, else a bare pointer to aligned scratch, which the kernel must index in 64 bits.
 * TUPLE     Gathers this many of the arguments that follow. Tuples do not nest.
 * RECORD    The same for a named tuple, of this many MEMBERs.
 * ONLY_IF   Makes the RECORD that follows None, unless this is true.
 * NUMBER    An integer, such as a length or a batch size. Only its sign, and whether it fits int32.
 * SIZE      The same, and which power of two up to 16 divides it: for the mask of a contiguous axis.
 * REAL      An fp32. Nothing.
 * The rest are constexprs: an integer, a bool, a string and a Dtype. */
#define TENSOR(value) ((Passed){PASS_TENSOR, .tensor = &(value)})
#define ADDRESS(value) ((Passed){PASS_ADDRESS, .tensor = &(value)})
#define ABSENT TENSOR((eft_tensor){0})
#define TUPLE(count) ((Passed){PASS_TUPLE, .integer = (count)})
#define RECORD(count) ((Passed){PASS_RECORD, .integer = (count)})
#define MEMBER(name, passed) ((Passed){PASS_NAME, .text = #name}), passed
#define ONLY_IF(is_given) ((Passed){PASS_CONDITION, .integer = (is_given) != 0})
#define NUMBER(value) ((Passed){PASS_NUMBER, .integer = (value)})
#define SIZE(value) ((Passed){PASS_SIZE, .integer = (value)})
#define REAL(value) ((Passed){PASS_REAL, .real = (value)})
#define CONSTANT(value) ((Passed){PASS_CONSTANT, .integer = (value)})
#define FLAG(value) ((Passed){PASS_FLAG, .integer = (value) != 0})
#define TEXT(value) ((Passed){PASS_TEXT, .text = (value)})
#define DTYPE(value) ((Passed){PASS_DTYPE, .integer = (value)})

void add_launch(Plan *plan, const Invocation *launch, const Passed *passed, int count);
#define LAUNCH(plan, launch, ...) \
    add_launch(plan, &(launch), (Passed[]){__VA_ARGS__}, COUNT_OF(((Passed[]){__VA_ARGS__})))

/* The launches of another operator, whose arguments are known to be right. */
void add_operator(Plan *plan, const OperatorSpec *op, const void *arguments);
/* The linear map of each row of x. The weight is converted to the dtype of x as it is read (matmul.c). */
void add_linear(Plan *plan, const eft_linear *linear, eft_tensor x, eft_tensor y);

/* total = parts.sum(0), in a fixed order, for a `total` of rank 1 to 4. Does nothing if it is absent. */
void add_sum(Plan *plan, eft_tensor parts, eft_tensor total);
/* target = source, for tensors of rank 1 to 4 and any dtypes. */
void add_copy(Plan *plan, eft_tensor source, eft_tensor target);

/* How many programs the device runs side by side, counting one to a multiprocessor or thread. */
int count_processors(const Plan *plan);

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t greatest(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t divide_up(int64_t size, int64_t block) {
    return block ? (size + block - 1) / block : 0;
}
/* The least power of two that holds `size`, but within these two. */
static inline int block_for(int64_t size, int least, int most) {
    while (least < size && least < most)
        least *= 2;
    return least;
}

/* Running (run.c). */

/* On EFT_OK from either, the caller must close the plan. The first has no launches yet. */
eft_status open_plan(Device *device, Stream stream, Plan *plan);
eft_status make_plan(const OperatorSpec *op, const void *arguments, Device *device, Stream stream,
                     Plan *plan);
void close_plan(Plan *plan);
/* Whether run_plan will have to compile. */
bool needs_building(const Plan *plan);
eft_status build_plan(const Plan *plan);
/* A plan may be run again, but it keeps its first workspace. */
eft_status run_plan(Plan *plan, void *workspace);

/* Scratch tensors begin here, where no real memory does, until run_plan moves them. */
#define SCRATCH_BASE ((uint64_t)1 << 62)

#endif
