#include "ops/projection.h"

enum { ROW_ALIGNMENT = 16, SHORTEST_PIECE = 512, STAGE_BYTES = 256 };
enum { CPU_VECTOR = 32, CPU_STREAMS = 4, CPU_TILE_OUTPUTS = 128, LONGEST_CPU_SUM = 4096 };
/* With both extents rounded up to powers of two, such a tile is still within the language's limit. */
enum { CPU_TILE_ELEMENTS = 1 << 18 };

eft_tensor add_rows(Plan *plan, eft_dtype dtype, int64_t rows, int64_t width) {
    int64_t padded = divide_up(width, ROW_ALIGNMENT) * ROW_ALIGNMENT;
    return slice_axis(SCRATCH(plan, dtype, rows, padded), 1, 0, width);
}

static bool suits_tensor_cores(const Plan *plan, const Projection *projection) {
    eft_dtype dtype = projection->x.dtype;
    if (projection->weight.dtype != dtype && projection->weight.dtype != EFT_INT8)
        return false;
    return (dtype == EFT_FLOAT16 && has_feature(&plan->target, FEATURE_MMA_K8)) ||
           (dtype == EFT_BFLOAT16 && has_feature(&plan->target, FEATURE_MMA));
}

/* A tile is whole rows of the weight, which the CPU then reads where they lie. Threads get as many each. */
static void tile_for_cpu(const Plan *plan, Projection *projection) {
    int64_t threads = count_processors(plan);
    int64_t most = clamped(CPU_TILE_ELEMENTS / projection->span, CPU_STREAMS, CPU_TILE_OUTPUTS);
    int64_t tiles = threads * divide_up(projection->outputs, threads * most);
    int64_t lanes = divide_up(projection->span, LONGEST_CPU_SUM);
    int64_t vectors = divide_up(projection->span, lanes * CPU_VECTOR);
    projection->tile_outputs = round_up((int)divide_up(projection->outputs, tiles), CPU_STREAMS);
    projection->tile_rows = 1;
    projection->tile_inputs = (int)(lanes * vectors * CPU_VECTOR);
    projection->granule = projection->tile_inputs;
    projection->lanes = (int)lanes;
}

/* A warp takes a few rows of the weight, a vector to each thread. */
static void tile_for_threads(const Plan *plan, Projection *projection) {
    projection->tile_outputs = 16;
    projection->tile_rows = projection->rows == 1 ? 1 : 8;
    projection->lanes = plan->device->warp_size;
    projection->tile_inputs = projection->lanes * VECTOR_BYTES / dtype_bytes(dtype_of(&projection->weight));
    projection->granule = projection->tile_inputs;
}

/* The weight is the left operand, since only the right one may be narrow. Many rows need shorter stages to
 * fit as much of the weight in flight. */
static void tile_for_tensor_cores(Projection *projection) {
    int inputs = block_for(projection->span, 64, STAGE_BYTES / dtype_bytes(dtype_of(&projection->weight)));
    projection->tile_outputs = 64;
    projection->tile_rows = block_for(projection->rows, 16, 64);
    projection->tile_inputs = projection->tile_rows > 16 ? inputs / 2 : inputs;
    projection->granule = inputs;
    projection->launch.stages = projection->tile_rows > 16 ? 6 : 4;
}

/* While the small launches before a projection run, the memory would be idle, so it is given the start of the
 * weight to fetch. More would only push other things out of the cache. */
static void plan_head_start(const Plan *plan, Projection *projection, const eft_tensor *weight) {
    bool is_dense = weight->strides[1] == 1 && weight->strides[0] == weight->shape[1];
    if (!can_overlap_grids(&plan->target) || !is_dense || (uintptr_t)weight->data % VECTOR_BYTES)
        return;
    int64_t programs = projection->launch.grid[1] * projection->launch.grid[2];
    int64_t budget = (int64_t)plan->device->l2_bytes / 10 / dtype_bytes(dtype_of(weight));
    projection->share = count_elements(weight) / programs / VECTOR_BYTES * VECTOR_BYTES;
    projection->head = clamped(budget / programs / VECTOR_BYTES * VECTOR_BYTES, 0, projection->share);
}

static void plan_grid(const Plan *plan, Projection *projection, const eft_linear *linear) {
    int64_t *grid = projection->launch.grid;
    grid[0] = divide_up(projection->rows, projection->tile_rows);
    grid[1] = divide_up(projection->outputs, projection->tile_outputs);
    grid[2] = projection->groups * projection->cuts;
    plan_head_start(plan, projection, &linear->weight);
}

static Projection plan_in_groups(const Plan *plan, const eft_linear *linear, eft_tensor x, int64_t groups) {
    Projection projection = {
        .weight = swap_axes(split_axis(linear->weight, 1, groups), 0, 1),
        .x = swap_axes(split_axis(x, 1, groups), 0, 1),
        .scales = linear->scales,
        .groups = groups,
        .outputs = linear->weight.shape[0],
        .rows = x.shape[0],
        .span = x.shape[1] / groups,
        .cuts = 1,
        .piece = x.shape[1] / groups,
        .launch = {.may_start_early = true},
    };
    if (plan->generation == GENERATION_CPU)
        tile_for_cpu(plan, &projection);
    else if (suits_tensor_cores(plan, &projection))
        tile_for_tensor_cores(&projection);
    else
        tile_for_threads(plan, &projection);
    plan_grid(plan, &projection, linear);
    return projection;
}

Projection plan_projection(const Plan *plan, const eft_linear *linear, eft_tensor x) {
    return plan_in_groups(plan, linear, x, 1);
}

Projection plan_projection_in_parts(const Plan *plan, const eft_linear *linear, eft_tensor x,
                                    int64_t groups) {
    Projection projection = plan_in_groups(plan, linear, x, groups);
    int64_t wanted = (int64_t)count_processors(plan) * (projection.lanes ? 4 : 2);
    int64_t most = plan->generation == GENERATION_CPU ? 1 : divide_up(projection.span, SHORTEST_PIECE);
    int64_t cuts = clamped(wanted / (projection.launch.grid[1] * groups), 1, most);
    projection.piece = divide_up(projection.span, cuts * projection.granule) * projection.granule;
    projection.cuts = divide_up(projection.span, projection.piece);
    plan_grid(plan, &projection, linear);
    return projection;
}

eft_tensor add_projection(Plan *plan, const Projection *projection, eft_tensor bias) {
    int64_t count = projection->groups * projection->cuts;
    eft_tensor parts =
        split_axis(add_rows(plan, EFT_FLOAT32, count * projection->rows, projection->outputs), 0, count);
    Invocation launch = projection->launch;
    launch.kernel = "projection.project";
    LAUNCH(plan, launch, PROJECTION(projection), TENSOR(bias), TENSOR(parts));
    return parts;
}
