/* The chunked scans' arguments, tiles and passes. */
#include "ops/scan.h"

#include <math.h>

enum { MAX_LENGTH = 1 << 30, LARGE_SHARED_BYTES = 160 * 1024, HUGE_SHARED_BYTES = 220 * 1024 };

static bool is_packed(const eft_scan_inputs *in) {
    return is_present(&in->seq_idx) || is_present(&in->cu_seqlens);
}

static void choose_tiling(const Plan *plan, const eft_scan_inputs *in, bool has_runs, ScanTiling *tiling) {
    int chunk = 64;
    int width = 64;
    int columns = 128;
    *tiling = (ScanTiling){.dtype = EFT_FLOAT32, .precision = in->allow_tf32 ? "tf32" : "ieee"};
    if (plan->generation != GENERATION_CPU) {
        const Target *target = &plan->target;
        bool are_alike = in->x.dtype == in->B.dtype && in->x.dtype == in->C.dtype;
        bool is_narrow = are_alike && in->x.dtype != EFT_FLOAT32;
        bool has_tensor_cores =
            has_feature(target, in->x.dtype == EFT_FLOAT16 ? FEATURE_MMA_QUADS : FEATURE_MMA);
        if (is_narrow && has_tensor_cores) {
            tiling->dtype = in->x.dtype;
            tiling->precision = "ieee";
            tiling->is_roomy = target->shared_bytes >= LARGE_SHARED_BYTES;
            tiling->has_windows = has_feature(target, FEATURE_WGMMA) && !has_runs;
            columns = tiling->is_roomy ? 128 : 64;
        } else {
            chunk = target->shared_bytes < HUGE_SHARED_BYTES ? 32 : 64;
            columns = 64;
            width = target->shared_bytes < LARGE_SHARED_BYTES ? 32 : 64;
        }
    }
    tiling->chunk = chunk;
    tiling->width = block_for(in->x.shape[3], 16, width);
    tiling->columns = block_for(in->B.shape[3], 16, columns);
}

static eft_status check_inputs(const eft_scan_inputs *in) {
    long long batch = in->x.shape[0];
    long long heads = in->x.shape[2];
    long long groups = in->B.shape[2];
    if (!groups || heads % groups)
        return FAIL(EFT_ERROR_ARGUMENT, "B has %lld groups, which do not divide the %lld heads of x", groups,
                    heads);
    if (in->x.shape[1] > MAX_LENGTH)
        return FAIL(EFT_ERROR_ARGUMENT,
                    "x is longer than 2^30 tokens\nhint: scan it in parts, with initial_states");
    if (is_present(&in->cu_seqlens) && batch != 1)
        return FAIL(EFT_ERROR_ARGUMENT, "cu_seqlens needs a batch of 1, but x has %lld rows", batch);
    if (is_present(&in->cu_seqlens) && !in->cu_seqlens.shape[0])
        return FAIL(EFT_ERROR_ARGUMENT, "cu_seqlens is empty, but must at least hold its first 0");
    if (is_present(&in->reverse_initial_states) && !in->is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "reverse_initial_states needs is_bidirectional");
    if (in->has_dt_limit && !(in->dt_min <= in->dt_max))
        return FAIL(EFT_ERROR_ARGUMENT, "dt_limit must be (least, most), but is (%g, %g)", in->dt_min,
                    in->dt_max);
    return EFT_OK;
}

static eft_status open_scan(Plan *plan, const eft_scan_inputs *in, eft_tensor cuts, Scan *scan) {
    const int64_t *shape = in->x.shape;
    *scan = (Scan){.plan = plan,
                   .tiling = {0},
                   .in = *in,
                   .batch = shape[0],
                   .length = shape[1],
                   .heads = shape[2],
                   .head_size = shape[3],
                   .groups = in->B.shape[2],
                   .state_size = in->B.shape[3],
                   .cuts = cuts};
    TRY(check_inputs(in));
    bool has_runs = is_packed(in) || is_present(&cuts);
    choose_tiling(plan, in, has_runs, &scan->tiling);
    if (!in->has_dt_limit) {
        scan->in.dt_min = 0;
        scan->in.dt_max = INFINITY;
    }
    int chunk = scan->tiling.chunk;
    scan->chunks = divide_up(scan->length, chunk);
    scan->units_per_head = divide_up(scan->head_size, scan->tiling.width);
    scan->units = scan->heads * scan->units_per_head;
    scan->passes = count_column_blocks(scan) * (in->is_bidirectional ? 2 : 1);
    scan->steps = SCRATCH(plan, EFT_FLOAT32, scan->batch, scan->chunks, scan->heads,
                          scan->tiling.dtype == EFT_FLOAT32 ? 4 : 3, chunk);
    scan->scores = SCRATCH(plan, intermediate_dtype(scan->tiling.dtype), scan->batch, scan->chunks,
                           scan->groups, chunk, chunk);
    if (has_runs)
        scan->opens = SCRATCH(plan, EFT_INT32, scan->batch, scan->chunks, chunk);
    return EFT_OK;
}

/* Initial states that are not one for each row must be one for each sequence. */
static eft_status take_sequence_states(Scan *scan) {
    eft_scan_inputs *in = &scan->in;
    long long count = in->initial_states.shape[0];
    if (!is_present(&in->initial_states) || count == scan->batch)
        return EFT_OK;
    if (!is_present(&in->cu_seqlens) || count != in->cu_seqlens.shape[0] - 1 || in->is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT,
                    "initial_states has %lld states, but must have one for each row of the batch, which is "
                    "%lld, or in Mamba2's scan for each sequence of cu_seqlens",
                    count, (long long)scan->batch);
    scan->sequence_states = in->initial_states;
    scan->starts = add_states(scan, count, 1);
    in->initial_states = (eft_tensor){0};
    return EFT_OK;
}

static const eft_tensor absent;

/* clang-format off */
#define INPUT(member, ...) INNER_FIELD(inputs, member, __VA_ARGS__)
#define INPUT_TENSOR(member, names, flags) INNER_TENSOR(inputs, member, names, flags)
#define STATE_AXES "batch heads head_size state_size"
#define INPUT_FIELDS(initial_axes)                                          \
    INPUT_TENSOR(x, "batch length heads head_size", 0),                     \
    INPUT_TENSOR(dt, "batch length heads", 0),                              \
    INPUT_TENSOR(A, "heads", 0),                                            \
    INPUT_TENSOR(B, "batch length groups state_size", 0),                   \
    INPUT_TENSOR(C, "batch length groups state_size", 0),                   \
    INPUT_TENSOR(D, "heads|heads head_size", OPTIONAL),                     \
    INPUT_TENSOR(z, "batch length heads head_size", OPTIONAL),              \
    INPUT_TENSOR(dt_bias, "heads", OPTIONAL),                               \
    INPUT_TENSOR(initial_states, initial_axes, OPTIONAL),                   \
    INPUT_TENSOR(reverse_initial_states, STATE_AXES, OPTIONAL),             \
    INPUT_TENSOR(seq_idx, "batch length", OPTIONAL | INDICES),              \
    INPUT_TENSOR(cu_seqlens, "sequences+1", OPTIONAL | INDICES),            \
    INPUT(dt_softplus, FIELD_FLAG),                                         \
    INPUT(has_dt_limit, FIELD_FLAG),                                        \
    INPUT(dt_min, FIELD_REAL),                                              \
    INPUT(dt_max, FIELD_REAL),                                              \
    INPUT(is_bidirectional, FIELD_FLAG),                                    \
    INPUT(allow_tf32, FIELD_FLAG)
#define FORWARD_INPUT_FIELDS INPUT_FIELDS("states heads head_size state_size")
/* clang-format on */

#define Arguments eft_chunk_scan_arguments
static const Field forward_fields[] = {
    FORWARD_INPUT_FIELDS,
    TWIN_FIELD(y, x, WRITTEN),
    TENSOR_FIELD(final_states, STATE_AXES, OPTIONAL | WRITTEN),
    TENSOR_FIELD(reverse_final_states, STATE_AXES, OPTIONAL | WRITTEN),
    TENSOR_FIELD(varlen_states, "sequences heads head_size state_size", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    const eft_scan_inputs *in = &a->inputs;
    if (is_present(&a->reverse_final_states) && !in->is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "reverse_final_states needs is_bidirectional");
    if (is_present(&a->varlen_states) &&
        (!is_present(&in->cu_seqlens) || in->cu_seqlens.shape[0] != a->varlen_states.shape[0] + 1))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "varlen_states needs cu_seqlens, with one entry more than it has rows");
    Scan scan;
    TRY(open_scan(plan, in, absent, &scan));
    TRY(take_sequence_states(&scan));
    plan_scan_forward(&scan, a);
    return EFT_OK;
}
DEFINE_OPERATOR(chunk_scan, forward_fields, plan_forward);

void add_scan_in_slots(Plan *plan, const eft_scan_inputs *in, eft_tensor slots, eft_tensor y) {
    Scan scan;
    if (plan->status == EFT_OK)
        plan->status = open_scan(plan, in, absent, &scan);
    if (plan->status != EFT_OK)
        return;
    scan.slots = slots;
    plan_scan_forward(&scan, &(Arguments){.y = y, .final_states = in->initial_states});
}
#undef Arguments

#define Arguments eft_scan_states_arguments
static const Field states_fields[] = {
    FORWARD_INPUT_FIELDS,
    TENSOR_FIELD(positions, "count", INDICES),
    TENSOR_FIELD(states, "count heads head_size state_size", WRITTEN),
    {0},
};

static eft_status plan_states(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    if (a->inputs.x.shape[0] != 1 || a->inputs.is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "states at positions need Mamba2's scan, and a batch of 1\n"
                                        "hint: pack the rows into one, with cu_seqlens");
    Scan scan;
    TRY(open_scan(plan, &a->inputs, a->positions, &scan));
    TRY(take_sequence_states(&scan));
    plan_scan_states(&scan, a->states);
    return EFT_OK;
}
DEFINE_OPERATOR(scan_states, states_fields, plan_states);
#undef Arguments

#define Arguments eft_chunk_scan_backward_arguments
static const Field backward_fields[] = {
    INPUT_FIELDS(STATE_AXES),
    TWIN_FIELD(dy, x, 0),
    TENSOR_FIELD(dfinal_states, STATE_AXES, OPTIONAL),
    TENSOR_FIELD(dreverse_final_states, STATE_AXES, OPTIONAL),
    TWIN_FIELD(dx, x, WRITTEN),
    TWIN_FIELD(ddt, dt, WRITTEN),
    TWIN_FIELD(dA, A, WRITTEN),
    TWIN_FIELD(dB, B, WRITTEN),
    TWIN_FIELD(dC, C, WRITTEN),
    TWIN_FIELD(dD, D, WRITTEN),
    TWIN_FIELD(dz, z, WRITTEN),
    TWIN_FIELD(ddt_bias, dt_bias, WRITTEN),
    TWIN_FIELD(dinitial_states, initial_states, WRITTEN),
    TWIN_FIELD(dreverse_initial_states, reverse_initial_states, WRITTEN),
    {0},
};

static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    if (is_present(&a->dreverse_final_states) && !a->inputs.is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "dreverse_final_states needs is_bidirectional");
    Scan scan;
    TRY(open_scan(plan, &a->inputs, absent, &scan));
    plan_scan_backward(&scan, a);
    return EFT_OK;
}
DEFINE_OPERATOR(chunk_scan_backward, backward_fields, plan_backward);
