/* Plans loops and branches as jumps. Each value that they carry or yield is a variable: a dense buffer that
 * the initial and the yielded values are copied into, or computed in. */
#include "cpu/planner.h"

static View *new_variables(Planner *planner, Values values) {
    View *variables = NEW_ARRAY(planner->compiler, View, values.count);
    for (int i = 0; i < values.count; i++) {
        variables[i] = new_view(planner, values.items[i]->type);
        variables[i].buffer->is_variable = true;
    }
    return variables;
}

static int here(const Planner *planner) {
    return planner->drafts.count;
}

static Step *emit_jump(Planner *planner, StepKind kind) {
    return emit_step(planner, kind, NULL, NULL, 0);
}

static Step *emit_branch(Planner *planner, StepKind kind, View tested) {
    return emit_step(planner, kind, NULL, (View[]){{0}, tested}, 2);
}

void plan_for(Planner *planner, const Inst *inst) {
    const Block *body = inst->blocks[BODY];
    int count = inst->results.count;
    View *operands = views_of(planner, inst->operands);
    View counting[4] = {new_view(planner, scalar_type(U64))};
    for (int i = 0; i < 3; i++)
        counting[1 + i] = emit_cast(planner, operands[i], U64, 0);
    emit_step(planner, STEP_EFFECT, run_count_trips, counting, 4);

    View *variables = new_variables(planner, body->parameters);
    View *carried = variables + 1;
    emit_copies(planner, variables, operands, 1);
    emit_copies(planner, carried, operands + 3, count);
    int top = here(planner);
    Step *exit = emit_branch(planner, STEP_COUNT_DOWN, counting[0]);
    emit_moves(planner, carried, plan_block(planner, body, variables), count);
    View next_index = emit_binary(planner, OP_ADD, variables[0], operands[2]);
    emit_moves(planner, variables, &next_index, 1);
    emit_jump(planner, STEP_JUMP)->target = top;
    exit->target = here(planner);
    bind_views(planner, inst->results, carried);
}

/* Whether it reads memory in a way that is meant to see another program's writes: by an atomic, by a volatile
 * load, or from the same address on every trip of the loop. */
static bool polls(const Inst *inst, const Inst *loop) {
    for (int i = 0; i < inst->block_count; i++)
        FOR_EACH_INST (inner, inst->blocks[i])
            if (polls(inner, loop))
                return true;
    if (inst->op != OP_LOAD)
        return inst->op == OP_ATOMIC;
    const Value *pointers = operand(inst, POINTERS);
    return inst->attributes.flags & FLAG_VOLATILE || !is_defined_inside(pointers, loop);
}

void plan_while(Planner *planner, const Inst *inst) {
    View *carried = new_variables(planner, inst->results);
    emit_copies(planner, carried, views_of(planner, inst->operands), inst->results.count);
    int top = here(planner);
    Step *exit =
        emit_branch(planner, STEP_JUMP_UNLESS, *plan_block(planner, inst->blocks[WHILE_TEST], carried));
    emit_moves(planner, carried, plan_block(planner, inst->blocks[WHILE_BODY], carried), inst->results.count);
    emit_jump(planner, polls(inst, inst) ? STEP_RETRY : STEP_JUMP)->target = top;
    exit->target = here(planner);
    bind_views(planner, inst->results, carried);
}

/* In a combiner each lane has its own condition. Nothing there can fault, so both arms run. */
static void plan_if_as_selects(Planner *planner, const Inst *inst) {
    View *yes = plan_block(planner, inst->blocks[IF_THEN], NULL);
    View *no = plan_block(planner, inst->blocks[IF_ELSE], NULL);
    for (int i = 0; i < inst->results.count; i++)
        yes[i] = emit_select(planner, view_of(planner, operand(inst, CONDITION)), yes[i], no[i]);
    bind_views(planner, inst->results, yes);
}

void plan_if(Planner *planner, const Inst *inst) {
    if (planner->in_combiner) {
        plan_if_as_selects(planner, inst);
        return;
    }
    View *results = new_variables(planner, inst->results);
    Step *to_else = emit_branch(planner, STEP_JUMP_UNLESS, view_of(planner, operand(inst, CONDITION)));
    emit_moves(planner, results, plan_block(planner, inst->blocks[IF_THEN], NULL), inst->results.count);
    Step *to_end = emit_jump(planner, STEP_JUMP);
    to_else->target = here(planner);
    emit_moves(planner, results, plan_block(planner, inst->blocks[IF_ELSE], NULL), inst->results.count);
    to_end->target = here(planner);
    bind_views(planner, inst->results, results);
}
