/* Passes that remake a tile follow its operands by recursion. This bounds how deep they go, so
 * that a vast unrolled kernel gets an error and not a stack overflow. */
#include "base/bits.h"
#include "ir/ir.h"

enum { LONGEST_CHAIN = 8192 };

typedef struct {
    Compiler *compiler;
    int *lengths; /* By value id. */
} Measurer;

static int longest_of(const Measurer *measurer, Values values) {
    int longest = 0;
    for (int i = 0; i < values.count; i++)
        longest = larger(longest, measurer->lengths[values.items[i]->id]);
    return longest;
}

static void set_lengths(const Measurer *measurer, Values values, int length) {
    for (int i = 0; i < values.count; i++)
        measurer->lengths[values.items[i]->id] = values.items[i]->type.rank ? length : 0;
}

static void measure_block(const Measurer *measurer, const Block *block) {
    FOR_EACH_INST (inst, block) {
        int length = longest_of(measurer, inst->operands) + 1;
        for (int i = 0; i < inst->block_count; i++) {
            set_lengths(measurer, inst->blocks[i]->parameters, length);
            measure_block(measurer, inst->blocks[i]);
            length = larger(length, longest_of(measurer, inst->blocks[i]->last->operands) + 1);
        }
        if (length > LONGEST_CHAIN)
            fail_at(measurer->compiler, inst->span,
                    (Diagnostic){.message = format(measurer->compiler,
                                                   "this ends a chain of more than %d operations on blocks",
                                                   LONGEST_CHAIN),
                                 .hint = "use range in place of tl.static_range"});
        set_lengths(measurer, inst->results, length);
    }
}

void limit_chains(const Function *function) {
    Compiler *compiler = function->compiler;
    measure_block(&(Measurer){compiler, NEW_ARRAY(compiler, int, function->value_count)}, function->body);
}
