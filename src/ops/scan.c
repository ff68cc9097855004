/* The chunked scans' arguments, and the workspaces that every pass needs. */
#include "ops/scan.h"

#include <math.h>

enum { MAX_LENGTH = 1 << 30, SAVED_CHUNK = 64 };

static bool is_packed(const eft_scan_inputs *in) {
    return is_present(&in->seq_idx) || is_present(&in->cu_seqlens);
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

static eft_tensor add_twin(Plan *plan, const eft_tensor *other) {
    return is_present(other) ? add_scratch(plan, other->dtype, other->rank, other->shape) : *other;
}

static eft_status open_scan(Plan *plan, const eft_scan_inputs *in, eft_tensor cuts, bool is_backward,
                            Scan *scan) {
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
    scan->tiling = choose_scan_tiling(plan, in, has_runs, is_backward);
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
    if (in->is_bidirectional) {
        scan->reverse_steps = add_twin(plan, &scan->steps);
        scan->reverse_opens = add_twin(plan, &scan->opens);
    }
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

/* Only these tiles can use the trail as it is saved. Both passes find the same. */
static eft_status take_saved(Scan *scan, eft_tensor saved) {
    if (!is_present(&saved) || scan->tiling.dtype != EFT_BFLOAT16 || scan->tiling.chunk != SAVED_CHUNK)
        return EFT_OK;
    eft_tensor wanted =
        eft_dense(saved.data, EFT_BFLOAT16, 3, (int64_t[]){scan->batch, scan->chunks, count_saved(scan)});
    bool fits = saved.dtype == wanted.dtype && (uintptr_t)saved.data % VECTOR_BYTES == 0;
    for (int axis = 0; axis < wanted.rank; axis++)
        fits &=
            saved.shape[axis] == wanted.shape[axis] && (saved.strides[axis] == wanted.strides[axis] ||
                                                        saved.shape[axis] <= 1 || !count_elements(&saved));
    if (!fits)
        return FAIL(EFT_ERROR_ARGUMENT,
                    "saved_states must be dense, aligned and in bfloat16, with shape (%lld, %lld, %lld)",
                    (long long)wanted.shape[0], (long long)wanted.shape[1], (long long)wanted.shape[2]);
    if (count_elements(&wanted))
        scan->saved = wanted;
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
/* clang-format off */
#define FORWARD_FIELDS                                                                       \
    FORWARD_INPUT_FIELDS,                                                                    \
    TWIN_FIELD(y, x, WRITTEN),                                                               \
    TENSOR_FIELD(final_states, STATE_AXES, OPTIONAL | WRITTEN),                              \
    TENSOR_FIELD(reverse_final_states, STATE_AXES, OPTIONAL | WRITTEN),                      \
    TENSOR_FIELD(varlen_states, "sequences heads head_size state_size", OPTIONAL | WRITTEN)
/* clang-format on */
#define SAVED_AXES "batch chunks elements"
static const Field forward_fields[] = {FORWARD_FIELDS, {0}};
static const Field saving_fields[] = {
    FORWARD_FIELDS,
    LATER_TENSOR(chunk_scan_saving, saved_states, SAVED_AXES, OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_outputs(Plan *plan, const Arguments *a, eft_tensor saved) {
    const eft_scan_inputs *in = &a->inputs;
    if (is_present(&a->reverse_final_states) && !in->is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "reverse_final_states needs is_bidirectional");
    if (is_present(&a->varlen_states) &&
        (!is_present(&in->cu_seqlens) || in->cu_seqlens.shape[0] != a->varlen_states.shape[0] + 1))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "varlen_states needs cu_seqlens, with one entry more than it has rows");
    Scan scan;
    TRY(open_scan(plan, in, absent, false, &scan));
    TRY(take_sequence_states(&scan));
    TRY(take_saved(&scan, saved));
    plan_scan_forward(&scan, a);
    return EFT_OK;
}

static eft_status plan_forward(Plan *plan, const void *arguments) {
    return plan_outputs(plan, arguments, absent);
}
DEFINE_OPERATOR(chunk_scan, forward_fields, plan_forward);

static eft_status plan_saving(Plan *plan, const void *arguments) {
    const eft_chunk_scan_saving_arguments *a = arguments;
    return plan_outputs(plan, &a->scan, a->saved_states);
}
DEFINE_OPERATOR(chunk_scan_saving, saving_fields, plan_saving);

void add_scan_in_slots(Plan *plan, const eft_scan_inputs *in, eft_tensor slots, eft_tensor y) {
    Scan scan;
    if (plan->status == EFT_OK)
        plan->status = open_scan(plan, in, absent, false, &scan);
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
    TRY(open_scan(plan, &a->inputs, a->positions, false, &scan));
    TRY(take_sequence_states(&scan));
    plan_scan_states(&scan, a->states);
    return EFT_OK;
}
DEFINE_OPERATOR(scan_states, states_fields, plan_states);
#undef Arguments

#define Arguments eft_chunk_scan_backward_arguments
/* clang-format off */
#define BACKWARD_FIELDS                                                     \
    INPUT_FIELDS(STATE_AXES),                                               \
    TWIN_FIELD(dy, x, 0),                                                   \
    TENSOR_FIELD(dfinal_states, STATE_AXES, OPTIONAL),                      \
    TENSOR_FIELD(dreverse_final_states, STATE_AXES, OPTIONAL),              \
    TWIN_FIELD(dx, x, WRITTEN),                                             \
    TWIN_FIELD(ddt, dt, WRITTEN),                                           \
    TWIN_FIELD(dA, A, WRITTEN),                                             \
    TWIN_FIELD(dB, B, WRITTEN),                                             \
    TWIN_FIELD(dC, C, WRITTEN),                                             \
    TWIN_FIELD(dD, D, WRITTEN),                                             \
    TWIN_FIELD(dz, z, WRITTEN),                                             \
    TWIN_FIELD(ddt_bias, dt_bias, WRITTEN),                                 \
    TWIN_FIELD(dinitial_states, initial_states, WRITTEN),                   \
    TWIN_FIELD(dreverse_initial_states, reverse_initial_states, WRITTEN)
/* clang-format on */
static const Field backward_fields[] = {BACKWARD_FIELDS, {0}};
static const Field saving_backward_fields[] = {
    BACKWARD_FIELDS,
    LATER_TENSOR(chunk_scan_saving_backward, saved_states, SAVED_AXES, OPTIONAL),
    {0},
};

static eft_status plan_gradients(Plan *plan, const Arguments *a, eft_tensor saved) {
    if (is_present(&a->dreverse_final_states) && !a->inputs.is_bidirectional)
        return FAIL(EFT_ERROR_ARGUMENT, "dreverse_final_states needs is_bidirectional");
    Scan scan;
    TRY(open_scan(plan, &a->inputs, absent, true, &scan));
    TRY(take_saved(&scan, saved));
    plan_scan_backward(&scan, a);
    return EFT_OK;
}

static eft_status plan_backward(Plan *plan, const void *arguments) {
    return plan_gradients(plan, arguments, absent);
}
DEFINE_OPERATOR(chunk_scan_backward, backward_fields, plan_backward);

static eft_status plan_saving_backward(Plan *plan, const void *arguments) {
    const eft_chunk_scan_saving_backward_arguments *a = arguments;
    return plan_gradients(plan, &a->scan, a->saved_states);
}
DEFINE_OPERATOR(chunk_scan_saving_backward, saving_backward_fields, plan_saving_backward);
