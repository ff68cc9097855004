/* Loops that stream through memory. Their speed is the bytes that they keep in flight.
 *
 * A last trip that is only partly full is peeled off, which frees the others of their masks and so widens
 * their accesses. Then several trips are made one, with all their loads at its top. Both need constant
 * bounds, since other loops often run once. With an unroll factor, a constant step is enough. */
#include "gpu/pipeline.h"

#include "opt/opt.h"

#include <limits.h>

/* For one thread in one trip. Work is a rough count of instructions, and bounds the time to assemble. */
enum { MOST_WORK = 512, LOADED_REGISTERS = 16, MOST_COPIES = 8 };
enum { MOST_ASKED_WORK = 4096, MOST_ASKED_COPIES = 32, LONGEST_STEP = 1 << 24 };
enum { WORK_OF_COMBINING = 32, FEWEST_TRIPS_TO_PEEL = 3 };

typedef struct {
    const Schedule *schedule;
    int work;
    bool has_masks, is_unsuitable;
} Estimate;

static void add_to_estimate(Inst *inst, void *context) {
    Estimate *estimate = context;
    estimate->is_unsuitable |= inst->op == OP_DOT || inst->op == OP_FOR || inst->op == OP_WHILE;
    bool is_load_or_store = inst->op == OP_LOAD || inst->op == OP_STORE;
    if (is_load_or_store && !is_constant_equal(*mask_of(inst), 1))
        estimate->has_masks = true;
    if (has_flag(inst, VIEW) || is_control_flow(inst) || inst->op == OP_YIELD || !inst->operands.count)
        return;
    estimate->work +=
        larger(element_count(operand(inst, SOURCE)->type) >> estimate->schedule->thread_bits, 1);
    if (inst->block_count)
        estimate->work += WORK_OF_COMBINING;
}

/* False if they are not constants, or if a step past the stop could wrap. */
static bool find_bounds(const Inst *loop, Bounds *bounds) {
    uint64_t bits[FOR_CARRIED];
    if (loop->op != OP_FOR || count_trips(loop) == INT_MAX)
        return false;
    for (int i = 0; i < FOR_CARRIED; i++)
        if (!is_constant(operand(loop, i), &bits[i]))
            return false;
    *bounds = (Bounds){
        .start = (int64_t)bits[FOR_START], .stop = (int64_t)bits[FOR_STOP], .step = (int64_t)bits[FOR_STEP]};
    return bounds->stop + bounds->step <= INT32_MAX;
}

/* A loop that names its stages has chosen a ring instead. */
static Estimate estimate_trip(const Schedule *schedule, const Inst *loop) {
    Estimate estimate = {.schedule = schedule, .is_unsuitable = loop->attributes.num_stages > 1};
    visit_insts(loop->blocks[BODY], add_to_estimate, &estimate);
    return estimate;
}

bool can_copy_trips(const Schedule *schedule, const Inst *loop, Bounds *bounds) {
    if (!find_bounds(loop, bounds))
        return false;
    Estimate estimate = estimate_trip(schedule, loop);
    return !estimate.is_unsuitable && estimate.work <= MOST_WORK;
}

/* Leaves to `loop` only what `head`, which has done its first trips, has not. */
static void continue_after(Inst *loop, const Inst *head) {
    loop->operands.items[FOR_START] = operand(head, FOR_STOP);
    for (int i = 0; i < loop->results.count; i++)
        *channel_of(loop, i).inputs[CHANNEL_INITIAL] = head->results.items[i];
}

Value *build_index(Builder *builder, const Inst *loop, int64_t number) {
    return build_integer(builder, loop_index(loop)->type, number);
}

/* Peeling. */

static void peel_loop(Inst *loop, void *context) {
    const Schedule *schedule = context;
    Bounds bounds;
    if (!can_copy_trips(schedule, loop, &bounds) || count_trips(loop) < FEWEST_TRIPS_TO_PEEL)
        return;
    int64_t left_over = (bounds.stop - bounds.start) % bounds.step;
    if (!left_over || !estimate_trip(schedule, loop).has_masks)
        return;

    Builder before = builder_before(schedule->function, loop);
    Value *stop = build_index(&before, loop, bounds.stop - left_over);
    Inst *head = build_copy(&before, loop, &(ValueMap){0});
    head->operands.items[FOR_STOP] = stop;
    continue_after(loop, head);
}

void peel_loops(Schedule *schedule) {
    rewrite_insts(schedule, peel_loop);
}

/* Unrolling. */

static int choose_copies(const Pipeline *pipeline, int work) {
    int asked = pipeline->loop->attributes.unroll_factor;
    if (asked)
        return smaller(smaller(asked, MOST_ASKED_COPIES), MOST_ASKED_WORK / larger(work, 1));
    Bounds bounds;
    if (!find_bounds(pipeline->loop, &bounds))
        return 1;

    int registers = 0;
    for (int i = 0; i < pipeline->loads.count; i++)
        registers += registers_to_load(pipeline->schedule, pipeline->loads.items[i]);
    int most = smaller(count_trips(pipeline->loop), MOST_COPIES);
    int copies = 1;
    while (2 * copies <= most && 2 * copies * registers <= LOADED_REGISTERS && 2 * copies * work <= MOST_WORK)
        copies *= 2;
    return copies;
}

void copy_trip(const Inst *loop, Builder *builder, ValueMap *map, Value **carried) {
    const Block *body = loop->blocks[BODY];
    for (int i = 0; i < loop->results.count; i++)
        map_value(builder->function, map, channel_of(loop, i).outputs[CHANNEL_PARAMETER], carried[i]);
    for (const Inst *inst = body->first; inst != body->last; inst = inst->next)
        if (inst->op != OP_LOAD || !find_mapped(map, result(inst)))
            build_copy(builder, inst, map);
    for (int i = 0; i < loop->results.count; i++)
        carried[i] = mapped(map, operand(body->last, i));
}

/* Each map is left with its trip's index and loads. */
static void load_for_trips(const Pipeline *pipeline, Builder *builder, const Inst *head, int copies,
                           ValueMap *maps) {
    const Inst *loop = pipeline->loop;
    Values carried = {0};
    for (int i = 0; i < pipeline->carried.count; i++) {
        int place = pipeline->carried.items[i].outputs[CHANNEL_PARAMETER]->index;
        PUSH(pipeline->function->compiler, carried, head->blocks[BODY]->parameters.items[place]);
    }
    for (int trip = 0; trip < copies; trip++) {
        ValueMap early = run_ahead(pipeline, builder, loop_index(head), trip, carried).map;
        map_value(pipeline->function, &maps[trip], loop_index(loop), mapped(&early, loop_index(loop)));
        for (int i = 0; i < pipeline->loads.count; i++) {
            const Inst *load = pipeline->loads.items[i];
            map_value(pipeline->function, &maps[trip], result(load),
                      result(build_copy(builder, load, &early)));
        }
    }
}

/* Where the last whole group of trips ends. The distance is taken as unsigned, so that it cannot wrap. */
static Value *build_head_stop(Builder *builder, const Inst *loop, int64_t stride, int copies) {
    Bounds bounds;
    if (find_bounds(loop, &bounds))
        return build_index(builder, loop, bounds.start + count_trips(loop) / copies * stride);
    Value *start = operand(loop, FOR_START);
    Value *stop = build_binary(builder, OP_MAX, start, operand(loop, FOR_STOP));
    Dtype magnitude = element_bytes(start->type) == 8 ? U64 : U32;
    Value *distance = build_cast(builder, build_binary(builder, OP_SUB, stop, start), magnitude);
    Value *rest = build_binary(builder, OP_REM, distance, build_integer(builder, distance->type, stride));
    return build_binary(builder, OP_SUB, stop, build_cast(builder, rest, start->type.dtype));
}

static void build_unrolled(const Pipeline *pipeline, int64_t stride, int copies) {
    Function *function = pipeline->function;
    Inst *loop = pipeline->loop;
    Builder before = builder_before(function, loop);
    Value *stop = build_head_stop(&before, loop, stride, copies);
    Value *step = build_index(&before, loop, stride);
    Inst *head = build_inst(&before, OP_FOR, OPERANDS(operand(loop, FOR_START), stop, step));
    head->attributes.unroll_factor = loop->attributes.unroll_factor;
    Builder body = builder_at_end(function, add_block(function, head), loop->span);
    add_parameter(function, body.block, step->type);
    Value **carried = NEW_ARRAY(function->compiler, Value *, loop->results.count);
    for (int i = 0; i < loop->results.count; i++)
        carried[i] = add_carried(function, head, *channel_of(loop, i).inputs[CHANNEL_INITIAL]);

    ValueMap *maps = NEW_ARRAY(function->compiler, ValueMap, copies);
    load_for_trips(pipeline, &body, head, copies, maps);
    for (int trip = 0; trip < copies; trip++)
        copy_trip(loop, &body, &maps[trip], carried);
    build_inst(&body, OP_YIELD, loop->results.count, carried);
    continue_after(loop, head);
}

bool unroll_loop(const Pipeline *pipeline) {
    uint64_t step;
    if (!is_constant(operand(pipeline->loop, FOR_STEP), &step) || step > LONGEST_STEP)
        return false;
    Estimate estimate = estimate_trip(pipeline->schedule, pipeline->loop);
    int copies = estimate.is_unsuitable ? 1 : choose_copies(pipeline, estimate.work);
    if (copies > 1)
        build_unrolled(pipeline, copies * (int64_t)step, copies);
    return copies > 1;
}
