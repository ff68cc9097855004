/* An operator's programs run in no order, so what one writes must not be what another reads or writes. Views
 * that interleave without meeting are fine, such as slices of one projection. So is an output that is the
 * very same view as an input, if each program has rows of its own. */
#include "ops/operator.h"

#include <stdlib.h>

/* A tensor that is present and not empty. In bytes. */
typedef struct {
    const Field *field;
    const eft_tensor *tensor;
    uint64_t start, length;
} Region;

static uint64_t stride_bytes(const eft_tensor *tensor, int axis) {
    if (tensor->shape[axis] == 1)
        return 0;
    return (uint64_t)llabs(tensor->strides[axis]) * (uint64_t)dtype_bytes(dtype_of(tensor));
}

/* How far the axes with a stride below `limit` reach, the last element included. */
static uint64_t reach_below(const eft_tensor *tensor, uint64_t limit) {
    uint64_t reach = (uint64_t)dtype_bytes(dtype_of(tensor));
    for (int axis = 0; axis < tensor->rank; axis++)
        if (stride_bytes(tensor, axis) < limit)
            reach += (uint64_t)(tensor->shape[axis] - 1) * stride_bytes(tensor, axis);
    return reach;
}

static Region region_of(const Field *field, const eft_tensor *tensor) {
    int64_t before;
    int64_t span = measure_span(tensor, &before);
    int64_t bytes = dtype_bytes(dtype_of(tensor));
    return (Region){
        .field = field,
        .tensor = tensor,
        .start = (uintptr_t)tensor->data - (uint64_t)(before * bytes),
        .length = (uint64_t)(span * bytes),
    };
}

/* The greatest divisor of `period` and of the strides from `limit` on. */
static uint64_t shared_period(const eft_tensor *tensor, uint64_t limit, uint64_t period) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (stride_bytes(tensor, axis) >= limit)
            period = gcd(period, stride_bytes(tensor, axis));
    return period;
}

/* Strides from `limit` on repeat both tensors with some period. Whether they take different parts of it. */
static bool take_turns(const Region *a, const Region *b, uint64_t limit) {
    uint64_t period = shared_period(a->tensor, limit, shared_period(b->tensor, limit, limit));
    uint64_t gap = (b->start % period + period - a->start % period) % period;
    return reach_below(a->tensor, limit) <= gap && gap + reach_below(b->tensor, limit) <= period;
}

static bool interleaves(const Region *a, const Region *b) {
    for (int axis = 0; axis < a->tensor->rank; axis++)
        if (stride_bytes(a->tensor, axis) && take_turns(a, b, stride_bytes(a->tensor, axis)))
            return true;
    return false;
}

static bool are_apart(const Region *a, const Region *b) {
    if (a->start + a->length <= b->start || b->start + b->length <= a->start)
        return true;
    return interleaves(a, b) || interleaves(b, a);
}

static bool is_same_view(const eft_tensor *a, const eft_tensor *b) {
    if (a->data != b->data || a->rank != b->rank || dtype_bytes(dtype_of(a)) != dtype_bytes(dtype_of(b)))
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis] || (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]))
            return false;
    return true;
}

static void compare(Overlap *overlap, const Region *output, const Region *other) {
    if (are_apart(output, other))
        return;
    bool is_input = !(other->field->traits & WRITTEN);
    if (output->field->traits & IN_PLACE && is_input && is_same_view(output->tensor, other->tensor)) {
        overlap->is_in_place = true;
    } else {
        overlap->output = output->field;
        overlap->other = other->field;
    }
}

Overlap find_overlap(const OperatorSpec *op, const void *arguments) {
    Region regions[MAX_FIELDS];
    int count = 0;
    for (const Field *field = op->fields; field->name; field++) {
        const eft_tensor *tensor = (const eft_tensor *)((const char *)arguments + field->offset);
        if (field->kind == FIELD_TENSOR && is_present(tensor) && count_elements(tensor))
            regions[count++] = region_of(field, tensor);
    }
    Overlap overlap = {0};
    for (int output = 0; output < count; output++)
        for (int other = 0; other < count && regions[output].field->traits & WRITTEN; other++)
            if (other != output)
                compare(&overlap, &regions[output], &regions[other]);
    return overlap;
}

eft_status refuse_overlap(Overlap overlap) {
    if (!overlap.output)
        return EFT_OK;
    const char *name = overlap.output->name;
    return FAIL(EFT_ERROR_ARGUMENT, "%s is written to, so it cannot share memory with %s\nhint: give %s %s",
                name, overlap.other->name, name,
                overlap.output->traits & IN_PLACE ? "memory of its own, or the very same view as an input"
                                                  : "memory of its own");
}
