/* Attention that never stores its scores. */
#include "ops/operator.h"

enum { MAX_HEAD_SIZE = 256, MEANS_EACH = 1024 };

/* A program owns some rows of one side, and walks the other a step at a time. */
typedef struct {
    int own, step, warps, stages, max_registers;
} Tile;

typedef enum { FORWARD, QUERY_GRADIENT, KEY_GRADIENT } Pass;

static Tile choose_tile(const Plan *plan, Pass pass, const eft_tensor *q) {
    if (plan->generation == GENERATION_CPU)
        return (Tile){.own = 128, .step = 128};
    if (q->dtype == EFT_FLOAT32 || q->shape[3] > 128 || plan->generation == GENERATION_BEFORE_TURING)
        return (Tile){.own = 32, .step = 16, .warps = 4, .stages = 2};
    /* Where two programs share a multiprocessor, one's exponentials overlap the other's products. */
    static const Tile hopper[] = {
        [FORWARD] = {.own = 128, .step = 64, .warps = 8, .stages = 2, .max_registers = 128},
        [QUERY_GRADIENT] = {.own = 128, .step = 64, .warps = 8, .stages = 5},
        [KEY_GRADIENT] = {.own = 64, .step = 64, .warps = 4, .stages = 2}};
    if (plan->generation == GENERATION_HOPPER)
        return hopper[pass];
    return (Tile){.own = 64, .step = pass == FORWARD ? 64 : 32, .warps = 4, .stages = 2};
}

static Invocation cover(const char *kernel, const eft_tensor *owned, Tile tile) {
    const int64_t *shape = owned->shape;
    return (Invocation){.kernel = kernel,
                        .grid = {divide_up(shape[2], tile.own), shape[1], shape[0]},
                        .warps = tile.warps,
                        .stages = tile.stages,
                        .max_registers = tile.max_registers};
}

static eft_status check_inputs(const eft_tensor *q, const eft_tensor *k, const eft_tensor *v,
                               const eft_tensor *log_totals) {
    if (k->dtype != q->dtype || v->dtype != q->dtype)
        return FAIL(EFT_ERROR_ARGUMENT, "%s must have the dtype of q", k->dtype != q->dtype ? "k" : "v");
    if (q->shape[3] > MAX_HEAD_SIZE)
        return FAIL(EFT_ERROR_ARGUMENT, "q has a head_size of %lld, but the most is %d",
                    (long long)q->shape[3], MAX_HEAD_SIZE);
    if (is_present(log_totals) && log_totals->dtype != EFT_FLOAT32)
        return FAIL(EFT_ERROR_ARGUMENT, "log_totals must have dtype float32");
    return EFT_OK;
}

#define INPUT_FIELDS                                                                                       \
    TENSOR_FIELD(q, "batch heads queries head_size", 0), TENSOR_FIELD(k, "batch heads keys head_size", 0), \
        TWIN_FIELD(v, k, 0), FIELD(scale, FIELD_REAL), FIELD(causal, FIELD_FLAG),                          \
        FIELD(allow_tf32, FIELD_FLAG)

#define SHAPE(x) \
    TUPLE(4), NUMBER((x).shape[0]), NUMBER((x).shape[1]), NUMBER((x).shape[2]), CONSTANT((x).shape[3])

/* What every kernel begins with. */
#define INPUTS(a, tile)                                                                             \
    TENSOR((a)->q), TENSOR((a)->k), TENSOR((a)->v), SHAPE((a)->q), SHAPE((a)->k), REAL((a)->scale), \
        FLAG((a)->causal), TEXT((a)->allow_tf32 ? "tf32" : "ieee"), CONSTANT((tile).own),           \
        CONSTANT((tile).step)

#define Arguments eft_attention_arguments
static const Field forward_fields[] = {
    INPUT_FIELDS,
    TWIN_FIELD(y, q, WRITTEN),
    TENSOR_FIELD(log_totals, "batch heads queries", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    TRY(check_inputs(&a->q, &a->k, &a->v, &a->log_totals));
    Tile tile = choose_tile(plan, FORWARD, &a->q);
    Invocation launch = cover("attention.attention_forward", &a->q, tile);
    LAUNCH(plan, launch, INPUTS(a, tile), FLAG(a->scale > 0), TENSOR(a->y), TENSOR(a->log_totals));
    return EFT_OK;
}
DEFINE_OPERATOR(attention, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_attention_backward_arguments
static const Field backward_fields[] = {
    INPUT_FIELDS,
    TWIN_FIELD(y, q, 0),
    TENSOR_FIELD(log_totals, "batch heads queries", 0),
    TWIN_FIELD(dy, q, 0),
    TWIN_FIELD(dq, q, WRITTEN),
    TWIN_FIELD(dk, k, WRITTEN),
    TWIN_FIELD(dv, v, WRITTEN),
    {0},
};

/* Returns a scale for each head, by which `means` is then divided. Does nothing if `scales` is absent. */
static eft_tensor share_scale(Plan *plan, eft_tensor means, eft_tensor scales) {
    if (!is_present(&scales))
        return scales;
    int64_t batch = means.shape[0];
    int64_t heads = means.shape[1];
    int64_t queries = means.shape[2];
    eft_tensor shared = SCRATCH(plan, EFT_FLOAT32, batch, heads);
    Invocation launch = {.kernel = "attention.attention_share_scale",
                         .grid = {divide_up(queries, MEANS_EACH), heads, batch}};
    LAUNCH(plan, launch, TENSOR(means), TENSOR(scales), TENSOR(shared), NUMBER(queries),
           NUMBER(scales.shape[2]), CONSTANT(MEANS_EACH));
    return shared;
}

/* Both kernels recompute the scores, so that each gradient has one writer and needs no atomics. */
static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    TRY(check_inputs(&a->q, &a->k, &a->v, &a->log_totals));
    eft_tensor means = SCRATCH(plan, EFT_FLOAT32, a->q.shape[0], a->q.shape[1], a->q.shape[2]);
    Tile tile = choose_tile(plan, QUERY_GRADIENT, &a->q);
    Invocation launch = cover("attention.attention_query_gradient", &a->q, tile);
    eft_tensor scales = {0};
    if (a->q.dtype == EFT_FLOAT16 && a->q.shape[2])
        scales = SCRATCH(plan, EFT_FLOAT32, a->q.shape[0], a->q.shape[1], launch.grid[0]);
    LAUNCH(plan, launch, INPUTS(a, tile), TENSOR(a->y), TENSOR(a->log_totals), TENSOR(a->dy), TENSOR(means),
           TENSOR(scales), TENSOR(a->dq));
    eft_tensor shared = share_scale(plan, means, scales);
    tile = choose_tile(plan, KEY_GRADIENT, &a->q);
    launch = cover("attention.attention_key_gradient", &a->k, tile);
    LAUNCH(plan, launch, INPUTS(a, tile), TENSOR(a->log_totals), TENSOR(a->dy), TENSOR(means), TENSOR(shared),
           TENSOR(a->dk), TENSOR(a->dv));
    return EFT_OK;
}
DEFINE_OPERATOR(attention_backward, backward_fields, plan_backward);
