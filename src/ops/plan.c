/* Adds launches to a plan: writes each one's key and values, and finds its kernel. */
#include "ops/library.h"
#include "ops/operator.h"

#include <stdlib.h>
#include <string.h>

enum { SCRATCH_ALIGNMENT = 256 };

int count_processors(const Plan *plan) {
    return plan->device->multiprocessors;
}

eft_tensor add_scratch(Plan *plan, eft_dtype dtype, int rank, const int64_t *shape) {
    eft_tensor tensor = eft_dense((void *)(uintptr_t)(SCRATCH_BASE + plan->scratch_end), dtype, rank, shape);
    int64_t bytes = count_elements(&tensor) * dtype_bytes(dtype_of(&tensor));
    plan->scratch_end += (size_t)divide_up(bytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT;
    if (plan->workspace_bytes < plan->scratch_end)
        plan->workspace_bytes = plan->scratch_end;
    return tensor;
}

/* The kernel learns only the sign and `divisor`, whatever else is true of this integer. */
static void pass_integer(Plan *plan, Key *key, Dtype dtype, int64_t integer, int divisor) {
    write_argument(key, dtype, false, (uint64_t)(integer < 0 ? -divisor : divisor),
                   LEARN_SIGN | LEARN_SIXTEEN | LEARN_DIVISOR);
    Argument *value = &plan->values[plan->value_count++];
    *value = (Argument){0};
    narrow_integer(dtype, integer, &value->bits);
}

static void add_pointer(Plan *plan, const eft_tensor *tensor) {
    int64_t before;
    int64_t span = measure_span(tensor, &before);
    int64_t bytes = dtype_bytes(dtype_of(tensor));
    uintptr_t address = (uintptr_t)tensor->data;
    uintptr_t start = address - (uintptr_t)(before * bytes);
    plan->values[plan->value_count++] =
        (Argument){.bits = address, .storage_start = start, .storage_end = start + (uintptr_t)(span * bytes)};
}

static void pass_address(Plan *plan, Key *key, const eft_tensor *tensor) {
    if (!is_present(tensor)) {
        write_integer(key, DATUM_NONE, 0);
        return;
    }
    add_pointer(plan, tensor);
    write_argument(key, dtype_of(tensor), true, 0, LEARN_SIXTEEN);
}

static void pass_tensor(Plan *plan, Key *key, const eft_tensor *tensor, const Invocation *launch,
                        bool is_wide) {
    if (!is_present(tensor)) {
        write_integer(key, DATUM_NONE, 0);
        return;
    }
    int element = dtype_bytes(dtype_of(tensor));
    int alignment = is_aligned(tensor, VECTOR_BYTES) ? VECTOR_BYTES : element;
    if (alignment < VECTOR_BYTES && launch->takes_half_vectors && is_aligned(tensor, VECTOR_BYTES / 2))
        alignment = VECTOR_BYTES / 2;
    add_pointer(plan, tensor);
    write_tuple(key, 2, true);
    write_string(key, "data", strlen("data"));
    write_argument(key, dtype_of(tensor), true, (uint64_t)alignment, LEARN_SIXTEEN | LEARN_DIVISOR);
    write_string(key, "strides", strlen("strides"));
    write_tuple(key, tensor->rank, false);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (stride_of(tensor, axis) == 1)
            write_integer(key, DATUM_INTEGER, 1);
        else
            pass_integer(plan, key, is_wide ? I64 : I32, stride_of(tensor, axis), alignment / element);
}

static void pass(Plan *plan, Key *key, Passed passed, const Invocation *launch, bool is_wide) {
    switch (passed.kind) {
    case PASS_TENSOR: pass_tensor(plan, key, passed.tensor, launch, is_wide); break;
    case PASS_ADDRESS: pass_address(plan, key, passed.tensor); break;
    case PASS_TUPLE:
    case PASS_RECORD: write_tuple(key, (int)passed.integer, passed.kind == PASS_RECORD); break;
    case PASS_CONDITION:
        if (!passed.integer)
            write_integer(key, DATUM_NONE, 0);
        break;
    case PASS_NUMBER:
    case PASS_SIZE:
        pass_integer(plan, key, dtype_of_integer(DATUM_INTEGER, passed.integer), passed.integer,
                     passed.kind == PASS_SIZE ? 1 << trailing_zeros((uint64_t)passed.integer | 16) : 1);
        break;
    case PASS_REAL:
        write_argument(key, F32, false, 0, 0);
        plan->values[plan->value_count++] = (Argument){.bits = encode_float(F32, passed.real)};
        break;
    case PASS_CONSTANT: write_integer(key, DATUM_INTEGER, passed.integer); break;
    case PASS_FLAG: write_integer(key, DATUM_BOOL, passed.integer); break;
    case PASS_NAME:
    case PASS_TEXT: write_string(key, passed.text, strlen(passed.text)); break;
    case PASS_DTYPE: write_type(key, scalar_type((Dtype)passed.integer)); break;
    }
}

/* What this adds to the number of the kernel's parameters. Members will each add one. */
static int count_parameters(Passed passed) {
    switch (passed.kind) {
    case PASS_TUPLE:
    case PASS_RECORD: return 1 - (int)passed.integer;
    case PASS_NAME: return 0;
    case PASS_CONDITION: return !passed.integer;
    default: return 1;
    }
}

/* Returns `items`, or a larger copy if they lack the room, or NULL if there is no memory for that. */
static void *with_room(void *items, int *room, int64_t count, size_t item_size) {
    if (count <= *room)
        return items;
    void *grown = count < INT32_MAX / 4 ? realloc(items, (size_t)(4 * count) * item_size) : NULL;
    *room = grown ? (int)(4 * count) : *room;
    return grown;
}

static eft_status grow_plan(Plan *plan, int value_count) {
    struct Step *steps = with_room(plan->steps, &plan->step_room, plan->step_count + 1, sizeof *steps);
    plan->steps = steps ? steps : plan->steps;
    Argument *values =
        with_room(plan->values, &plan->value_room, plan->value_count + value_count, sizeof *values);
    plan->values = values ? values : plan->values;
    return steps && values ? EFT_OK : FAIL_FOR_MEMORY();
}

static eft_status add_step(Plan *plan, const Invocation *launch, const Passed *passed, int count) {
    const int64_t *grid = launch->grid;
    if ((grid[0] | grid[1] | grid[2]) > INT32_MAX)
        return FAIL(EFT_ERROR_ARGUMENT, "the tensors are too large: they need 2^31 programs or more");
    TRY(grow_plan(plan, count * (1 + EFT_MAX_RANK)));
    Options options = DEFAULT_OPTIONS;
    options.num_warps = launch->warps ? launch->warps : options.num_warps;
    options.num_stages = launch->stages ? launch->stages : options.num_stages;
    options.max_registers = launch->max_registers;
    options.aliasing = plan->overlap.is_in_place ? ALIASING_ANY : ALIASING_NEVER;
    options.trusts_accesses = true;
    options.may_start_early = launch->may_start_early;
    options.stores_once = launch->stores_once;
    int64_t before;
    for (int i = 0; i < count; i++)
        if (passed[i].kind == PASS_TENSOR && is_present(passed[i].tensor))
            options.is_wide |= measure_span(passed[i].tensor, &before) > INT32_MAX;

    struct Step *step = &plan->steps[plan->step_count++];
    *step = (struct Step){.kernel = NULL,
                          .grid = {(uint32_t)grid[0], (uint32_t)grid[1], (uint32_t)grid[2]},
                          .first_value = plan->value_count};
    Key key;
    open_key(&key);
    int parameters = 0;
    for (int i = 0; i < count; i++) {
        pass(plan, &key, passed[i], launch, options.is_wide);
        parameters += count_parameters(passed[i]);
        if (passed[i].kind == PASS_CONDITION && !passed[i].integer)
            i += 1 + 2 * (int)passed[i + 1].integer; /* The record, with its names and members. */
    }
    eft_status status = find_built_in(plan->device, launch->kernel, options, &key, parameters, &step->kernel);
    close_key(&key);
    return status;
}

void add_launch(Plan *plan, const Invocation *launch, const Passed *passed, int count) {
    if (plan->status == EFT_OK && launch->grid[0] && launch->grid[1] && launch->grid[2])
        plan->status = add_step(plan, launch, passed, count);
}

void add_operator(Plan *plan, const OperatorSpec *op, const void *arguments) {
    eft_status status = plan->status == EFT_OK ? op->plan(plan, arguments) : EFT_OK;
    if (status != EFT_OK)
        plan->status = status;
}

/* A program sums `parts_each` parts at a time, for a `block` of elements. */
static void sum_in_tiles(Plan *plan, eft_tensor parts, eft_tensor total, int parts_each, int block) {
    enum { RANK = 4 };
    if (!is_present(&total))
        return;
    while (total.rank < RANK) {
        parts = insert_axis(parts, 1, 1);
        total = insert_axis(total, 0, 1);
    }
    const int64_t *shape = total.shape;
    Invocation launch = {.kernel = "common.sum_parts",
                         .grid = {divide_up(count_elements(&total), block), 1, 1},
                         .may_start_early = true};
    LAUNCH(plan, launch, TENSOR(parts), TENSOR(total), NUMBER(parts.shape[0]), NUMBER(shape[0]),
           NUMBER(shape[1]), NUMBER(shape[2]), NUMBER(shape[3]), CONSTANT(parts_each), CONSTANT(block));
}

/* A small total makes few programs, so each has more loads in flight. */
void add_sum(Plan *plan, eft_tensor parts, eft_tensor total) {
    enum { SMALL_TOTAL = 1 << 14 };
    if (plan->generation != GENERATION_CPU && count_elements(&total) <= SMALL_TOTAL)
        sum_in_tiles(plan, parts, total, 256, 16);
    else
        sum_in_tiles(plan, parts, total, 32, 32);
}

void add_copy(Plan *plan, eft_tensor source, eft_tensor target) {
    sum_in_tiles(plan, insert_axis(source, 0, 1), target, 1, 1024);
}
