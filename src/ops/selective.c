/* Mamba1's scan. kernels/selective.py describes the workspaces. */
#include "ops/recurrence.h"

/* A GPU's program has four elements of the state to a thread, and a multiprocessor is busy with a few. */
enum { GPU_ELEMENTS = 512, CPU_ELEMENTS = 128, MAX_BLOCK = 32, PROGRAMS_EACH = 4 };
enum { LONG_CHUNK = 16, SHORT_CHUNK = 8, SHORTEST_SEGMENT = 128, MAX_SEGMENTS = 64 };

typedef struct {
    eft_tensor u, delta, A, B, C, D, z, delta_bias, initial_states;
    bool is_soft;
} Inputs;

/* A program takes a block of the channels in a band, which share their B and their C. */
typedef struct {
    Plan *plan;
    Inputs in;
    int64_t batch, length, band, blocks;
    int64_t chunks, chunks_each, segments;
    int channels, columns, steps; /* Of a tile. */
} Selective;

/* Cutting time costs a further walk, so it is only for a GPU that would otherwise be mostly idle. */
static void cut_time(Selective *scan, bool is_backward) {
    int64_t programs = scan->batch * scan->blocks;
    int64_t processors = count_processors(scan->plan);
    int64_t wanted = 1;
    int64_t enough = is_backward ? processors : processors / 2;
    if (scan->plan->generation != GENERATION_CPU && programs && programs < enough)
        wanted = least(PROGRAMS_EACH * processors / programs, MAX_SEGMENTS);
    scan->chunks = divide_up(scan->length, scan->steps);
    scan->chunks_each = greatest(divide_up(scan->chunks, wanted), SHORTEST_SEGMENT / scan->steps);
    scan->segments = greatest(divide_up(scan->chunks, scan->chunks_each), 1);
}

static eft_status open_selective(Plan *plan, const Inputs *in, bool is_backward, Selective *scan) {
    int64_t channels = in->A.shape[0];
    TRY(check_state_size("A", in->A.shape[1]));
    TRY(check_groups("B", in->B.shape[1], channels, "channels"));
    TRY(check_groups("C", in->C.shape[1], channels, "channels"));
    bool is_cpu = plan->generation == GENERATION_CPU;
    int64_t band = (int64_t)gcd(channels / in->B.shape[1], channels / in->C.shape[1]);
    int columns = block_for(in->A.shape[1], 1, MAX_STATE_SIZE);
    int block = block_for(band, 1, smaller((is_cpu ? CPU_ELEMENTS : GPU_ELEMENTS) / columns, MAX_BLOCK));
    *scan = (Selective){.plan = plan,
                        .in = *in,
                        .batch = in->u.shape[0],
                        .length = in->u.shape[2],
                        .band = band,
                        .blocks = band ? channels / band * divide_up(band, block) : 0,
                        .channels = block,
                        .columns = columns,
                        .steps = is_backward && !is_cpu ? SHORT_CHUNK : LONG_CHUNK};
    cut_time(scan, is_backward);
    return EFT_OK;
}

/* clang-format off */
#define SELECTIVE(scan) RECORD(12),                                        \
    MEMBER(length,      SIZE((scan)->length)),                             \
    MEMBER(chunks,      NUMBER((scan)->chunks)),                           \
    MEMBER(chunks_each, NUMBER((scan)->chunks_each)),                      \
    MEMBER(segments,    NUMBER((scan)->segments)),                         \
    MEMBER(band,        NUMBER((scan)->band)),                             \
    MEMBER(B_blocks,    NUMBER((scan)->blocks / (scan)->in.B.shape[1])),   \
    MEMBER(C_blocks,    NUMBER((scan)->blocks / (scan)->in.C.shape[1])),   \
    MEMBER(N,           CONSTANT((scan)->in.A.shape[1])),                  \
    MEMBER(SOFTPLUS,    FLAG((scan)->in.is_soft)),                         \
    MEMBER(BLOCK,       CONSTANT((scan)->channels)),                       \
    MEMBER(COLUMNS,     CONSTANT((scan)->columns)),                        \
    MEMBER(STEPS,       CONSTANT((scan)->steps))
/* clang-format on */

/* What both walks begin with. */
#define WALK(scan)                                                                              \
    SELECTIVE(scan), TENSOR((scan)->in.u), TENSOR((scan)->in.delta), TENSOR((scan)->in.A),      \
        TENSOR((scan)->in.B), TENSOR((scan)->in.C), TENSOR((scan)->in.D), TENSOR((scan)->in.z), \
        TENSOR((scan)->in.delta_bias)

static Invocation cover(const Selective *scan, const char *kernel, int64_t segments) {
    int warps = block_for(scan->channels * scan->columns / 128, 4, 16);
    return (Invocation){.kernel = kernel, .grid = {scan->blocks, scan->batch, segments}, .warps = warps};
}

/* Room for so many states of each program. */
static eft_tensor add_states(const Selective *scan, int64_t count) {
    return SCRATCH(scan->plan, EFT_FLOAT32, scan->batch, scan->blocks, count,
                   (int64_t)scan->channels * scan->columns);
}

/* Of the state, or given `dy` of its gradient. */
static eft_tensor summarize(const Selective *scan, const eft_tensor *dy) {
    const Inputs *in = &scan->in;
    eft_tensor summaries = add_states(scan, scan->segments > 1 ? 2 * scan->segments : 0);
    eft_tensor keys = dy ? in->C : in->B;
    eft_tensor values = dy ? *dy : in->u;
    Passed gate = dy ? TENSOR(in->z) : ABSENT;
    Invocation launch = cover(scan, "selective.selective_summarize", scan->segments - 1);
    LAUNCH(scan->plan, launch, SELECTIVE(scan), TENSOR(in->delta), TENSOR(in->A), TENSOR(in->delta_bias),
           TENSOR(keys), TENSOR(values), gate, ADDRESS(summaries), FLAG(dy));
    return summaries;
}

static void walk_forward(const Selective *scan, eft_tensor y, eft_tensor last_state, eft_tensor starts) {
    eft_tensor summaries = summarize(scan, NULL);
    Invocation launch = cover(scan, "selective.selective_forward", scan->segments);
    LAUNCH(scan->plan, launch, WALK(scan), ADDRESS(summaries), TENSOR(scan->in.initial_states), TENSOR(y),
           TENSOR(last_state), ADDRESS(starts));
}

#define INPUT_FIELDS                                                                                     \
    TENSOR_FIELD(u, "batch channels length", 0), TWIN_FIELD(delta, u, 0),                                \
        TENSOR_FIELD(A, "channels state_size", 0), TENSOR_FIELD(B, "batch groups state_size length", 0), \
        TENSOR_FIELD(C, "batch C_groups state_size length", 0), TENSOR_FIELD(D, "channels", OPTIONAL),   \
        TWIN_FIELD(z, u, OPTIONAL), TENSOR_FIELD(delta_bias, "channels", OPTIONAL),                      \
        FIELD(delta_softplus, FIELD_FLAG)
#define STATE_AXES "batch channels state_size"
#define INPUTS(a, initial)                                                                    \
    (Inputs) {                                                                                \
        (a)->u, (a)->delta, (a)->A, (a)->B, (a)->C, (a)->D, (a)->z, (a)->delta_bias, initial, \
            (a)->delta_softplus != 0                                                          \
    }

/* A scan's arguments are the start of those of one that resumes. */
#define Arguments eft_selective_scan_arguments
#define FORWARD_FIELDS \
    INPUT_FIELDS, TWIN_FIELD(y, u, WRITTEN), TENSOR_FIELD(last_state, STATE_AXES, OPTIONAL | WRITTEN)
static const Field forward_fields[] = {FORWARD_FIELDS, {0}};
static const Field resume_fields[] = {
    FORWARD_FIELDS,
    LATER_TENSOR(selective_resume, initial_states, STATE_AXES, OPTIONAL),
    {0},
};

static eft_status plan_resume(Plan *plan, const void *arguments) {
    const eft_selective_resume_arguments *whole = arguments;
    const Arguments *a = &whole->scan;
    Selective scan;
    TRY(open_selective(plan, &INPUTS(a, whole->initial_states), false, &scan));
    walk_forward(&scan, a->y, a->last_state, (eft_tensor){0});
    return EFT_OK;
}
DEFINE_OPERATOR(selective_resume, resume_fields, plan_resume);

static eft_status plan_forward(Plan *plan, const void *arguments) {
    return plan_resume(plan, &(eft_selective_resume_arguments){.scan = *(const Arguments *)arguments});
}
DEFINE_OPERATOR(selective_scan, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_selective_scan_backward_arguments
/* clang-format off */
#define BACKWARD_FIELDS                               \
    INPUT_FIELDS,                                     \
    TWIN_FIELD(dy, u, 0),                             \
    TENSOR_FIELD(dlast_state, STATE_AXES, OPTIONAL),  \
    TWIN_FIELD(du, u, WRITTEN),                       \
    TWIN_FIELD(ddelta, u, WRITTEN),                   \
    TWIN_FIELD(dz, z, WRITTEN),                       \
    TWIN_FIELD(dA, A, WRITTEN),                       \
    TWIN_FIELD(dB, B, WRITTEN),                       \
    TWIN_FIELD(dC, C, WRITTEN),                       \
    TWIN_FIELD(dD, D, WRITTEN),                       \
    TWIN_FIELD(ddelta_bias, delta_bias, WRITTEN)
/* clang-format on */
static const Field backward_fields[] = {BACKWARD_FIELDS, {0}};
static const Field resume_backward_fields[] = {
    BACKWARD_FIELDS,
    LATER_TENSOR(selective_resume_backward, initial_states, STATE_AXES, OPTIONAL),
    LATER_TENSOR(selective_resume_backward, dinitial_states, STATE_AXES, OPTIONAL | WRITTEN),
    {0},
};

/* Room for each block's part of the gradient of B or of C. */
static eft_tensor add_parts(const Selective *scan, const eft_tensor *whole) {
    const int64_t *shape = whole->shape;
    return SCRATCH(scan->plan, EFT_FLOAT32, scan->blocks / shape[1], shape[0], shape[1], shape[2], shape[3]);
}

static eft_status plan_resume_backward(Plan *plan, const void *arguments) {
    const eft_selective_resume_backward_arguments *whole = arguments;
    const Arguments *a = &whole->scan;
    Selective scan;
    TRY(open_selective(plan, &INPUTS(a, whole->initial_states), true, &scan));
    eft_tensor starts = add_states(&scan, scan.chunks);
    walk_forward(&scan, (eft_tensor){0}, (eft_tensor){0}, starts);

    int64_t parts = scan.batch * scan.segments;
    int64_t channels = a->A.shape[0];
    eft_tensor dAs = SCRATCH(plan, EFT_FLOAT32, parts, channels, a->A.shape[1]);
    eft_tensor dBs = add_parts(&scan, &a->B);
    eft_tensor dCs = add_parts(&scan, &a->C);
    eft_tensor dDs = SCRATCH(plan, EFT_FLOAT32, parts, channels);
    eft_tensor dbiases = SCRATCH(plan, EFT_FLOAT32, parts, channels);
    eft_tensor summaries = summarize(&scan, &a->dy);
    Invocation launch = cover(&scan, "selective.selective_backward", scan.segments);
    LAUNCH(plan, launch, WALK(&scan), ADDRESS(summaries), ADDRESS(starts), TENSOR(a->dy),
           TENSOR(a->dlast_state), TENSOR(a->du), TENSOR(a->ddelta), TENSOR(a->dz),
           TENSOR(whole->dinitial_states), TENSOR(dAs), TENSOR(dBs), TENSOR(dCs), TENSOR(dDs),
           TENSOR(dbiases));
    add_sum(plan, dAs, a->dA);
    add_sum(plan, dBs, a->dB);
    add_sum(plan, dCs, a->dC);
    add_sum(plan, dDs, a->dD);
    add_sum(plan, dbiases, a->ddelta_bias);
    return EFT_OK;
}
DEFINE_OPERATOR(selective_resume_backward, resume_backward_fields, plan_resume_backward);

static eft_status plan_backward(Plan *plan, const void *arguments) {
    return plan_resume_backward(
        plan, &(eft_selective_resume_backward_arguments){.scan = *(const Arguments *)arguments});
}
DEFINE_OPERATOR(selective_scan_backward, backward_fields, plan_backward);
