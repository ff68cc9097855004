/* The tile IR: SSA values in nested blocks, all in the compile's arena. ir/ops.h defines the ops.
 *
 * There are no use lists. A pass that replaces a value calls replace_value, and operands catch up when a
 * walk in program order calls refresh_operands on them, or in one sweep with refresh_block. */
#ifndef EFT_IR_IR_H
#define EFT_IR_IR_H

#include "ir/attributes.h"

typedef struct Inst Inst;
typedef struct Block Block;

typedef struct Value {
    Type type;
    int id;       /* Dense within the function, for side tables. */
    Inst *inst;   /* What defines it, or NULL for a parameter... */
    Block *block; /* ...of this block. */
    int index;    /* Among the results or parameters. */
    struct Value *replacement;
} Value;

typedef VECTOR(Value *) Values;

struct Inst {
    Op op;
    Attributes attributes;
    Values operands, results;
    Block *blocks[2];
    int block_count;
    Span span;
    Block *parent;
    Inst *previous, *next;
};

struct Block {
    Values parameters;
    Inst *first, *last;
    Inst *owner; /* NULL for the function's body. */
};

/* What is known of one run-time argument. Each is a scalar: a number or a pointer. */
typedef struct {
    const char *name;
    int divisor;       /* A power of two that divides the number, or the address in bytes; at least 1. */
    bool not_negative; /* Of an integer. */
} Parameter;

typedef struct {
    Compiler *compiler;
    const char *name;
    Span span;
    Block *body;
    VECTOR(Parameter) parameters; /* Beside body->parameters. */
    VECTOR(const char *) texts;   /* Of prints, assertions and inline PTX. */
    int value_count;
} Function;

/* Both allow the loop's body to erase the current instruction, and to insert on the side already seen. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument names a new variable. */
#define FOR_EACH_INST(inst, block)                                                             \
    for (Inst *inst = (block)->first, *inst##_next; (inst) && (inst##_next = (inst)->next, 1); \
         (inst) = inst##_next)
#define FOR_EACH_INST_BACKWARDS(inst, block)                                                      \
    for (Inst *inst = (block)->last, *inst##_next; (inst) && (inst##_next = (inst)->previous, 1); \
         (inst) = inst##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool has_flag(const Inst *inst, unsigned flag) {
    return (op_info[inst->op].flags & flag) != 0;
}
static inline bool is_among(const Value *value, Values values) {
    for (int i = 0; i < values.count; i++)
        if (values.items[i] == value)
            return true;
    return false;
}
static inline bool compares(Op op) {
    return op == OP_EQ || op == OP_NE || op == OP_LT || op == OP_LE;
}
static inline Value *operand(const Inst *inst, int index) {
    return inst->operands.items[index];
}
static inline Value *result(const Inst *inst) {
    return inst->results.items[0];
}
/* The first operand of what defines the value. */
static inline Value *source_of(const Value *value) {
    return operand(value->inst, SOURCE);
}
static inline bool is_access(const Inst *inst) {
    return inst->op == OP_LOAD || inst->op == OP_STORE || inst->op == OP_ATOMIC;
}
/* These two are of an access. The data is what is loaded or written. */
static inline Value **mask_of(const Inst *access) {
    return &access->operands.items[access->op == OP_LOAD ? LOAD_MASK : STORE_MASK];
}
static inline Value *data_of(const Inst *access) {
    return access->op == OP_LOAD ? result(access) : operand(access, STORE_VALUE);
}
/* A while's condition, or what a combiner of one tile gives. */
static inline Value *first_yielded(const Block *block) {
    return operand(block->last, 0);
}
static inline Value *loop_index(const Inst *for_loop) {
    return for_loop->blocks[BODY]->parameters.items[0];
}
static inline bool is_volatile(const Inst *inst) {
    return (inst->attributes.flags & FLAG_VOLATILE) != 0;
}
static inline Block *defining_block(const Value *value) {
    return value->inst ? value->inst->parent : value->block;
}
static inline bool is_op(const Value *value, Op op) {
    return value->inst && value->inst->op == op;
}

/* Structure (ir.c). */

Function *new_function(Compiler *compiler, const char *name, Span span);
Value *add_argument(Function *function, Type type, Parameter parameter);
/* Returns its index among the function's texts. */
int append_text(Function *function, const char *text);
/* In no block yet. */
Inst *new_inst(Function *function, Op op, Span span);
void add_operand(Function *function, Inst *inst, Value *value);
Value *add_result(Function *function, Inst *inst, Type type);
/* Puts a new value in the place of a result. The caller replaces the old one. */
Value *renew_result(Function *function, Inst *inst, int index, Type type);
Block *add_block(Function *function, Inst *owner);
Value *add_parameter(Function *function, Block *block, Type type);
/* Before `before`, or at the end of the block if that is NULL. */
void insert_inst(Block *block, Inst *before, Inst *inst);
/* It may be inserted again elsewhere. */
void erase_inst(Inst *inst);
void move_before(Inst *inst, Inst *point);
void move_after(Inst *inst, Inst *point);

void replace_value(Value *old, Value *replacement);
void refresh_operands(Inst *inst);
void refresh_block(Block *block);

/* The instruction directly in `block` that is or contains `inst`; NULL if there is none. */
Inst *ancestor_in(const Block *block, Inst *inst);
bool is_defined_inside(const Value *value, const Inst *owner);
/* Whether `inst`, or anything in its blocks, has one of these op flags. */
bool contains_flag(const Inst *inst, unsigned flags);
/* The first in the block, at any depth; NULL if there is none. */
const Inst *find_op(const Block *block, Op op);
/* Whether every element is one constant, and its bits. */
bool is_constant(const Value *value, uint64_t *bits);
/* The same, with its bits read as a signed integer. */
bool is_signed_constant(const Value *value, int64_t *number);
bool is_constant_equal(const Value *value, uint64_t bits);
/* The scalar that fills the whole of a tile, or NULL. */
Value *uniform_source(Value *value);
/* What gives one of a combiner's results, if that is one op on that result's two parameters; else NULL. */
const Inst *sole_inst_for(const Block *combiner, int index);
/* The instruction that is the whole of a combiner, if that is one op on its two parameters; else NULL. */
const Inst *sole_inst(const Block *combiner);
/* The operands of a window access, each an array by axis. */
typedef struct {
    Type tile;
    Value *const *extents, *const *strides, *const *offsets;
} WindowOperands;
WindowOperands window_operands(const Inst *access);
/* By value id. */
int *count_uses(const Function *function);
/* Visits each instruction in order, with fresh operands, after those in its blocks. */
void visit_insts(Block *block, void (*visit)(Inst *, void *), void *context);

/* One value that a loop carries or an if yields, as the places that it passes through. */
typedef struct {
    Value **inputs[2]; /* Operand slots: a loop's initial and yielded values, or the two arms' yields. */
    Value *outputs[3]; /* The result, then the block parameters that stand for it. */
    int output_count;
} Channel;
enum { CHANNEL_INITIAL, CHANNEL_YIELDED };                            /* Of a loop's inputs. */
enum { CHANNEL_RESULT, CHANNEL_PARAMETER, CHANNEL_SECOND_PARAMETER }; /* The last is in a while's body. */
static inline bool is_control_flow(const Inst *inst) {
    return inst->op == OP_FOR || inst->op == OP_WHILE || inst->op == OP_IF;
}
/* There is one for each result of a control-flow instruction. */
Channel channel_of(const Inst *inst, int index);
/* The instruction and index of the channel that has this output, or NULL. */
const Inst *find_channel(const Value *output, int *index);
/* Adds a channel, and returns its index. Its inputs are those of channel `index` until the caller sets them.
 */
int add_channel_beside(Function *function, Inst *inst, int index, Type type);
/* Carries one more value round a `for`. Returns its parameter; the caller adds to the yield. */
Value *add_carried(Function *function, Inst *loop, Value *initial);
/* The same for several, which `yield_all` then adds to the yield. */
Values carry_all(Function *function, Inst *loop, Values initial);
void yield_all(Function *function, Inst *loop, Values values);

/* Fails if too many tiles depend each on the last (chains.c). */
void limit_chains(const Function *function);

/* Building (builder.c). Nothing here checks types or folds. */

typedef struct {
    Function *function;
    Block *block;
    Inst *before; /* NULL appends. */
    Span span;
} Builder;

Builder builder_before(Function *function, Inst *inst);
/* Just after the value is defined. */
Builder builder_after(Function *function, const Value *value);
Builder builder_at_end(Function *function, Block *block, Span span);
Inst *build_inst(Builder *builder, Op op, int operand_count, Value *const *operands);
Value *build_value(Builder *builder, Op op, Type type, int operand_count, Value *const *operands);
/* BUILD(builder, OP_SELECT, type, condition, a, b) */
#define OPERANDS(...) COUNT_OF(((Value *[]){__VA_ARGS__})), ((Value *[]){__VA_ARGS__})
#define BUILD(builder, op, type, ...) build_value(builder, op, type, OPERANDS(__VA_ARGS__))

/* These fill a tile type with the constant. */
Value *build_constant(Builder *builder, Type type, uint64_t bits);
Value *build_integer(Builder *builder, Type type, int64_t number);
Value *build_float(Builder *builder, Type type, double number);
/* Has a's type, or i1 elements if it compares. Either operand may be a scalar, and is broadcast. */
Value *build_binary(Builder *builder, Op op, Value *a, Value *b);
/* These three return `value` itself if there is nothing to do. `shape` lends only its shape. */
Value *build_cast(Builder *builder, Value *value, Dtype dtype);
Value *build_broadcast(Builder *builder, Value *value, Type shape);
Value *build_reshape(Builder *builder, Value *value, Type shape);
/* i32 elements in the shape of `shape`, each its own position along `axis`. */
Value *build_positions(Builder *builder, Type shape, int axis);

/* Stand-ins for values, in pages by id, so that a small map of a large function is small. Starts zeroed. */
typedef VECTOR(Value **) ValueMap;
void map_value(Function *function, ValueMap *map, const Value *from, Value *to);
/* NULL if it has none. */
Value *find_mapped(const ValueMap *map, const Value *value);
/* The stand-in, or the value itself if it has none. */
Value *mapped(const ValueMap *map, Value *value);
/* Copies an instruction with its blocks, on mapped operands, and maps its results to the copy's.
 * One with no blocks needs no map. */
Inst *build_copy(Builder *builder, const Inst *inst, ValueMap *map);
/* Into this arena. The copy still shares its names and sources, so the original's arena must outlive it. */
Function *copy_function(Compiler *arena, const Function *function);
Function *copy_and_map_function(Compiler *arena, const Function *function, ValueMap *map);
/* The same, but sharing nothing (detach.c). */
Function *detach_function(Compiler *arena, const Function *function);

#endif
