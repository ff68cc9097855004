/* Checks a finished schedule's waits, fences and barriers, without any of the reasoning that placed them. It
 * follows the code along a few paths, works out the slots and phases on the way, and tracks each slot of
 * shared memory. The rules:
 *
 *   - A slot is read only once its copy has been waited for, and a barrier has followed any thread's write.
 *   - wgmma and TMA read what threads wrote only after a proxy fence.
 *   - A slot is written only once every warp is known to have finished with whatever was in those bytes.
 *   - A dot's sum is read only once the dot has been waited for.
 *   - Nothing touches an argument that TMA is still storing to, and no such store outlives the kernel.
 *   - Warpgroups that take turns pass and take by turns, and meet at no other barrier meanwhile.
 *   - A producer with a warp of its own knows only what its barriers and mbarriers have told it.
 *   - No wait is for a phase of an mbarrier that will not end.
 *
 * Data decides no slot, so every path takes whichever arms and numbers of iterations it likes. */
#include "gpu/schedule.h"

enum { PATHS = 8, STEPS_IN_FULL = 1 << 16 };

/* Who may still be reading a cell. */
typedef enum {
    READERS_NONE,
    READERS_ACTIVE,
    READERS_ARRIVED, /* They have finished, and said so at an mbarrier... */
    READERS_AWAITED, /* ...which the producer has waited on. Other warps do not know. */
} Readers;

/* What the async proxy sees of threads' writes. Each thread fences only its own, so a barrier must follow. */
typedef enum { FENCING_DONE, FENCING_NEEDED, FENCING_BEFORE_BARRIER } Fencing;

typedef enum { TURNS_NONE, TURN_HELD, TURN_PASSED } Turns;

/* One slot of a buffer, or the whole of any other allocation. Copies and dots count from 1, so 0 is none. */
typedef struct Cell {
    int offset, bytes;
    bool has_contents;  /* Cleared when another allocation takes these bytes. */
    bool needs_barrier; /* A thread has written it, and the others may not see that yet. */
    Fencing fencing;
    int copy_group;              /* Of the cp.async that is filling it. */
    struct Cell *filled;         /* The mbarrier that ends the TMA copy that is filling it. */
    int last_dot;                /* That is reading it. */
    bool is_being_stored;        /* By TMA. */
    Readers readers[ROLE_COUNT]; /* As each role knows. To the producer, a thread that writes counts too. */
    struct Cell *released;       /* The mbarrier at which they arrived. */
    struct {
        int expected, arrived, phases_ended;
    } mbarrier;
} Cell;

/* What a path knows of a value. */
typedef struct {
    bool is_known;
    int64_t number;
    Cell *cell; /* Of a shared tile; the first of a buffer. */
    int dot;    /* That computes it. */
} Known;

typedef struct {
    Schedule *schedule;
    const Inst *inst;
    int number;
    uint32_t random;
    int steps;
    Known *known_values; /* By value id. */
    Cell **cells_by_allocation;
    VECTOR(Cell *) cells;
    int groups_committed;
    int dots_issued, dots_finished;
    Turns turns;
    bool is_producer_busy;       /* Since the last barrier of both roles. */
    uint64_t unfenced_arguments; /* Stored to since the last fence that covered global memory. */
    uint64_t pending_arguments;  /* That TMA is storing to. */
} Path;

static void require(const Path *path, bool holds, const char *problem) {
    if (!holds)
        fail_internal(path->schedule->compiler, path->inst->span, "malformed schedule at %s: %s",
                      op_info[path->inst->op].text, problem);
}

static Known *known_of(const Path *path, const Value *value) {
    return &path->known_values[value->id];
}

static Cell *cell_at(const Path *path, int index) {
    Cell *cell = known_of(path, operand(path->inst, index))->cell;
    require(path, cell != NULL, "an operand has no shared memory");
    return cell;
}

/* The cells of the current instruction's own allocation. */
static Cell *own_cells(Path *path, int count, int bytes) {
    Compiler *compiler = path->schedule->compiler;
    const Allocation *allocation = placement_of(path->schedule, result(path->inst))->allocation;
    require(path, allocation && count * bytes <= allocation->bytes, "it has too little shared memory");
    Cell **cells = &path->cells_by_allocation[allocation->index];
    if (*cells)
        return *cells;
    *cells = NEW_ARRAY(compiler, Cell, count);
    for (int i = 0; i < count; i++) {
        (*cells)[i] = (Cell){.offset = allocation->offset + i * bytes, .bytes = bytes};
        PUSH(compiler, path->cells, *cells + i);
    }
    return *cells;
}

/* Reads and writes. */

static Role role_of(const Inst *inst) {
    return inst->attributes.flags & FLAG_PRODUCER_ROLE ? ROLE_PRODUCER : ROLE_CONSUMERS;
}

static void note_readers(Cell *cell) {
    for (Role role = 0; role < ROLE_COUNT; role++)
        cell->readers[role] = READERS_ACTIVE;
}

/* Returns whether they were in that state, as far as either role knew. */
static bool advance_readers(Cell *cell, Readers from, Readers to) {
    bool were = false;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        if (cell->readers[role] == from) {
            cell->readers[role] = to;
            were = true;
        }
    }
    return were;
}

static void prepare_read(const Path *path, const Cell *cell) {
    require(path, !cell->copy_group && !cell->filled,
            "missing wait: it reads a slot that is still being filled");
    require(path, cell->has_contents, "it reads shared memory that holds something else");
    require(path, !cell->needs_barrier,
            "missing barrier: it reads what another thread may not have written yet");
}

static void read_by_threads(const Path *path, Cell *cell) {
    prepare_read(path, cell);
    note_readers(cell);
}

static void prepare_async_read(const Path *path, const Cell *cell) {
    prepare_read(path, cell);
    require(path, cell->fencing == FENCING_DONE, "missing fence: the async proxy reads what threads wrote");
}

static void prepare_write(const Path *path, Cell *target) {
    bool is_producer = path->inst->op == OP_COPY_TENSOR || path->inst->attributes.flags & FLAG_PRODUCER;
    Readers harmless = is_producer ? READERS_AWAITED : READERS_NONE;
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->offset >= target->offset + target->bytes || target->offset >= cell->offset + cell->bytes)
            continue;
        require(path, !cell->last_dot, "slot reused early: a dot is still reading it");
        require(path, !cell->is_being_stored, "slot reused early: TMA is still storing it");
        Readers readers = cell->readers[role_of(path->inst)];
        require(path, readers == READERS_NONE || readers == harmless,
                "slot reused early: another warp may still be reading it");
        require(path, !cell->copy_group && !cell->filled,
                "missing wait: an earlier copy is still filling it");
        require(path, !cell->needs_barrier, "missing barrier: another thread may still be writing it");
        cell->has_contents = false;
    }
    *target = (Cell){.offset = target->offset, .bytes = target->bytes, .has_contents = true};
}

static void note_written(Cell *cell) {
    cell->needs_barrier = true;
    cell->fencing = FENCING_NEEDED;
    cell->readers[ROLE_PRODUCER] = READERS_ACTIVE;
}

static void write_by_threads(const Path *path, Cell *cell) {
    prepare_write(path, cell);
    note_written(cell);
}

static void pass_barrier(Path *path) {
    bool has_both_roles = path->inst->attributes.flags & FLAG_BOTH_ROLES;
    path->is_producer_busy &= !has_both_roles;
    require(path, path->turns == TURNS_NONE, "a warpgroup that waits for its turn would miss a barrier");
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        cell->needs_barrier = false;
        cell->readers[ROLE_CONSUMERS] = READERS_NONE;
        if (has_both_roles)
            cell->readers[ROLE_PRODUCER] = READERS_NONE;
        if (cell->fencing == FENCING_BEFORE_BARRIER)
            cell->fencing = FENCING_DONE;
    }
}

static void pass_fence(Path *path) {
    for (int i = 0; i < path->cells.count; i++)
        if (path->cells.items[i]->fencing == FENCING_NEEDED)
            path->cells.items[i]->fencing = FENCING_BEFORE_BARRIER;
    if (path->inst->attributes.flags & FLAG_GLOBAL)
        path->unfenced_arguments = 0;
}

/* An instruction that passes values between warps writes its scratch, has a barrier of its own, and reads. */
static void use_scratch(Path *path) {
    Cell *cell = own_cells(path, 1, placement_of(path->schedule, result(path->inst))->allocation->bytes);
    prepare_write(path, cell);
    pass_barrier(path);
    note_readers(cell);
}

/* Copies. */

static void wait_for_copies(const Path *path) {
    int landed = path->groups_committed - path->inst->attributes.pending;
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->copy_group && cell->copy_group <= landed) {
            cell->copy_group = 0;
            note_written(cell);
        }
    }
}

static void arrive(const Path *path, Cell *cell, int count) {
    prepare_read(path, cell);
    require(path, cell->mbarrier.expected > 0, "it arrives at memory that is no mbarrier");
    cell->mbarrier.arrived += count;
    require(path, cell->mbarrier.arrived <= cell->mbarrier.expected, "an mbarrier gets too many arrivals");
    if (cell->mbarrier.arrived == cell->mbarrier.expected) {
        cell->mbarrier.arrived = 0;
        cell->mbarrier.phases_ended++;
    }
}

static bool may_touch(const Path *path, uint64_t arguments) {
    return with_aliases(path->schedule, arguments_of(path->schedule, path->inst)) & arguments;
}

static void start_tensor_copy(const Path *path) {
    require(path, !may_touch(path, path->unfenced_arguments),
            "missing fence: TMA may read what this kernel stored");
    Cell *mbarrier = cell_at(path, TENSOR_MBARRIER);
    prepare_async_read(path, mbarrier);
    require(path, mbarrier->readers[role_of(path->inst)] != READERS_ACTIVE,
            "missing barrier: the producer may not see the mbarrier yet");
    arrive(path, mbarrier, 1);
    Cell *tile = cell_at(path, TENSOR_DESTINATION);
    prepare_write(path, tile);
    tile->filled = mbarrier;
}

/* It speaks for the copies that are in no group yet. */
static void signal_copies(const Path *path) {
    Cell *mbarrier = cell_at(path, SIGNAL_MBARRIER);
    arrive(path, mbarrier, 1 << LANE_BITS);
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->copy_group > path->groups_committed) {
            cell->copy_group = 0;
            cell->filled = mbarrier;
        }
    }
}

static void release_slots(const Path *path) {
    Cell *mbarrier = cell_at(path, MBARRIER);
    arrive(path, mbarrier, warp_count(path->schedule));
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (advance_readers(cell, READERS_ACTIVE, READERS_ARRIVED))
            cell->released = mbarrier;
    }
}

static void wait_on_mbarrier(const Path *path) {
    const Cell *mbarrier = cell_at(path, MBARRIER);
    const Known *parity = known_of(path, operand(path->inst, MBARRIER_PARITY));
    int ended = mbarrier->mbarrier.phases_ended;
    prepare_read(path, mbarrier);
    require(path, parity->is_known && ended > 0 && parity->number == (ended - 1) % 2,
            "it waits for a phase that will not end");

    bool is_producer_alone = path->inst->attributes.flags & FLAG_PRODUCER;
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->filled == mbarrier && !is_producer_alone && !mbarrier->mbarrier.arrived)
            cell->filled = NULL;
        if (cell->released == mbarrier)
            advance_readers(cell, READERS_ARRIVED, is_producer_alone ? READERS_AWAITED : READERS_NONE);
    }
}

static int count_mbarriers(const Inst *inst) {
    return operand(inst, MBARRIER)->inst->attributes.slots;
}

static void init_mbarriers(const Path *path) {
    Cell *mbarriers = cell_at(path, MBARRIER);
    for (int i = 0; i < count_mbarriers(path->inst); i++) {
        write_by_threads(path, &mbarriers[i]);
        mbarriers[i].mbarrier.expected = path->inst->attributes.arrivals;
    }
}

/* The copies that are left were for iterations past the end, and their conditions were false. */
static void invalidate_mbarriers(const Path *path) {
    require(path, !path->is_producer_busy, "missing barrier: the producer may still be using the mbarrier");
    Cell *mbarriers = cell_at(path, MBARRIER);
    for (int i = 0; i < count_mbarriers(path->inst); i++) {
        for (int j = 0; j < path->cells.count; j++)
            if (path->cells.items[j]->filled == &mbarriers[i])
                path->cells.items[j]->filled = NULL;
        mbarriers[i].mbarrier.expected = 0;
    }
}

/* Stores by TMA. */

static void start_tensor_store(Path *path) {
    require(path, !may_touch(path, path->unfenced_arguments),
            "missing fence: TMA may overtake a thread's store");
    Cell *cell = cell_at(path, STORED_TILE);
    prepare_async_read(path, cell);
    cell->is_being_stored = true;
    path->pending_arguments |= arguments_of(path->schedule, path->inst);
}

/* Only one warp knows that they are done, so it still counts as a reader. */
static void wait_for_stores(Path *path) {
    if (path->inst->attributes.flags & FLAG_GLOBAL)
        path->pending_arguments = 0;
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->is_being_stored)
            note_readers(cell);
        cell->is_being_stored = false;
    }
}

static void check_stores_are_done(const Path *path) {
    const Inst *inst = path->inst;
    bool stores = inst->op == OP_STORE || inst->op == OP_STORE_TENSOR;
    if (has_flag(inst, READS_MEMORY) || (stores && !path->schedule->options->stores_once))
        require(path, !may_touch(path, path->pending_arguments), "missing wait: TMA is still storing there");
}

/* Dots. */

static void change_turns(Path *path, Turns from, Turns to) {
    require(path, path->turns == from, "a warpgroup acts out of turn");
    path->turns = to;
}

static void start_dot(Path *path) {
    const Inst *dot = path->inst;
    if (dot->attributes.flags & FLAG_TAKES_TURN)
        change_turns(path, TURN_PASSED, TURN_HELD);
    if (dot->attributes.flags & FLAG_PASSES_TURN)
        change_turns(path, TURN_HELD, TURN_PASSED);
    bool is_asynchronous = is_warpgroup_dot(path->schedule, dot);
    if (is_asynchronous)
        known_of(path, result(dot))->dot = ++path->dots_issued;
    for (int side = DOT_A; side <= DOT_B; side++) {
        if (!is_shared(path->schedule, operand(dot, side)))
            continue;
        Cell *cell = cell_at(path, side);
        if (is_asynchronous) {
            prepare_async_read(path, cell);
            cell->last_dot = path->dots_issued;
        } else {
            read_by_threads(path, cell);
        }
    }
}

/* A warp waits only for its own part of a dot, so the others still count as readers. */
static void wait_for_dots(Path *path) {
    path->dots_finished = larger(path->dots_finished, path->dots_issued - path->inst->attributes.pending);
    for (int i = 0; i < path->cells.count; i++) {
        Cell *cell = path->cells.items[i];
        if (cell->last_dot && cell->last_dot <= path->dots_finished) {
            cell->last_dot = 0;
            note_readers(cell);
        }
    }
}

/* A sum in flight may only go round a loop, or into a dot that adds to the same registers. */
static void check_sums_are_ready(const Path *path) {
    const Inst *inst = path->inst;
    const Inst *owner = inst->parent->owner;
    if (inst->op == OP_YIELD && owner && owner->op == OP_FOR)
        return;
    bool is_chained = is_warpgroup_dot(path->schedule, inst) && accumulates_in_place(path->schedule, inst);
    for (int i = 0; i < inst->operands.count; i++)
        if (!is_chained || i != DOT_ACCUMULATOR)
            require(path, known_of(path, operand(inst, i))->dot <= path->dots_finished,
                    "missing wait: it reads the sum of a dot that is still running");
}

/* Slots and phases. They take only a little arithmetic, on numbers that are too small to wrap. */

static Known number_known(int64_t number) {
    return (Known){.is_known = true, .number = number};
}

static Known evaluate(const Path *path) {
    enum { SMALL = 1 << 16 };
    const Inst *inst = path->inst;
    if (inst->op == OP_CONSTANT && inst->attributes.bits < SMALL)
        return number_known((int64_t)inst->attributes.bits);
    if (!has_flag(inst, ELEMENTWISE))
        return (Known){0};
    int64_t numbers[3] = {0};
    for (int i = 0; i < inst->operands.count; i++) {
        const Known *operand_known = known_of(path, operand(inst, i));
        if (!operand_known->is_known || operand_known->number >= SMALL)
            return (Known){0};
        numbers[i] = operand_known->number;
    }
    switch (inst->op) {
    case OP_ADD: return number_known(numbers[LEFT] + numbers[RIGHT]);
    case OP_XOR: return number_known(numbers[LEFT] ^ numbers[RIGHT]);
    case OP_EQ: return number_known(numbers[LEFT] == numbers[RIGHT]);
    case OP_CAST: return number_known(numbers[SOURCE]);
    case OP_SELECT:
        return number_known(numbers[numbers[SELECT_CONDITION] ? SELECT_IF_TRUE : SELECT_IF_FALSE]);
    default: return (Known){0};
    }
}

static Cell *find_slot(const Path *path) {
    const Known *index = known_of(path, operand(path->inst, SLOT_INDEX));
    int slots = operand(path->inst, SLOT_BUFFER)->inst->attributes.slots;
    require(path, index->is_known && index->number < slots, "the slot may be outside its buffer");
    return cell_at(path, SLOT_BUFFER) + index->number;
}

static Cell *define_shared_tile(Path *path) {
    const Inst *inst = path->inst;
    int bytes = tile_bytes(result(inst)->type);
    switch (inst->op) {
    case OP_BUFFER: return own_cells(path, inst->attributes.slots, bytes);
    case OP_SLOT: return find_slot(path);
    case OP_SHARE: {
        Cell *cell = own_cells(path, 1, bytes);
        write_by_threads(path, cell);
        return cell;
    }
    case OP_SHARE_INTO:
        write_by_threads(path, cell_at(path, SHARE_DESTINATION));
        return cell_at(path, SHARE_DESTINATION);
    default: return cell_at(path, SOURCE);
    }
}

static void define_results(Path *path) {
    const Inst *inst = path->inst;
    for (int i = 0; i < inst->results.count; i++)
        *known_of(path, inst->results.items[i]) = (Known){0};
    if (!inst->results.count)
        return;
    const Placement *placement = placement_of(path->schedule, result(inst));
    if (placement->storage == STORAGE_SHARED)
        known_of(path, result(inst))->cell = define_shared_tile(path);
    else if (placement->allocation)
        use_scratch(path);
    else if (!result(inst)->type.rank)
        *known_of(path, result(inst)) = evaluate(path);
}

static void follow_inst(Path *path) {
    const Inst *inst = path->inst;
    path->is_producer_busy |= role_of(inst) == ROLE_PRODUCER;
    check_stores_are_done(path);
    define_results(path);
    switch (inst->op) {
    case OP_FETCH:
    case OP_GATHER: read_by_threads(path, cell_at(path, SOURCE)); break;
    case OP_DOT: start_dot(path); break;
    case OP_WAIT_DOTS: wait_for_dots(path); break;
    case OP_BEGIN_TURNS: change_turns(path, TURNS_NONE, TURN_HELD); break;
    case OP_END_TURNS: change_turns(path, TURN_HELD, TURNS_NONE); break;
    case OP_BARRIER: pass_barrier(path); break;
    case OP_PROXY_FENCE: pass_fence(path); break;
    case OP_STORE:
    case OP_ATOMIC: path->unfenced_arguments |= arguments_of(path->schedule, inst); break;
    case OP_COPY_ASYNC:
        prepare_write(path, cell_at(path, COPY_DESTINATION));
        cell_at(path, COPY_DESTINATION)->copy_group = path->groups_committed + 1;
        break;
    case OP_COMMIT_COPIES: path->groups_committed++; break;
    case OP_WAIT_COPIES: wait_for_copies(path); break;
    case OP_COPY_TENSOR: start_tensor_copy(path); break;
    case OP_SIGNAL_COPIES: signal_copies(path); break;
    case OP_STORE_TENSOR: start_tensor_store(path); break;
    case OP_WAIT_STORES: wait_for_stores(path); break;
    case OP_MBARRIER_INIT: init_mbarriers(path); break;
    case OP_MBARRIER_INVAL: invalidate_mbarriers(path); break;
    case OP_MBARRIER_ARRIVE: release_slots(path); break;
    case OP_MBARRIER_WAIT: wait_on_mbarrier(path); break;
    default: break;
    }
}

/* Control flow. The first two paths take every loop in full, and always the same arm. The others choose at
 * random. */

static int choose_below(Path *path, int limit) {
    path->random = path->random * 1664525 + 1013904223;
    return (int)(path->random >> 16) % limit;
}

static int choose_arm(Path *path) {
    return path->number < 2 ? path->number : choose_below(path, 2);
}

/* In full is twice round the longest ring, for both parities of its mbarriers, and into a third. */
static int choose_trips(Path *path, const Inst *loop) {
    int full = 2;
    FOR_EACH_INST (inst, loop->blocks[0])
        if (inst->op == OP_SLOT)
            full = larger(full, 2 * operand(inst, SLOT_BUFFER)->inst->attributes.slots + 1);
    if (path->steps > STEPS_IN_FULL)
        return 1;
    return path->number < 2 ? full : choose_below(path, full + 1);
}

/* Passes one input of each channel to all of its outputs, all at once. */
static void pass_values(const Path *path, const Inst *inst, int input) {
    Known *passed = NEW_ARRAY(path->schedule->compiler, Known, inst->results.count);
    for (int i = 0; i < inst->results.count; i++)
        passed[i] = *known_of(path, *channel_of(inst, i).inputs[input]);
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        for (int output = 0; output < channel.output_count; output++)
            *known_of(path, channel.outputs[output]) = passed[i];
    }
}

static void follow_block(Path *path, const Block *block);

/* A `while` is left after its test. */
static void follow_loop(Path *path, const Inst *loop) {
    pass_values(path, loop, CHANNEL_INITIAL);
    for (int trips = choose_trips(path, loop); trips > 0; trips--) {
        for (int i = 0; i < loop->block_count; i++)
            follow_block(path, loop->blocks[i]);
        pass_values(path, loop, CHANNEL_YIELDED);
    }
    if (loop->op == OP_WHILE)
        follow_block(path, loop->blocks[WHILE_TEST]);
}

static void follow_branch(Path *path, const Inst *branch) {
    int arm = choose_arm(path);
    follow_block(path, branch->blocks[arm]);
    pass_values(path, branch, arm);
}

static void follow_block(Path *path, const Block *block) {
    FOR_EACH_INST (inst, block) {
        path->inst = inst;
        path->steps++;
        check_sums_are_ready(path);
        if (inst->op == OP_IF)
            follow_branch(path, inst);
        else if (is_control_flow(inst))
            follow_loop(path, inst);
        else
            follow_inst(path);
    }
}

void verify_order(Schedule *schedule) {
    Compiler *compiler = schedule->compiler;
    for (int number = 0; number < PATHS; number++) {
        Path path = {
            .schedule = schedule,
            .number = number,
            .random = (uint32_t)number,
            .known_values = NEW_ARRAY(compiler, Known, schedule->function->value_count),
            .cells_by_allocation = NEW_ARRAY(compiler, Cell *, schedule->allocations.count),
        };
        follow_block(&path, schedule->function->body);
        require(&path, path.dots_finished == path.dots_issued, "missing wait: a dot outlives the kernel");
        require(&path, !path.pending_arguments, "missing wait: a store outlives the kernel");
    }
}
