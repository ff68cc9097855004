/* A program is one sequence of steps to its author, but many threads to the GPU, and the thread that reads an
 * element is seldom the one that wrote it. This pass tracks what has been touched since the last barrier, in
 * shared memory by allocation and in global memory by argument, and puts a barrier before any instruction
 * that could overtake it. Where it needs none only because two arguments are apart, it records that.
 *
 * Where inline PTX may have sent threads different ways, a barrier could hang. There, as in Triton, the
 * author orders global memory. */
#include "gpu/schedule.h"
#include "opt/opt.h"

#include <stdlib.h>
#include <string.h>

/* What has been done to an allocation of shared memory. */
enum { READ = 1, WRITTEN = 2 };

/* What an access does to global memory. An atomic add whose result nobody reads only accumulates, and that
 * is one effect for each dtype. A sole store is known to be the only one to its elements. */
#define AS_ACCUMULATION(dtype, ...) EFFECT_ACCUMULATE_##dtype,
typedef enum {
    EFFECT_LOAD,
    EFFECT_STORE,
    EFFECT_SOLE_STORE,
    EFT_DTYPES(AS_ACCUMULATION) EFFECT_COUNT
} Effect;
#define BY_DTYPE(dtype, ...) [dtype] = EFFECT_ACCUMULATE_##dtype,
static const Effect accumulations[DTYPE_COUNT] = {EFT_DTYPES(BY_DTYPE)};

typedef struct {
    uint64_t arguments[EFFECT_COUNT];
    const Value *only_through[ARGUMENT_BITS]; /* For an argument: the private pointers of all its accesses. */
    uint8_t *shared;                          /* By allocation index. */
} Touched;

static Touched copy_touched(const Schedule *schedule, const Touched *touched) {
    Touched copy = *touched;
    copy.shared = NEW_ARRAY(schedule->compiler, uint8_t, schedule->allocations.count);
    memcpy(copy.shared, touched->shared, (size_t)schedule->allocations.count);
    return copy;
}

static uint64_t touched_arguments(const Touched *touched) {
    uint64_t arguments = 0;
    for (Effect effect = 0; effect < EFFECT_COUNT; effect++)
        arguments |= touched->arguments[effect];
    return arguments;
}

/* Comes before the access is added to `arguments`. Returns whether the argument ceased to be private. */
static bool note_pointers(Touched *touched, int argument, const Value *pointers) {
    const Value **only = &touched->only_through[argument];
    if (!(touched_arguments(touched) & argument_bit(argument))) {
        *only = pointers;
        return false;
    }
    if (!*only || *only == pointers)
        return false;
    *only = NULL;
    return true;
}

/* Returns whether `into` grew. */
static bool merge(const Schedule *schedule, Touched *into, const Touched *from) {
    bool grew = false;
    FOR_EACH_ARGUMENT (argument, touched_arguments(from))
        grew |= note_pointers(into, argument, from->only_through[argument]);
    for (Effect effect = 0; effect < EFFECT_COUNT; effect++) {
        grew |= (from->arguments[effect] & ~into->arguments[effect]) != 0;
        into->arguments[effect] |= from->arguments[effect];
    }
    for (int i = 0; i < schedule->allocations.count; i++) {
        grew |= (from->shared[i] & ~into->shared[i]) != 0;
        into->shared[i] |= from->shared[i];
    }
    return grew;
}

static void clear(const Schedule *schedule, Touched *touched) {
    memset(touched->shared, 0, (size_t)schedule->allocations.count);
    *touched = (Touched){.shared = touched->shared};
}

static void add_barrier(Schedule *schedule, Touched *touched, Inst *before) {
    Builder builder = builder_before(schedule->function, before);
    build_inst(&builder, OP_BARRIER, 0, NULL);
    clear(schedule, touched);
}

/* Shared memory. */

/* A ring's own slots are kept apart by its waits. */
static void prepare_write(Schedule *schedule, Touched *touched, Inst *inst, const Allocation *target) {
    for (int i = 0; i < schedule->allocations.count; i++) {
        const Allocation *other = schedule->allocations.items[i];
        bool is_own_ring = other == target && is_copy(inst);
        if (touched->shared[i] && overlaps(other, target) && !is_own_ring)
            add_barrier(schedule, touched, inst);
    }
}

static void read_shared_operands(Schedule *schedule, Touched *touched, Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++) {
        const Placement *source = placement_of(schedule, operand(inst, i));
        if (source->storage == STORAGE_SHARED && touched->shared[source->allocation->index] & WRITTEN)
            add_barrier(schedule, touched, inst);
    }
    for (int i = 0; i < inst->operands.count; i++) {
        const Placement *source = placement_of(schedule, operand(inst, i));
        if (source->storage == STORAGE_SHARED)
            touched->shared[source->allocation->index] |= READ;
    }
}

static void touch_shared(Schedule *schedule, Touched *touched, Inst *inst) {
    bool is_signal = inst->op == OP_MBARRIER_ARRIVE || inst->op == OP_SIGNAL_COPIES;
    if (is_signal || inst->op == OP_MBARRIER_WAIT || inst->op == OP_WAIT_COPIES)
        return;
    if (is_copy(inst) || inst->op == OP_MBARRIER_INIT) {
        prepare_write(schedule, touched, inst,
                      placement_of(schedule, operand(inst, COPY_DESTINATION))->allocation);
        return;
    }
    if (inst->op == OP_BUFFER || (inst->results.count && only_names_memory(schedule, inst)))
        return;
    if (inst->op != OP_SHARE_INTO)
        read_shared_operands(schedule, touched, inst);
    const Placement *made = inst->results.count ? placement_of(schedule, result(inst)) : NULL;
    if (!made || !made->allocation)
        return;

    prepare_write(schedule, touched, inst, made->allocation);
    if (made->storage == STORAGE_SHARED) {
        touched->shared[made->allocation->index] |= WRITTEN;
        return;
    }
    /* Scratch is written, then read after a barrier of the instruction's own. */
    clear(schedule, touched);
    touched->shared[made->allocation->index] |= READ;
}

/* Global memory. */

static Effect effect_of(const Schedule *schedule, const Inst *access) {
    if (access->op == OP_LOAD || is_copy(access))
        return EFFECT_LOAD;
    if (access->op == OP_ATOMIC && access->attributes.atomic.kind == ATOMIC_ADD &&
        is_unused(schedule, access))
        return accumulations[result(access)->type.dtype];
    return access->op == OP_STORE && schedule->options->stores_once ? EFFECT_SOLE_STORE : EFFECT_STORE;
}

/* Loads commute with loads, sole stores with sole stores, and accumulations with those of their dtype.
 * Nothing else does. */
static bool commute(Effect a, Effect b) {
    return a == b && a != EFFECT_STORE;
}

static bool is_scalar_release(const Inst *access) {
    return access->op == OP_ATOMIC && element_count(result(access)->type) == 1 &&
           access->attributes.atomic.ordering & ORDER_RELEASE;
}

/* The pointers of a load or store, if no address is used by two threads; else NULL. Of the threads that hold
 * an element all load it, but only one stores it. */
static const Value *private_pointers(Schedule *schedule, const Inst *access) {
    const Value *pointers = pointers_of(access);
    if ((access->op != OP_LOAD && access->op != OP_STORE) || !pointers->type.rank)
        return NULL;
    if (access->op == OP_LOAD && is_replicated(schedule, pointers))
        return NULL;
    return reach_if_apart(&schedule->facts[pointers->id], pointers->type) ? pointers : NULL;
}

/* The arguments with an earlier access that this one must not overtake, were they to meet. A thread needs no
 * barrier to follow itself, so a tile can be updated in place without one. */
static uint64_t find_conflicts(const Touched *touched, Effect effect, const Value *pointers) {
    uint64_t conflicts = 0;
    for (Effect earlier = 0; earlier < EFFECT_COUNT; earlier++)
        if (!commute(earlier, effect))
            conflicts |= touched->arguments[earlier];
    FOR_EACH_ARGUMENT (argument, conflicts)
        if (pointers && touched->only_through[argument] == pointers)
            conflicts &= ~argument_bit(argument);
    return conflicts;
}

/* An element-wise kernel may be given one tensor as input and output: each thread still follows itself. */
static void assume_no_conflict(Schedule *schedule, const Touched *touched, const Inst *access,
                               uint64_t conflicts) {
    const Value *pointers = private_pointers(schedule, access);
    uint64_t alike = 0;
    FOR_EACH_ARGUMENT (argument, conflicts) {
        const Value *earlier = touched->only_through[argument];
        if (pointers && earlier && differ_only_in_argument(schedule, earlier, pointers))
            alike |= argument_bit(argument);
    }
    assume_apart_or_equal(schedule, arguments_of(schedule, access), alike);
    assume_apart(schedule, arguments_of(schedule, access), conflicts & ~alike);
}

static void touch_global(Schedule *schedule, Touched *touched, Inst *access) {
    uint64_t arguments = arguments_of(schedule, access);
    Effect effect = effect_of(schedule, access);
    const Value *pointers = private_pointers(schedule, access);
    uint64_t conflicts = find_conflicts(touched, effect, pointers);
    /* A scalar atomic that releases speaks for all that the program did before it. */
    bool publishes = is_scalar_release(access) && touched_arguments(touched);
    bool must_wait = publishes || conflicts & with_aliases(schedule, arguments);
    if (must_wait && !is_under_divergence(schedule, access))
        add_barrier(schedule, touched, access);
    else if (!must_wait)
        assume_no_conflict(schedule, touched, access, conflicts);

    touch_shared(schedule, touched, access);
    /* A result that one thread hands to the others has passed a barrier by then. */
    if (access->results.count && placement_of(schedule, result(access))->allocation)
        return;
    FOR_EACH_ARGUMENT (argument, arguments)
        note_pointers(touched, argument, pointers);
    touched->arguments[effect] |= arguments;
}

/* It counts as a store through every argument. */
static void touch_everything(Schedule *schedule, Touched *touched, Inst *inst) {
    if (touched_arguments(touched) && !is_under_divergence(schedule, inst))
        add_barrier(schedule, touched, inst);
    memset((void *)touched->only_through, 0, sizeof touched->only_through);
    touched->arguments[EFFECT_STORE] = UINT64_MAX;
}

/* Control flow. */

static void walk_block(Schedule *schedule, Touched *touched, Block *block);

/* What is written before a loop needs one barrier, not one in each iteration. */
static void enter_loop(Schedule *schedule, Touched *touched, Inst *loop) {
    FOR_EACH_INST (inst, loop->blocks[0])
        if (inst->op == OP_WAIT_COPIES)
            return;
    bool has_stored = touched->arguments[EFFECT_STORE] || touched->arguments[EFFECT_SOLE_STORE];
    bool is_written = has_stored && contains_flag(loop, READS_MEMORY);
    for (int i = 0; i < schedule->allocations.count; i++)
        is_written |= touched->shared[i] & WRITTEN;
    if (is_written && !is_under_divergence(schedule, loop))
        add_barrier(schedule, touched, loop);
}

/* Goes round until an iteration leaves nothing new for the next to meet. A `while` is left after its test. */
static void walk_loop(Schedule *schedule, Touched *touched, Inst *loop) {
    enter_loop(schedule, touched, loop);
    for (bool grew = true; grew;) {
        Touched inside = copy_touched(schedule, touched);
        grew = false;
        for (int i = 0; i < loop->block_count; i++) {
            walk_block(schedule, &inside, loop->blocks[i]);
            grew |= merge(schedule, touched, &inside);
        }
    }
}

static void walk_branch(Schedule *schedule, Touched *touched, Inst *branch) {
    Touched taken = copy_touched(schedule, touched);
    walk_block(schedule, &taken, branch->blocks[IF_THEN]);
    walk_block(schedule, touched, branch->blocks[IF_ELSE]);
    merge(schedule, touched, &taken);
}

static void walk_control_flow(Schedule *schedule, Touched *touched, Inst *inst) {
    bool parts_threads = may_diverge(schedule, inst) && !is_under_divergence(schedule, inst);
    if (parts_threads && touched_arguments(touched))
        add_barrier(schedule, touched, inst);
    if (inst->op == OP_IF)
        walk_branch(schedule, touched, inst);
    else
        walk_loop(schedule, touched, inst);
    for (int i = 0; i < ARGUMENT_BITS; i++)
        if (touched->only_through[i] && is_defined_inside(touched->only_through[i], inst))
            touched->only_through[i] = NULL;
}

/* Whether each iteration's pointers lie wholly beyond those of the one before. */
static bool moves_clear(const Schedule *schedule, const Value *pointers, const Inst *loop) {
    int64_t advance;
    if (!loop || loop->op != OP_FOR || !find_advance(pointers, loop, &advance))
        return false;
    return (uint64_t)llabs(advance) >= reach_if_apart(&schedule->facts[pointers->id], pointers->type);
}

static void walk_block(Schedule *schedule, Touched *touched, Block *block) {
    FOR_EACH_INST (inst, block) {
        if (is_control_flow(inst))
            walk_control_flow(schedule, touched, inst);
        else if (inst->op == OP_BARRIER)
            clear(schedule, touched);
        else if (inst->op == OP_INLINE_PTX && is_volatile(inst))
            touch_everything(schedule, touched, inst);
        else if (has_flag(inst, READS_MEMORY) || inst->op == OP_STORE)
            touch_global(schedule, touched, inst);
        else
            touch_shared(schedule, touched, inst);
    }
    /* The next iteration's pointers go by the same names. */
    for (int i = 0; i < ARGUMENT_BITS; i++) {
        const Value *pointers = touched->only_through[i];
        if (pointers && defining_block(pointers) == block && !moves_clear(schedule, pointers, block->owner))
            touched->only_through[i] = NULL;
    }
}

void insert_barriers(Schedule *schedule) {
    Touched touched = {.shared = NEW_ARRAY(schedule->compiler, uint8_t, schedule->allocations.count)};
    walk_block(schedule, &touched, schedule->function->body);
}
