/* In a flattened loop, the iteration that is being loaded for may belong to a later tile than the one that is
 * being computed. A cursor walks the nest ahead of it, as one stream of iterations:
 *
 *     if another k follows:  k += step
 *     else:                  tile += step;  find that tile's place;  k = start
 *
 * It holds what both loops carry, and the scalars that the outer one computes for the inner. Tiles of indices
 * are computed from those where they are needed. */
#include "gpu/pipeline.h"

static void list_parameters(const Pipeline *pipeline, Values *list) {
    PUSH(pipeline->function->compiler, *list, loop_index(pipeline->loop));
    for (int i = 0; i < pipeline->carried.count; i++)
        PUSH(pipeline->function->compiler, *list, pipeline->carried.items[i].outputs[CHANNEL_PARAMETER]);
}

/* The values of the two loops that a cursor has its own of, in order. */
static Values list_followed(const Pipeline *pipeline) {
    const Pipeline *nest = pipeline->nest;
    Values followed = {0};
    list_parameters(nest, &followed);
    for (int i = 0; i < nest->early.count; i++)
        if (!result(nest->early.items[i])->type.rank)
            PUSH(pipeline->function->compiler, followed, result(nest->early.items[i]));
    list_parameters(pipeline, &followed);
    return followed;
}

/* Whether the iteration exists comes last. */
static Values pack(const Pipeline *pipeline, const Iteration *iteration) {
    Values cursor = list_followed(pipeline);
    for (int i = 0; i < cursor.count; i++)
        cursor.items[i] = mapped(&iteration->map, cursor.items[i]);
    PUSH(pipeline->function->compiler, cursor, iteration->exists);
    return cursor;
}

static Iteration unpack(const Pipeline *pipeline, Values cursor) {
    Values followed = list_followed(pipeline);
    Iteration iteration = {.exists = cursor.items[followed.count]};
    for (int i = 0; i < followed.count; i++)
        map_value(pipeline->function, &iteration.map, followed.items[i], cursor.items[i]);
    return iteration;
}

/* Puts the inner loop at this index, and gives it one input of each channel as `source` has it. */
static Values place_inner_loop(const Pipeline *pipeline, Iteration *iteration, Value *index,
                               const ValueMap *source, int input) {
    map_value(pipeline->function, &iteration->map, loop_index(pipeline->loop), index);
    for (int i = 0; i < pipeline->carried.count; i++) {
        Channel channel = pipeline->carried.items[i];
        map_value(pipeline->function, &iteration->map, channel.outputs[CHANNEL_PARAMETER],
                  mapped(source, *channel.inputs[input]));
    }
    return pack(pipeline, iteration);
}

static Values enter_tile(const Pipeline *pipeline, Builder *builder, Iteration tile, Value *may_exist) {
    tile.exists = build_binary(builder, OP_AND, tile.exists, may_exist);
    return place_inner_loop(pipeline, &tile, operand(pipeline->loop, FOR_START), &tile.map, CHANNEL_INITIAL);
}

/* Every tile has as many iterations, so if the first has none, no other has. */
Values first_cursor(const Pipeline *pipeline, Builder *builder) {
    Value *has_iterations = iteration_exists(builder, pipeline->loop, operand(pipeline->loop, FOR_START), 0);
    return enter_tile(pipeline, builder, first_trip(pipeline->nest, builder), has_iterations);
}

Iteration read_cursor(const Pipeline *pipeline, Builder *builder, Values cursor) {
    const Pipeline *nest = pipeline->nest;
    Iteration iteration = unpack(pipeline, cursor);
    for (int i = 0; i < nest->early.count; i++)
        if (result(nest->early.items[i])->type.rank)
            build_copy(builder, nest->early.items[i], &iteration.map);
    copy_early_insts(pipeline, builder, &iteration);
    return iteration;
}

Values advance_cursor(const Pipeline *pipeline, Builder *builder, Values cursor, const Iteration *read) {
    Function *function = pipeline->function;
    const Inst *loop = pipeline->loop;
    Value *index = mapped(&read->map, loop_index(loop));
    Value *stays_in_tile = iteration_exists(builder, loop, index, 1);
    Inst *branch = build_inst(builder, OP_IF, OPERANDS(stays_in_tile));

    Builder within = builder_at_end(function, add_block(function, branch), loop->span);
    Iteration same_tile = unpack(pipeline, cursor);
    Value *next_index = build_binary(&within, OP_ADD, index, operand(loop, FOR_STEP));
    Values stepped = place_inner_loop(pipeline, &same_tile, next_index, &read->map, CHANNEL_YIELDED);
    build_inst(&within, OP_YIELD, stepped.count, stepped.items);

    Builder across = builder_at_end(function, add_block(function, branch), loop->span);
    Values entered =
        enter_tile(pipeline, &across, next_trip(pipeline->nest, &across, &read->map), read->exists);
    build_inst(&across, OP_YIELD, entered.count, entered.items);

    Values advanced = {0};
    for (int i = 0; i < cursor.count; i++)
        PUSH(function->compiler, advanced, add_result(function, branch, cursor.items[i]->type));
    return advanced;
}
