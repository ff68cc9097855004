/* A program is one sequence of steps to its author, but many threads to the GPU, and the thread that reads an
 * element is seldom the one that wrote it. This pass tracks what has been touched since the last barrier, in
 * shared memory by allocation and in global memory by argument, and puts a barrier before any instruction
 * that could overtake it. */
#include "gpu/kernel.h"
#include "opt/opt.h"

#include <stdlib.h>
#include <string.h>

enum { READ = 1, WRITTEN = 2, ARGUMENT_BITS = 64 };

typedef struct {
    uint64_t loaded, stored, accumulated; /* A bit for each argument. Atomics that nobody reads commute. */
    uint8_t *shared;                      /* By allocation index. */
    const Value *only_through[ARGUMENT_BITS]; /* For an argument: the private pointers of all its accesses. */
} Touched;

static Touched copy_touched(const Kernel *kernel, const Touched *touched) {
    Touched copy = *touched;
    copy.shared = memcpy(NEW_ARRAY(kernel->compiler, uint8_t, kernel->allocations.count), touched->shared,
                         (size_t)kernel->allocations.count);
    return copy;
}

static uint64_t touched_arguments(const Touched *touched) {
    return touched->loaded | touched->stored | touched->accumulated;
}

/* Returns whether an argument ceased to be private. */
static bool note_pointers(Touched *touched, int argument, const Value *pointers) {
    const Value **only = &touched->only_through[argument], *before = *only;
    *only = !(touched_arguments(touched) >> argument & 1) || before == pointers ? pointers : NULL;
    return before && !*only;
}

/* Returns whether `into` grew. */
static bool merge(const Kernel *kernel, Touched *into, const Touched *from) {
    bool grew = from->loaded & ~into->loaded || from->stored & ~into->stored ||
                from->accumulated & ~into->accumulated;
    for (int i = 0; i < ARGUMENT_BITS; i++)
        grew |= touched_arguments(from) >> i & 1 && note_pointers(into, i, from->only_through[i]);
    into->loaded |= from->loaded, into->stored |= from->stored, into->accumulated |= from->accumulated;
    for (int i = 0; i < kernel->allocations.count; i++) {
        grew |= (from->shared[i] & ~into->shared[i]) != 0;
        into->shared[i] |= from->shared[i];
    }
    return grew;
}

static void clear(const Kernel *kernel, Touched *touched) {
    *touched = (Touched){.shared = memset(touched->shared, 0, (size_t)kernel->allocations.count)};
}

static void add_barrier(Kernel *kernel, Touched *touched, Inst *before) {
    Builder builder = builder_before(kernel->function, before);
    build_inst(&builder, OP_BARRIER, 0, NULL);
    clear(kernel, touched);
}

/* A ring's own slots are kept apart by its awaits. */
static void prepare_write(Kernel *kernel, Touched *touched, Inst *inst, const Allocation *target) {
    for (int i = 0; i < kernel->allocations.count; i++) {
        const Allocation *other = kernel->allocations.items[i];
        if (touched->shared[i] && overlaps(other, target) && (other != target || !is_copy(inst)))
            add_barrier(kernel, touched, inst);
    }
}

static void touch_shared(Kernel *kernel, Touched *touched, Inst *inst) {
    if (inst->op == OP_ARRIVE || inst->op == OP_RECEIVE)
        return;
    if (is_copy(inst) || inst->op == OP_ARM) {
        prepare_write(kernel, touched, inst, placement_of(kernel, operand(inst, 0))->allocation);
        return;
    }
    const Placement *made = inst->results.count ? placement_of(kernel, result(inst)) : NULL;
    if (made && made->is_shared && inst->op != OP_SHARE)
        return;
    for (int i = 0; i < inst->operands.count; i++) {
        const Placement *source = placement_of(kernel, operand(inst, i));
        if (source->is_shared && touched->shared[source->allocation->index] & WRITTEN)
            add_barrier(kernel, touched, inst);
    }
    for (int i = 0; i < inst->operands.count; i++)
        if (placement_of(kernel, operand(inst, i))->is_shared)
            touched->shared[placement_of(kernel, operand(inst, i))->allocation->index] |= READ;
    if (!made || !made->allocation)
        return;
    prepare_write(kernel, touched, inst, made->allocation);
    /* Scratch is written, then read after a barrier of the instruction's own. */
    if (!made->is_shared)
        clear(kernel, touched);
    touched->shared[made->allocation->index] |= made->is_shared ? WRITTEN : READ;
}

/* The pointers of a load or store, if no address is used by two threads. A thread needs no barrier to follow
 * itself, so a tile can be updated in place without one. Of the threads that hold an element, one stores it.
 */
static const Value *private_pointers(Kernel *kernel, const Inst *inst) {
    const Value *pointers = pointers_of(inst);
    bool is_private =
        (inst->op == OP_LOAD || inst->op == OP_STORE) && pointers->type.rank &&
        (inst->op == OP_STORE ||
         count_bits(threads_holding(layout_of(kernel, pointers), UINT32_MAX)) == kernel->thread_bits) &&
        reach_if_apart(&kernel->facts[pointers->id], pointers->type);
    return is_private ? pointers : NULL;
}

static void touch_global(Kernel *kernel, Touched *touched, Inst *inst) {
    uint64_t arguments = kernel->facts[pointers_of(inst)->id].arguments;
    const Value *pointers = private_pointers(kernel, inst);
    bool loads = inst->op == OP_LOAD || is_copy(inst), is_atomic = inst->op == OP_ATOMIC;
    bool accumulates = is_atomic && inst->attributes.mode == ATOMIC_ADD && !kernel->uses[result(inst)->id];
    uint64_t in_the_way =
        touched->stored | (loads ? 0 : touched->loaded) | (accumulates ? 0 : touched->accumulated);
    for (int i = 0; pointers && i < ARGUMENT_BITS; i++)
        in_the_way &= ~((uint64_t)(touched->only_through[i] == pointers) << i);
    /* A scalar atomic that releases speaks for all that the program did before it. */
    bool releases = is_atomic && !result(inst)->type.rank && inst->attributes.immediate & ORDER_RELEASE;
    if (releases ? touched_arguments(touched) : in_the_way & arguments)
        add_barrier(kernel, touched, inst);
    touch_shared(kernel, touched, inst);
    /* A result that one thread hands to the others has passed a barrier by then. */
    if (inst->results.count && placement_of(kernel, result(inst))->allocation)
        return;
    for (int i = 0; i < ARGUMENT_BITS; i++)
        if (arguments >> i & 1)
            note_pointers(touched, i, pointers);
    *(loads ? &touched->loaded : accumulates ? &touched->accumulated : &touched->stored) |= arguments;
}

/* Whether each iteration's pointers lie wholly beyond those of the one before. */
static bool moves_clear(const Kernel *kernel, const Value *pointers, const Inst *loop) {
    int64_t advance;
    return loop && loop->op == OP_FOR && find_advance(pointers, loop, &advance) &&
           (uint64_t)llabs(advance) >= reach_if_apart(&kernel->facts[pointers->id], pointers->type);
}

static void walk_block(Kernel *kernel, Touched *touched, Block *block);

/* What is written before a loop needs one barrier, not one in each iteration. */
static void enter_loop(Kernel *kernel, Touched *touched, Inst *loop) {
    bool is_written = touched->stored && contains_flag(loop, READS_MEMORY);
    for (int i = 0; i < kernel->allocations.count; i++)
        is_written |= touched->shared[i] & WRITTEN;
    FOR_EACH_INST (inst, loop->blocks[0])
        is_written &= inst->op != OP_AWAIT;
    if (is_written)
        add_barrier(kernel, touched, loop);
}

static void walk_control_flow(Kernel *kernel, Touched *touched, Inst *inst) {
    if (inst->op != OP_IF)
        enter_loop(kernel, touched, inst);
    for (bool again = true; again;) {
        Touched other = copy_touched(kernel, touched);
        walk_block(kernel, &other, inst->blocks[0]);
        again = false;
        if (inst->op == OP_IF) {
            walk_block(kernel, touched, inst->blocks[1]);
        } else if (inst->op == OP_WHILE) {
            again = merge(kernel, touched, &other);
            walk_block(kernel, &other, inst->blocks[1]);
        }
        again |= merge(kernel, touched, &other) && inst->op != OP_IF;
    }
    for (int i = 0; i < ARGUMENT_BITS; i++)
        if (touched->only_through[i] && is_defined_inside(touched->only_through[i], inst))
            touched->only_through[i] = NULL;
}

static void walk_block(Kernel *kernel, Touched *touched, Block *block) {
    FOR_EACH_INST (inst, block) {
        if (is_control_flow(inst)) {
            walk_control_flow(kernel, touched, inst);
        } else if (inst->op == OP_BARRIER || inst->op == OP_AWAIT) {
            clear(kernel, touched);
        } else if (has_flag(inst, READS_MEMORY) || inst->op == OP_STORE) {
            touch_global(kernel, touched, inst);
        } else {
            touch_shared(kernel, touched, inst);
        }
    }
    /* The next iteration's pointers go by the same names. */
    for (int i = 0; i < ARGUMENT_BITS; i++) {
        const Value *pointers = touched->only_through[i];
        if (pointers && defining_block(pointers) == block && !moves_clear(kernel, pointers, block->owner))
            touched->only_through[i] = NULL;
    }
}

void insert_barriers(Kernel *kernel) {
    Touched touched = {.shared = NEW_ARRAY(kernel->compiler, uint8_t, kernel->allocations.count)};
    walk_block(kernel, &touched, kernel->function->body);
}
