/* Runs a grid: one block after another, and in a block each warp until it has to wait. Odd blocks
 * take their warps in reverse, so a result that depends on the order of warps is wrong in some block.
 * In a cooperative launch the blocks take turns, and a warp also gives way whenever it branches back. */
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>

static const char *text_of_line(const char *text, uint32_t line) {
    for (; line > 1 && strchr(text, '\n'); line--)
        text = strchr(text, '\n') + 1;
    return text + strspn(text, " \t");
}

void fault(Step *step, uint32_t lane, CUresult status, const char *format, ...) {
    char cause[MESSAGE_SIZE / 2];
    char origin[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const Kernel *kernel = step->launch.kernel;
    const char *text = text_of_line(kernel->program->text, step->instruction->line);
    int length = (int)strcspn(text, "\n");
    if (step->instruction->source_line)
        snprintf(origin, sizeof origin, " (source line %u)", step->instruction->source_line);
    snprintf(
        step->report, MESSAGE_SIZE, "%s\n  in %.100s, block (%u, %u, %u), thread %u, PTX line %u%s: %.*s",
        cause, kernel->name, step->block_index[0], step->block_index[1], step->block_index[2],
        step->warp->index * LANES + lane, step->instruction->line, origin, length < 200 ? length : 200, text);
    step->status = status;
    longjmp(step->escape, 1);
}

static _Noreturn void report_unwritten(Step *step, const Operand *operand, LaneMask lanes) {
    const char *name = step->launch.kernel->program->text + operand->name;
    fault(step, first_lane(lanes), CUDA_ERROR_LAUNCH_FAILED, "use of register %.*s, which was never written",
          (int)strcspn(name, " \t\n,;+]}"), name);
}

static inline const uint64_t *read_row(Step *step, const Operand *operand, LaneMask lanes) {
    if (operand->slot < 0)
        return step->launch.kernel->program->constants.items[~operand->slot];
    LaneMask unwritten = lanes & ~step->warp->written[operand->slot];
    if (unwritten)
        report_unwritten(step, operand, unwritten);
    return step->warp->rows[operand->slot];
}

void check_written(Step *step, int input, LaneMask lanes) {
    read_row(step, &outputs_of(step)[step->instruction->output_count + input], lanes);
}

void check_present(Step *step, LaneMask members) {
    LaneMask missing = members & ~step->mask;
    if (missing)
        fault(step, first_lane(missing), CUDA_ERROR_LAUNCH_FAILED,
              "warp divergence: lanes 0x%08x do not execute an instruction that needs them", missing);
}

static inline void write_row(uint64_t *restrict row, const uint64_t *restrict values, uint64_t keep,
                             uint64_t mask) {
    if (mask == ALL_LANES) {
        for (int lane = 0; lane < LANES; lane++)
            row[lane] = values[lane] & keep;
        return;
    }
    FOR_EACH_BIT (lane, (LaneMask)mask)
        row[lane] = values[lane] & keep;
}

static inline void run_handler(Step *step) {
    const Instruction *instruction = step->instruction;
    const Operand *outputs = outputs_of(step);
    const Operand *inputs = outputs + instruction->output_count;
    for (int i = 0; i < instruction->input_count; i++)
        step->in[i] = read_row(step, &inputs[i], instruction->unchecked_inputs >> i & 1 ? 0 : step->mask);
    if (step->warp->uses && !instruction->accumulator_count)
        check_register_uses(step);
    instruction->run(step);
    for (int i = 0; i < instruction->output_count; i++) {
        write_row(step->warp->rows[outputs[i].slot], step->out[i], low_bits(outputs[i].bits), step->mask);
        step->warp->written[outputs[i].slot] |= step->mask;
    }
}

static inline LaneMask guarded_lanes(Step *step) {
    const Instruction *instruction = step->instruction;
    LaneMask active = step->warp->active;
    if (!instruction->guarded)
        return active;
    const Operand *guard = &outputs_of(step)[instruction->output_count + instruction->input_count];
    LaneMask holds = true_lanes(read_row(step, guard, active));
    return active & (instruction->guard_negated ? ~holds : holds);
}

/* Sends the `taken` lanes to `target` and the other active ones to `next`. Then the lanes furthest
 * behind run, which rejoins those that parted at a branch. */
static void move_diverged(Warp *warp, LaneMask taken, uint32_t target, uint32_t next) {
    FOR_EACH_BIT (lane, warp->active)
        warp->lane_pc[lane] = taken >> lane & 1 ? target : next;
    LaneMask runnable = warp->alive & ~warp->stalled;
    warp->pc = UINT32_MAX;
    FOR_EACH_BIT (lane, runnable ? runnable : warp->alive)
        if (warp->lane_pc[lane] < warp->pc)
            warp->pc = warp->lane_pc[lane];
    warp->active = 0;
    FOR_EACH_BIT (lane, warp->alive)
        warp->active |= (LaneMask)(warp->lane_pc[lane] == warp->pc) << lane;
}

static void run_warp(Step *step, Warp *warp) {
    const Instruction *code = step->launch.kernel->code.items;
    step->warp = warp;
    for (step->turn = TURN_GOES_ON; warp->alive && step->turn == TURN_GOES_ON;) {
        const Instruction *instruction = &code[warp->pc];
        step->instruction = instruction;
        warp->stopped_at = instruction;
        if (step->budget_left-- == 0)
            fault(step, first_lane(warp->active), CUDA_ERROR_LAUNCH_TIMEOUT,
                  "runaway kernel: the block is still running after %llu warp instructions (GPUSIM_BUDGET)",
                  (unsigned long long)step->launch.budget);
        if (warp->active != warp->alive && instruction->converges && (warp->active & ~warp->stalled)) {
            warp->stalled |= warp->active;
            move_diverged(warp, 0, 0, warp->pc);
            continue;
        }
        warp->stalled &= ~warp->active;
        LaneMask mask = guarded_lanes(step);
        step->mask = mask;
        LaneMask taken = 0;
        if (instruction->flow == FLOW_NEXT) {
            if (mask)
                run_handler(step);
            if (step->turn == TURN_ENDS_AND_REPEATS)
                return;
        } else if (instruction->flow == FLOW_BRANCH) {
            taken = mask;
            if (instruction->variant && taken && taken != warp->active)
                fault(step, first_lane(taken), CUDA_ERROR_LAUNCH_FAILED,
                      "warp divergence: only lanes 0x%08x take a branch marked .uni", taken);
            if (taken && step->launch.is_cooperative && (uint32_t)instruction->offset <= warp->pc) {
                step->turn = TURN_ENDS;
                step->idle_rounds = 0;
            }
        } else {
            warp->alive &= ~mask;
            warp->active &= ~mask;
        }
        if (warp->active == warp->alive && (!taken || taken == warp->active))
            warp->pc = taken ? (uint32_t)instruction->offset : warp->pc + 1;
        else
            move_diverged(warp, taken, (uint32_t)instruction->offset, warp->pc + 1);
    }
}

static void begin_warp(Step *step, Warp *warp) {
    warp->alive = warp->present;
    warp->active = warp->present;
    warp->stalled = 0;
    warp->pc = 0;
    warp->group_steps = 0;
    warp->wgmma_fences = 0;
    warp->wgmma_committed = 0;
    warp->wgmma_finished = 0;
    warp->copies.count = 0;
    warp->bulk_pins.count = 0;
    warp->wgmma_pins.count = 0;
    warp->known = (Knowledge){0};
    warp->registers = step->launch.registers;
    if (warp->uses)
        memset(warp->uses, 0, step->launch.kernel->slot_count * sizeof *warp->uses);
    memset(warp->bulk_groups, 0, sizeof warp->bulk_groups);
    memset(warp->committed_groups, 0, sizeof warp->committed_groups);
    memset(warp->written, 0, step->launch.kernel->slot_count * sizeof(LaneMask));
    memset(warp->written, 0xFF, FIXED_SLOTS * sizeof(LaneMask));
    for (int axis = 0; axis < 3; axis++)
        for (int lane = 0; lane < LANES; lane++)
            warp->rows[SLOT_CTAID + axis][lane] = step->block_index[axis];
}

static void forget_mbarriers(Step *step) {
    while (step->mbarriers.count)
        free(step->mbarriers.items[--step->mbarriers.count].deliveries.items);
}

static void begin_block(Step *step) {
    step->budget_left = step->launch.budget;
    step->idle_rounds = 0;
    step->spare_registers = 0;
    shared_begin_block(&step->shared);
    forget_mbarriers(step);
    if (step->launch.kernel->has_partial_barriers)
        memset(step->barriers, 0, sizeof step->barriers);
    for (uint32_t i = 0; i < step->warp_count; i++) {
        begin_warp(step, &step->warps[i]);
        step->group_steps[i / WARPGROUP].count = 0;
    }
}

/* Gives each warp a turn, and returns one that has not exited, if there is any. */
static Warp *run_round(Step *step, bool reversed) {
    Warp *unfinished = NULL;
    for (uint32_t i = 0; i < step->warp_count; i++) {
        Warp *warp = &step->warps[reversed ? step->warp_count - 1 - i : i];
        if (warp->alive && !warp->barrier) {
            run_warp(step, warp);
            if (!warp->alive && warp->bulk_pins.count)
                fault(step, warp->bulk_pins.items[0].lane, CUDA_ERROR_LAUNCH_FAILED,
                      "unfinished bulk store: exit without waiting for the one at PTX line %u",
                      warp->bulk_pins.items[0].line);
        }
        /* One that polls says more about a deadlock than those that wait for it at a barrier. */
        if (warp->alive && (!unfinished || !warp->barrier))
            unfinished = warp;
    }
    return unfinished;
}

/* Runs a round of the block. False once it has finished. */
static bool advance_block(Step *step) {
    enum { PATIENCE = 1000 };
    const uint32_t *index = step->block_index;
    Warp *unfinished = run_round(step, (index[0] ^ index[1] ^ index[2]) & 1);
    if (!unfinished) {
        check_warpgroups_finished(step);
        return false;
    }
    complete_block_barrier(step);
    if (++step->idle_rounds == PATIENCE) {
        step->warp = unfinished;
        step->instruction = unfinished->stopped_at;
        fault(step, 0, CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: every warp has exited or waits, this one here");
    }
    return true;
}

static void create_warp(Warp *warp, const Launch *launch, uint32_t index, uint32_t threads) {
    warp->index = index;
    warp->present = (LaneMask)low_bits((int)(threads - index * LANES));
    warp->rows = must_have(aligned_alloc(sizeof(Row), launch->kernel->slot_count * sizeof(Row)));
    warp->written = must_have(malloc(launch->kernel->slot_count * sizeof(LaneMask)));
    if (launch->kernel->has_wgmma)
        warp->uses = must_have(malloc(launch->kernel->slot_count * sizeof *warp->uses));
    for (uint32_t lane = 0; lane < LANES; lane++) {
        for (uint32_t axis = 0, thread = index * LANES + lane; axis < 3; thread /= launch->block[axis++]) {
            warp->rows[SLOT_TID + axis][lane] = thread % launch->block[axis];
            warp->rows[SLOT_NTID + axis][lane] = launch->block[axis];
            warp->rows[SLOT_NCTAID + axis][lane] = launch->grid[axis];
        }
        warp->rows[SLOT_LANEID][lane] = lane;
        warp->rows[SLOT_WARPID][lane] = index;
        warp->rows[SLOT_SMID][lane] = 0;
    }
}

static Step *create_step(const Launch *launch, char *report) {
    static const Row zeros;
    Step *step = must_have(aligned_alloc(_Alignof(Step), sizeof *step));
    memset(step, 0, sizeof *step);
    step->launch = *launch;
    step->report = report;
    for (int i = 0; i < MAX_OPERANDS; i++)
        step->in[i] = zeros;
    uint32_t threads = launch->block[0] * launch->block[1] * launch->block[2];
    step->warp_count = (threads + LANES - 1) / LANES;
    for (uint32_t i = 0; i < step->warp_count; i++)
        create_warp(&step->warps[i], launch, i, threads);
    shared_create(&step->shared, launch->kernel->static_shared + launch->dynamic_shared,
                  launch->kernel->has_partial_barriers ? step->warp_count : 1);
    return step;
}

static void destroy_step(Step *step) {
    shared_destroy(&step->shared);
    for (uint32_t i = 0; i < step->warp_count; i++) {
        free(step->warps[i].rows);
        free(step->warps[i].written);
        free(step->warps[i].copies.items);
        free(step->warps[i].bulk_pins.items);
        free(step->warps[i].wgmma_pins.items);
        free(step->warps[i].uses);
    }
    forget_mbarriers(step);
    free(step->mbarriers.items);
    for (int i = 0; i < MAX_WARPS / WARPGROUP; i++)
        free(step->group_steps[i].items);
    free(step);
}

static void place_block(Step *step, uint64_t number) {
    for (int axis = 0; axis < 3; axis++) {
        step->block_index[axis] = (uint32_t)(number % step->launch.grid[axis]);
        number /= step->launch.grid[axis];
    }
    begin_block(step);
}

static void run_in_order(Step *step, uint64_t block_count) {
    if (setjmp(step->escape))
        return;
    for (uint64_t number = 0; number < block_count; number++) {
        place_block(step, number);
        while (advance_block(step))
            continue;
    }
}

/* False once the block has finished or faulted. */
static bool take_turn(Step *step) {
    if (setjmp(step->escape))
        return false;
    return advance_block(step);
}

static CUresult run_at_once(const Launch *launch, uint64_t block_count, char *report) {
    Step **steps = (Step **)must_have(calloc(block_count, sizeof *steps));
    for (uint64_t number = 0; number < block_count; number++) {
        steps[number] = create_step(launch, report);
        place_block(steps[number], number);
    }
    CUresult status = CUDA_SUCCESS;
    for (uint64_t number = 0, left = block_count; left; number = (number + 1) % block_count) {
        Step *step = steps[number];
        if (!step || (!status && take_turn(step)))
            continue;
        if (!status)
            status = step->status;
        destroy_step(step);
        steps[number] = NULL;
        left--;
    }
    free((void *)steps);
    return status;
}

CUresult run_kernel(const Launch *launch, char report[MESSAGE_SIZE]) {
    uint64_t block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    if (launch->is_cooperative)
        return run_at_once(launch, block_count, report);
    Step *step = create_step(launch, report);
    run_in_order(step, block_count);
    CUresult status = step->status;
    destroy_step(step);
    return status;
}
