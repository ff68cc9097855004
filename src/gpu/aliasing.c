/* Which accesses to global memory may meet. The caller names the arguments that can be taken to overlap no
 * other. Each pair that the code then relies on is recorded, so that a launch checks those and no more. */
#include "gpu/schedule.h"

uint64_t arguments_of(const Schedule *schedule, const Inst *access) {
    return schedule->facts[pointers_of(access)->id].arguments;
}

uint64_t with_aliases(const Schedule *schedule, uint64_t arguments) {
    uint64_t overlapping = ~schedule->options->separate;
    return arguments & overlapping ? arguments | overlapping : arguments;
}

static void record(Separation *separation, uint64_t *rows, uint64_t these, uint64_t those) {
    if (!those)
        return;
    separation->parameters |= these;
    FOR_EACH_ARGUMENT (argument, these)
        rows[argument] |= those;
}

void assume_apart(Schedule *schedule, uint64_t these, uint64_t those) {
    record(&schedule->separation, schedule->separation.apart, these, those);
}

void assume_apart_or_equal(Schedule *schedule, uint64_t these, uint64_t those) {
    record(&schedule->separation, schedule->separation.apart_or_equal, these, those);
}

bool differ_only_in_argument(Schedule *schedule, const Value *a, const Value *b) {
    if (!same_type(a->type, b->type) || !same_layout(layout_of(schedule, a), layout_of(schedule, b)))
        return false;
    if (!a->inst || !b->inst)
        return a->block == schedule->function->body && b->block == schedule->function->body;

    const Inst *left = a->inst;
    const Inst *right = b->inst;
    if (left->op != right->op || !same_attributes(&left->attributes, &right->attributes))
        return false;
    bool moves_alike =
        left->op == OP_OFFSET && operand(left, OFFSET_AMOUNTS) == operand(right, OFFSET_AMOUNTS);
    bool is_view = has_flag(left, VIEW) && left->operands.count == 1;
    return (moves_alike || is_view) && differ_only_in_argument(schedule, source_of(a), source_of(b));
}
