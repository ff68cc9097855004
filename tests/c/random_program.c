#include "random_program.h"

#include "ir/text.h"

/* The values in scope. It is passed by value into a block, so what is made there is forgotten afterwards. */
typedef struct {
    Test *test;
    Builder builder;
    Value *scalars[4], *tiles[6], *pointers[2];
} Generator;

static const Type tile = {.dtype = I32, .is_pointer = false, .rank = 2, .shape = {4, RANDOM_TILE_LENGTH / 4}};

static int below(Generator *generator, int limit) {
    return (int)random_below(generator->test, (uint64_t)limit);
}

#define ANY(pool) (generator->pool[below(generator, COUNT_OF(generator->pool))])

static Value *constant(Generator *generator, int number) {
    return build_integer(&generator->builder, scalar_type(I32), number);
}

static Value *any_scalar(Generator *generator) {
    static const int numbers[] = {0, 1, -1, 2, 3, 4, 8, 16, -16, 48};
    return below(generator, 2) ? ANY(scalars)
                               : constant(generator, numbers[below(generator, COUNT_OF(numbers))]);
}

static Value *any_number(Generator *generator) {
    return below(generator, 2) ? ANY(tiles) : any_scalar(generator);
}

static Value *comparison(Generator *generator, Value *a, Value *b) {
    return build_binary(&generator->builder, (Op)(OP_EQ + below(generator, 4)), a, b);
}

static Value *arithmetic(Generator *generator, Value *a, Value *b) {
    static const Op ops[] = {OP_ADD, OP_ADD, OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_REM,
                             OP_MIN, OP_MAX, OP_AND, OP_OR,  OP_XOR, OP_SHL, OP_SHR};
    Builder *builder = &generator->builder;
    Op op = ops[below(generator, COUNT_OF(ops))];
    if (op == OP_DIV || op == OP_REM)
        b = build_binary(builder, OP_MAX, b, constant(generator, 1 << below(generator, 5)));
    if (op == OP_SHL || op == OP_SHR)
        b = constant(generator, below(generator, 4));
    Dtype dtype = below(generator, 4) ? I32 : I64;
    a = build_cast(builder, a, dtype);
    return build_cast(builder, build_binary(builder, op, a, build_cast(builder, b, dtype)), I32);
}

static Value *shuffled(Generator *generator, Value *value) {
    Type cube = with_shape(value->type, TILE(I32, 4, 4, 4));
    value = build_reshape(&generator->builder, value, cube);
    for (int turns = below(generator, 3); turns >= 0; turns--) {
        value = BUILD(&generator->builder, OP_PERMUTE, cube, value);
        for (int axis = 0, first = below(generator, 3), step = 1 + below(generator, 2); axis < 3; axis++)
            value->inst->attributes.order[axis] = (first + axis * step) % 3;
    }
    return build_reshape(&generator->builder, value, tile);
}

static Value *selection(Generator *generator, Value *yes, Value *no) {
    Value *bound = any_number(generator);
    Value *condition = comparison(generator, any_number(generator), bound);
    return BUILD(&generator->builder, OP_SELECT, yes->type,
                 build_broadcast(&generator->builder, condition, tile), yes, no);
}

static void add_statements(Generator *generator, int count, int depth);

/* Every value in scope is carried or yielded, as most need not be. */
static Value **slot(Generator *generator, int index) {
    if (index < 4)
        return &generator->scalars[index];
    return index < 10 ? &generator->tiles[index - 4] : &generator->pointers[index - 10];
}
enum { SLOT_COUNT = 12 };

static void fill_block(Generator generator, Inst *owner, int depth) {
    Function *function = generator.builder.function;
    Block *block = add_block(function, owner);
    generator.builder = builder_at_end(function, block, (Span){0});
    Value *index = owner->op == OP_FOR ? add_parameter(function, block, scalar_type(I32)) : NULL;
    for (int i = 0; index && i < SLOT_COUNT; i++)
        *slot(&generator, i) = add_parameter(function, block, (*slot(&generator, i))->type);
    if (index)
        generator.scalars[below(&generator, 4)] = index;
    add_statements(&generator, 5, depth + 1);
    Inst *yield = build_inst(&generator.builder, OP_YIELD, 0, NULL);
    for (int i = 0; i < SLOT_COUNT; i++)
        add_operand(function, yield, *slot(&generator, i));
}

static void add_control_flow(Generator *generator, int depth) {
    Builder *builder = &generator->builder;
    Value *start = any_scalar(generator);
    Inst *inst;
    if (below(generator, 3)) {
        int step = (below(generator, 4) ? 1 : -1) * (1 << below(generator, 5));
        Value *stop = build_binary(builder, OP_ADD, start, constant(generator, step * below(generator, 4)));
        inst = build_inst(builder, OP_FOR, OPERANDS(start, stop, constant(generator, step)));
        for (int i = 0; i < SLOT_COUNT; i++)
            add_operand(builder->function, inst, *slot(generator, i));
    } else {
        inst = build_inst(builder, OP_IF, OPERANDS(comparison(generator, start, any_scalar(generator))));
        fill_block(*generator, inst, depth);
    }
    fill_block(*generator, inst, depth);
    for (int i = 0; i < SLOT_COUNT; i++)
        *slot(generator, i) = add_result(builder->function, inst, (*slot(generator, i))->type);
}

static void add_statements(Generator *generator, int count, int depth) {
    Builder *builder = &generator->builder;
    for (int i = 0; i < count; i++) {
        Value **scalar = &ANY(scalars);
        Value **numbers = &ANY(tiles);
        Value **pointers = &ANY(pointers);
        Value *other = ANY(tiles);
        switch (below(generator, depth < 2 ? 12 : 11)) {
        case 0: *scalar = arithmetic(generator, *scalar, any_scalar(generator)); break;
        case 1: *numbers = build_binary(builder, OP_ADD, *numbers, any_scalar(generator)); break;
        case 2: *numbers = build_broadcast(builder, any_scalar(generator), tile); break;
        case 3: *numbers = shuffled(generator, other); break;
        case 4: *numbers = selection(generator, other, *numbers); break;
        case 5:
        case 6: *pointers = build_binary(builder, OP_OFFSET, *pointers, any_number(generator)); break;
        case 7:
            *pointers = below(generator, 2) ? shuffled(generator, *pointers)
                                            : selection(generator, ANY(pointers), *pointers);
            break;
        case 11: add_control_flow(generator, depth); break;
        default: *numbers = arithmetic(generator, other, any_number(generator)); break;
        }
    }
}

void build_dump(Builder *builder, Value *to, Value *value) {
    Type line = TILE(I64, element_count(value->type));
    value = value->type.is_pointer ? BUILD(builder, OP_BITCAST, with_dtype(value->type, I64), value)
                                   : build_cast(builder, value, I64);
    Value *pointers = build_binary(builder, OP_OFFSET, to, build_positions(builder, line, 0));
    Value *mask = build_integer(builder, with_dtype(line, I1), 1);
    build_inst(builder, OP_STORE, OPERANDS(pointers, build_reshape(builder, value, line), mask));
}

Function *random_program(Test *test) {
    Function *function = new_function(test->compiler, "f", (Span){0});
    Generator *generator =
        &(Generator){.test = test, .builder = builder_at_end(function, function->body, (Span){0})};
    Builder *builder = &generator->builder;
    Value *out = add_argument(function, pointer_type(I64), (Parameter){.name = "out", .divisor = 8});
    Value *base = add_argument(function, pointer_type(F32), (Parameter){.name = "base", .divisor = 16});
    Value *size = add_argument(function, scalar_type(I32),
                               (Parameter){.name = "size", .divisor = 16, .not_negative = true});
    Value *shift = add_argument(function, scalar_type(I32), (Parameter){.name = "shift", .divisor = 1});
    for (int i = 0; i < COUNT_OF(generator->scalars); i++)
        generator->scalars[i] = i < 2 ? size : shift;
    for (int i = 0; i < COUNT_OF(generator->tiles); i++)
        generator->tiles[i] = build_positions(builder, tile, i > 1);
    generator->pointers[0] = build_binary(builder, OP_OFFSET, base, generator->tiles[2]);
    generator->pointers[1] = generator->pointers[0];
    add_statements(generator, 16, 0);
    for (int i = 0; i < RANDOM_OUTPUT_COUNT; i++)
        build_dump(builder,
                   build_binary(builder, OP_OFFSET, out, constant(generator, i * RANDOM_TILE_LENGTH)),
                   *slot(generator, SLOT_COUNT - 1 - i));
    build_inst(builder, OP_YIELD, 0, NULL);
    verify_function(function);
    return function;
}

CpuLaunch random_launch(Test *test, Argument out) {
    Argument *arguments = NEW_ARRAY(test->compiler, Argument, 4);
    arguments[0] = out;
    arguments[1].bits = 16 * (1000 + random_below(test, 8));
    arguments[2].bits = 16 * random_below(test, 4);
    arguments[3].bits = (uint32_t)(random_below(test, 41) - 20);
    return (CpuLaunch){.arguments = arguments, .grid = {1, 1, 1}};
}
