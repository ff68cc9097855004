/* From arguments to launches, and the operators' public functions. */
#include "base/threads.h"
#include "ops/operator.h"

#include <stdlib.h>

eft_status open_plan(Device *device, Stream stream, Plan *plan) {
    *plan = (Plan){.device = device, .stream = stream};
    Environment environment = read_target_environment();
    TRY(device->backend->choose_target(device, &environment, &plan->target));
    plan->generation = generation_of(&plan->target);
    return EFT_OK;
}

eft_status make_plan(const OperatorSpec *op, const void *arguments, Device *device, Stream stream,
                     Plan *plan) {
    TRY(check_fields(op->fields, arguments));
    TRY(open_plan(device, stream, plan));
    plan->overlap = find_overlap(op, arguments);
    add_operator(plan, op, arguments);
    if (plan->status != EFT_OK)
        close_plan(plan);
    return plan->status;
}

void close_plan(Plan *plan) {
    free(plan->steps);
    free(plan->values);
}

bool needs_building(const Plan *plan) {
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kernel->plain->state != VARIANT_LOADED)
            return true;
    return false;
}

static void build_step(void *plan, int64_t index, int worker) {
    (void)worker;
    const struct Step *steps = ((const Plan *)plan)->steps;
    const struct Step *first = steps;
    while (first->kernel != steps[index].kernel)
        first++;
    if (first == steps + index)
        build_variant(first->kernel->plain); /* Loading it will repeat any failure. */
}

eft_status build_plan(const Plan *plan) {
    if (!needs_building(plan))
        return EFT_OK;
    parallel_for(plan->step_count, 0, build_step, (void *)plan);
    for (int i = 0; i < plan->step_count; i++)
        TRY(load_variant(plan->steps[i].kernel->plain));
    return EFT_OK;
}

eft_status run_plan(Plan *plan, void *workspace) {
    TRY(refuse_overlap(plan->overlap)); /* Not before, since a rehearsal may be given any addresses. */
    TRY(build_plan(plan));
    uint64_t shift = (uintptr_t)workspace - SCRATCH_BASE;
    for (Argument *value = plan->values; value < plan->values + plan->value_count; value++)
        if (value->storage_end >= SCRATCH_BASE)
            *value = (Argument){.bits = value->bits + shift,
                                .storage_start = value->storage_start + shift,
                                .storage_end = value->storage_end + shift};
    for (const struct Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        Launch launch = {
            .arguments = plan->values + step->first_value,
            .argument_count = step->kernel->lowered.slot_count,
            .grid = {step->grid[0], step->grid[1], step->grid[2]},
            .stream = plan->stream,
            .is_interrupted = plan->is_interrupted,
        };
        TRY(launch_kernel(step->kernel, &launch));
    }
    return EFT_OK;
}

static eft_status follow_plan(const OperatorSpec *op, eft_call *call, Plan *plan) {
    size_t needed = plan->workspace_bytes;
    call->workspace_needed = needed;
    if (call->is_rehearsal)
        return build_plan(plan);
    if (needed && (!call->workspace || call->workspace_bytes < needed || (uintptr_t)call->workspace % 16))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "eft_%s needs a workspace of %zu bytes, aligned to 16, but was given %zu at %p\n"
                    "hint: call it with is_rehearsal set, then allocate workspace_needed bytes",
                    op->name, needed, call->workspace_bytes, call->workspace);
    return run_plan(plan, call->workspace);
}

static eft_status call_operator(const OperatorSpec *op, eft_call *call, const void *arguments) {
    if (!call || !call->device || !arguments)
        return FAIL(EFT_ERROR_ARGUMENT, "eft_%s needs a call with a device, and arguments", op->name);
    Plan plan;
    TRY(make_plan(op, arguments, call->device, call->stream, &plan));
    eft_status status = follow_plan(op, call, &plan);
    close_plan(&plan);
    return status;
}

#define AS_PUBLIC_FUNCTION(name)                                                     \
    eft_status eft_##name(eft_call *call, const eft_##name##_arguments *arguments) { \
        return call_operator(&name##_operator, call, arguments);                     \
    }
EFT_OPERATORS(AS_PUBLIC_FUNCTION)
