/* Which accesses to global memory may meet. The caller names the arguments that can be taken to overlap no
 * other. Each pair that the code then relies on is recorded, so that a launch checks those and no more. */
#include "gpu/kernel.h"

#include <string.h>

uint64_t arguments_of(const Kernel *kernel, const Inst *access) {
    return kernel->facts[pointers_of(access)->id].arguments;
}

uint64_t with_aliases(const Kernel *kernel, uint64_t arguments) {
    uint64_t overlapping = ~kernel->separate;
    return arguments & overlapping ? arguments | overlapping : arguments;
}

static void record(Separation *separation, uint64_t *rows, uint64_t these, uint64_t those) {
    if (!those)
        return;
    separation->parameters |= these;
    FOR_EACH_ARGUMENT (argument, these)
        rows[argument] |= those;
}

void assume_apart(Kernel *kernel, uint64_t these, uint64_t those) {
    record(&kernel->separation, kernel->separation.apart, these, those);
}

void assume_apart_or_equal(Kernel *kernel, uint64_t these, uint64_t those) {
    record(&kernel->separation, kernel->separation.apart_or_equal, these, those);
}

bool differ_only_in_argument(Kernel *kernel, const Value *a, const Value *b) {
    if (!same_type(a->type, b->type) || !same_layout(layout_of(kernel, a), layout_of(kernel, b)))
        return false;
    if (!a->inst || !b->inst)
        return a->block == kernel->function->body && b->block == kernel->function->body;

    const Inst *left = a->inst, *right = b->inst;
    if (left->op != right->op || memcmp(&left->attributes, &right->attributes, sizeof(Attributes)) != 0)
        return false;
    bool moves_alike = left->op == OP_OFFSET && operand(left, 1) == operand(right, 1);
    bool is_view = has_flag(left, VIEW) && left->operands.count == 1;
    return (moves_alike || is_view) && differ_only_in_argument(kernel, operand(left, 0), operand(right, 0));
}
