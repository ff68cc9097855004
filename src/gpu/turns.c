/* Two warpgroups that run in step both want the tensor cores at once, and then both leave them idle. In a
 * loop with a softmax between two dots, they therefore take turns, so that one's softmax overlaps the other's
 * dots (the ping-pong schedule of Shah et al., "FlashAttention-3", 2024):
 *
 *     for i:  dot;  pass the turn;  softmax;  take the turn;  dot */
#include "gpu/schedule.h"

/* Whether all warps must meet in it. One that waits for its turn would never come. */
static bool has_barrier(Schedule *schedule, const Block *block) {
    FOR_EACH_INST (inst, block) {
        const Placement *made = inst->results.count ? placement_of(schedule, result(inst)) : NULL;
        if (inst->op == OP_BARRIER || (made && made->allocation && made->storage != STORAGE_SHARED))
            return true;
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            if (has_barrier(schedule, inst->blocks[i]))
                return true;
    }
    return false;
}

/* A loop's two dots, with a reduction between them. */
typedef struct {
    Inst *leading, *trailing;
} Phases;

static bool is_acquire(const Inst *inst) {
    return inst->op == OP_MBARRIER_WAIT && inst->attributes.flags & FLAG_PRODUCER;
}

/* The producer must wait for a free slot only after both, or it would hold up its own softmax. */
static bool find_phases(const Schedule *schedule, const Inst *loop, Phases *phases) {
    *phases = (Phases){0};
    bool reduces = false;
    FOR_EACH_INST (inst, loop->blocks[BODY]) {
        if (is_acquire(inst) && !phases->trailing)
            return false;
        reduces |= inst->op == OP_REDUCE && phases->leading;
        if (!is_warpgroup_dot(schedule, inst))
            continue;
        if (phases->trailing || (phases->leading && !reduces))
            return false;
        *(phases->leading ? &phases->trailing : &phases->leading) = inst;
    }
    return phases->trailing != NULL;
}

/* Smaller tiles leave room for a second program on the multiprocessor, which fills the gaps better. */
static bool fills_registers(const Schedule *schedule, const Inst *loop, Phases phases) {
    int sums = carried_registers(schedule, loop) + float_registers(schedule, result(phases.leading));
    return sums >= HALF_THE_REGISTERS &&
           sums + float_registers(schedule, operand(phases.trailing, DOT_A)) <= SUM_REGISTERS;
}

static bool plan_turns(const Schedule *schedule, const Inst *loop, Phases *phases) {
    bool has_two_warpgroups = schedule->thread_bits == WARPGROUP_BITS + 1 && !schedule->may_vary;
    if (!has_two_warpgroups || !loop || loop->op != OP_FOR || !find_lone_tma_ring(schedule, loop))
        return false;
    return find_phases(schedule, loop, phases) && fills_registers(schedule, loop, *phases);
}

bool suits_turns(const Schedule *schedule, const Inst *loop) {
    return plan_turns(schedule, loop, &(Phases){0});
}

static void add_turns(Inst *loop, void *context) {
    Schedule *schedule = context;
    Phases phases;
    if (!plan_turns(schedule, loop, &phases) || has_barrier(schedule, loop->blocks[BODY]))
        return;

    phases.leading->attributes.flags |= FLAG_PASSES_TURN;
    phases.trailing->attributes.flags |= FLAG_TAKES_TURN;
    Builder before = builder_before(schedule->function, loop);
    build_inst(&before, OP_BEGIN_TURNS, 0, NULL);
    Builder after = builder_before(schedule->function, loop->next);
    build_inst(&after, OP_END_TURNS, 0, NULL);
}

void insert_turns(Schedule *schedule) {
    visit_insts(schedule->function->body, add_turns, schedule);
}
