/* What warps do together: the sixteen barriers of a block, a warpgroup's lockstep, and its share of
 * registers. */
#include "machine.h"
#include "parser.h"

void join(Knowledge *into, const Knowledge *from) {
    for (int i = 0; i < AGENTS; i++) {
        into->seen[i] = into->seen[i] > from->seen[i] ? into->seen[i] : from->seen[i];
        into->fenced[i] = into->fenced[i] > from->fenced[i] ? into->fenced[i] : from->fenced[i];
    }
}

void publish(const Step *step, Knowledge *into) {
    join(into, &step->warp->known);
    into->seen[step->warp->index] = step->shared.clock;
}

static void open_barrier(Step *step, Barrier *barrier) {
    for (Warp *warp = step->warps; warp < step->warps + step->warp_count; warp++) {
        if (warp->barrier == barrier) {
            join(&warp->known, &barrier->known);
            warp->barrier_outcome = barrier->has_true_predicate;
            warp->barrier = NULL;
        }
    }
    *barrier = (Barrier){0};
}

/* Unless warps have roles, all must meet at one instruction, though hardware would let them exit instead. */
static void check_meeting(Step *step, Warp *waiting) {
    step->warp = waiting;
    step->instruction = waiting->stopped_at;
    for (const Warp *warp = step->warps; warp < step->warps + step->warp_count; warp++) {
        if (!warp->alive)
            fault(step, 0, CUDA_ERROR_LAUNCH_FAILED,
                  "barrier divergence: some warps exit while others wait here");
        if (warp->barrier && warp->stopped_at != waiting->stopped_at)
            fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "barrier divergence: another warp waits at PTX line %u",
                  warp->stopped_at->line);
    }
}

void complete_block_barrier(Step *step) {
    Warp *first = step->warps;
    while (!first->alive)
        first++;
    if (!first->barrier || first->barrier->expected)
        return;
    if (!step->launch.kernel->has_partial_barriers)
        check_meeting(step, first);
    for (const Warp *warp = first; warp < step->warps + step->warp_count; warp++)
        if (warp->alive && warp->barrier != first->barrier)
            return;
    open_barrier(step, &step->barriers[first->barrier - step->barriers]);
    shared_barrier(step);
}

enum { SYNC, ARRIVE, REDUCE };

static void reach_barrier(Step *step, bool predicate) {
    Warp *warp = step->warp;
    if (step->mask != warp->present)
        fault(step, first_lane(warp->present & ~step->mask), CUDA_ERROR_LAUNCH_FAILED,
              "barrier divergence: this thread misses a barrier that others in its warp reach");
    const bool is_counted = step->instruction->input_count >= 2;
    const uint32_t number = (uint32_t)step->in[0][0];
    const uint32_t threads = is_counted ? (uint32_t)step->in[1][0] : 0;
    if (number >= BARRIERS || threads % LANES || (is_counted && !threads))
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "there is no barrier %u of %u threads", number, threads);
    Barrier *barrier = &step->barriers[number];
    if (barrier->arrived && barrier->expected != threads / LANES)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED,
              "barrier divergence: another warp gave barrier %u another thread count", number);
    barrier->expected = threads / LANES;
    publish(step, &barrier->known);
    barrier->has_true_predicate |= predicate;
    if (step->instruction->variant != ARRIVE) {
        warp->barrier = barrier;
        step->turn = TURN_ENDS;
    }
    step->idle_rounds = 0;
    if (++barrier->arrived == barrier->expected)
        open_barrier(step, barrier);
}

static void run_barrier(Step *step) {
    reach_barrier(step, false);
}

/* A warp runs it twice: to arrive, and once the barrier has opened, to take the result. */
static void run_reducing_barrier(Step *step) {
    Warp *warp = step->warp;
    warp->is_reducing = !warp->is_reducing;
    if (warp->is_reducing) {
        reach_barrier(step, (true_lanes(step->in[2]) & step->mask) != 0);
        step->turn = TURN_ENDS_AND_REPEATS;
    }
    FOR_EACH_BIT (lane, step->mask)
        step->out[0][lane] = warp->barrier_outcome;
}

static void decode_reducing_barrier(Parser *parser) {
    parser->instruction->converges = true;
    parser->instruction->variant = REDUCE;
    parser->kernel->has_partial_barriers = true;
    need_choice(parser, "or");
    read_output(parser, PRED);
    read_input(parser, U32);
    read_input(parser, U32);
    read_input(parser, PRED);
}

static void decode_barrier(Parser *parser) {
    parser->instruction->converges = true;
    parser->instruction->variant = (uint8_t)need_choice(parser, "sync arrive");
    if (take(parser, "cta"))
        require(parser, 0, 78);
    if (parser->mnemonic.start[3] != '.')
        take(parser, "aligned");
    if (strtoul(parser->token.start, NULL, 0) >= BARRIERS)
        refuse(parser, "barriers are numbered from 0 to 15");
    read_input(parser, U32);
    if (parser->instruction->variant == ARRIVE || word_is(parser->token, ",")) {
        read_input(parser, U32);
        parser->kernel->has_partial_barriers = true;
    }
}

/* The warps run one at a time, so the first to get this far leaves a record for the others to match. */
void check_warpgroup(Step *step, uint64_t first_operand, uint64_t second_operand) {
    const uint32_t group = step->warp->index / WARPGROUP;
    const uint32_t position = step->warp->group_steps++;
    check_present(step, ALL_LANES);
    if ((group + 1) * WARPGROUP > step->warp_count)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "warpgroup divergence: this warp is not in a group of four");
    if (position == step->group_steps[group].count)
        *PUSH(step->group_steps[group]) = (GroupStep){step->instruction, {first_operand, second_operand}};
    const GroupStep *first = &step->group_steps[group].items[position];
    if (first->instruction != step->instruction)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "warpgroup divergence: another warp ran PTX line %u instead",
              first->instruction->line);
    if (first->operands[0] != first_operand || first->operands[1] != second_operand)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "warpgroup divergence: another warp gave other descriptors");
}

void check_warpgroups_finished(Step *step) {
    for (uint32_t i = 0; i < step->warp_count; i++) {
        step->warp = &step->warps[i];
        if (step->warp->group_steps < step->group_steps[i / WARPGROUP].count) {
            step->instruction = step->group_steps[i / WARPGROUP].items[step->warp->group_steps].instruction;
            fault(step, 0, CUDA_ERROR_LAUNCH_FAILED,
                  "warpgroup divergence: this warp exits without running it");
        }
    }
}

/* A warp that asks for more waits until others have given up enough of what the block was launched with. */
static void run_setmaxnreg(Step *step) {
    const uint32_t wanted = (uint32_t)step->instruction->offset;
    const uint32_t held = step->warp->registers;
    if (step->instruction->variant ? wanted < held : wanted > held)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "setmaxnreg goes the wrong way from %u registers", held);
    if (wanted > held + step->spare_registers) {
        step->turn = TURN_ENDS_AND_REPEATS;
        return;
    }
    check_warpgroup(step, 0, 0);
    step->spare_registers += held - wanted;
    step->warp->registers = wanted;
    step->idle_rounds = 0;
}

static void decode_setmaxnreg(Parser *parser) {
    Instruction *instruction = parser->instruction;
    if (!parser->program->is_specific)
        refuse(parser, "requires a .target such as sm_90a");
    instruction->variant = (uint8_t)need_choice(parser, "dec inc");
    need_choice(parser, "sync");
    need_choice(parser, "aligned");
    instruction->converges = true;
    parser->kernel->has_partial_barriers = true;
    instruction->offset = (int64_t)read_literal(parser);
    if (instruction->offset < 24 || instruction->offset > 256 || instruction->offset % 8)
        refuse(parser, "takes a multiple of 8 from 24 to 256");
}

const Opcode barrier_opcodes[] = {
    {.name = "bar.red", .types = SET(PRED), .run = run_reducing_barrier, .decode = decode_reducing_barrier},
    {.name = "bar", .types = 0, .run = run_barrier, .decode = decode_barrier},
    {.name = "barrier", .types = 0, .run = run_barrier, .decode = decode_barrier, .sm = 0, .isa = 60},
    {.name = "setmaxnreg",
     .types = SET(U32),
     .run = run_setmaxnreg,
     .decode = decode_setmaxnreg,
     .sm = 90,
     .isa = 80},
    {0},
};
