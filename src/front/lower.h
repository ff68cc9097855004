/* The state of lowering, and what its parts offer each other.
 *
 * Lowering is an interpreter of the syntax tree. Constexprs are computed on the spot, as Python would;
 * anything that touches a run-time value appends instructions instead. Calls are inlined by interpreting the
 * callee, and variables hold SSA values, which control flow merges as it closes each construct. */
#ifndef EFT_FRONT_LOWER_H
#define EFT_FRONT_LOWER_H

#include "base/map.h"
#include "front/object.h"

typedef struct Builtin Builtin;
typedef struct PreludeFile PreludeFile;

/* A user's function, a prelude function or a builtin. */
struct Callable {
    const char *name;             /* Dotted, if it is the library's. */
    const Definition *definition; /* Parsed at first use: see definition_of. */
    Datum datum;                  /* Holds the source, unless it is a builtin. */
    const Builtin *builtin;
    const PreludeFile *prelude;
    Object **globals; /* Those met so far, by slot. */
};

/* Beyond a function's own slots: what it has returned, then three flags, each NULL, True or a run-time i1.
 * `continue` sets the last of them, `break` the last two, and `return` all three. */
enum { SLOT_RESULT, SLOT_RETURNED, SLOT_LEFT_LOOP, SLOT_LEFT_BODY, HIDDEN_SLOTS };

/* The innermost loop, unrolled or not, as `break` and `continue` see it. */
typedef struct {
    Object **entry;   /* The variables on the way in. Only those bound here matter to a path that leaves. */
    bool drops_names; /* Whether the others have lost their values on some such path. */
} LoopScope;

/* One inlined call. */
typedef struct {
    Callable *callable;
    Object **variables; /* By slot; NULL until assigned. */
    const Span *call;   /* NULL in the kernel itself. */
    int loop_depth;     /* Of run-time loops. */
    int lazy_depth;     /* Of the expressions being evaluated that Python might have skipped. */
    LoopScope *loop;
    /* In the prelude and in constexpr functions, assigning a number leaves it a constexpr, loops
     * over constexprs run at compile time, and `assert` is checked. */
    bool keeps_constants;
} Frame;

/* What an earlier lowering of the kernel has shown to be needed (fallbacks.c). */
typedef struct {
    bool takes_old_rules;     /* Triton 3.6's, where they differ from 3.9's. */
    const char *untranslated; /* Why its inline PTX is passed through; NULL if that is translated. */
    Span untranslated_span;
} Fallbacks;

struct Front {
    Compiler *compiler;
    Host *host;
    const char *fp32_precision;
    int capability, num_warps;
    bool may_start_early;
    Builder builder; /* Its span is where errors point. */
    Frame *frame;
    Map functions, members; /* Caches, by the host's object and by dotted name. */
    int depth, steps;
    Names printed; /* By tl.static_print. */

    Fallbacks fallbacks;
    /* If this lowering fails, these say which fallback might help. */
    bool has_met_changed_rule, is_translating_ptx;
};

/* Asked only where Triton 3.6 would give another type. */
static inline bool takes_new_rule(Front *front) {
    front->has_met_changed_rule = true;
    return !front->fallbacks.takes_old_rules;
}

/* object.c */

const Definition *definition_of(Front *front, Callable *callable);

/* errors.c */

_Noreturn void reject(Front *front, const char *hint, const char *pattern, ...) PRINTF_LIKE(3, 4);
/* Makes errors and new instructions point at `node`, or in the prelude at the user's call. */
void point_at(Front *front, const Node *node);
/* Counts one step and one level of recursion against their limits. The caller takes the level off again. */
void enter(Front *front, const Node *node);

/* expression.c */

Object *evaluate(Front *front, const Node *node);
/* Appends the value of `node`, or its items if it is starred. */
void evaluate_into(Front *front, const Node *node, Objects *list);

/* host.c */

Object *from_datum(Front *front, const Datum *datum);
Datum to_datum(Front *front, Object *object);
/* NULL if the answer is ANSWER_MISSING. */
Object *ask_host(Front *front, Question question);

/* kernel.c */

/* Ready to lower into a new, empty function. */
Front *open_front(Compiler *compiler, Host *host, const char *name, Span span);
/* Fills the front's function. */
void lower_definition(Front *front, const Definition *definition, const FrontRequest *request);

/* attribute.c */

/* NULL if `function` is no function. */
Object *make_method(Front *front, Object *function, Object *receiver);
/* NULL if there is none. */
Object *find_attribute(Front *front, Object *subject, const char *name);
Object *get_attribute(Front *front, Object *subject, const char *name);

/* subscript.c */

Object *subscript_tensor(Front *front, Value *tile, Object *index);

/* statement.c */

void run_block(Front *front, const Node *first);
void assign(Front *front, const Node *target, Object *value);
/* Turns the numbers in an object into run-time scalars, as assignment does. */
Object *decay(Front *front, Object *object);
static inline Object **hidden_slot(const Front *front, Object **variables, int which) {
    return &variables[front->frame->callable->definition->names.count + which];
}
static inline const char *slot_name(const Front *front, int slot) {
    return front->frame->callable->definition->names.items[slot];
}
static inline bool is_bound(Object *variable) {
    return variable && variable->kind != OBJECT_UNBOUND;
}
Object **copy_variables(Front *front, Object **variables);
/* Whether a variable has kept its value, whatever has been promised about it since. */
bool is_unchanged(Object *before, Object *after);
/* The i1 scalar that a run-time condition stands for. */
Value *to_condition(Front *front, Object *object);

/* builtin/debug.c */

/* A print or an assertion. `subject` may be NULL. */
Inst *build_report(Front *front, Op op, Value *subject, const char *text);
/* `message` may be None. */
void build_assertion(Front *front, Object *condition, Object *message);

/* branch.c and loop.c */

/* `if condition: then... else: otherwise...`; errors in merging point at `node`. */
void lower_if(Front *front, const Node *node, Value *condition, const Node *then, const Node *otherwise);
/* Runs `rest` only where no `return`, `break` or `continue` has skipped it. */
void lower_unless_left(Front *front, const Node *rest);
Object *lower_conditional(Front *front, const Node *node, Value *condition);
void lower_for(Front *front, const Node *node);
void lower_while(Front *front, const Node *node);

/* range.c */

typedef struct {
    Value *bounds[FOR_CARRIED]; /* Of the FOR. */
    Value *start, *step;        /* Of the user's index, if the FOR only counts the trips; else NULL. */
} LoopRange;

LoopRange lower_range(Front *front, Object *range);
/* The user's index, from that of the FOR. */
Value *build_loop_index(Builder *builder, const LoopRange *range, Value *counter);

/* exits.c */

/* Makes a finished FOR or WHILE obey the flags in `body`, the variables at the end of its body, and sets
 * those of the current variables to match. */
void add_exits(Front *front, Inst *loop, Object **body);

/* polls.c */

/* Makes volatile the loads that a `while` may be waiting on. Operands must be fresh. */
void mark_polls(Function *function);

/* call.c */

typedef struct {
    Objects values;
    const char **keywords; /* NULL, or one for each value: NULL if it is positional. */
} CallArguments;

Object *host_function(Front *front, const Datum *datum);
/* Evaluates an expression that belongs to `callable` but stands outside any call of it. */
Object *evaluate_constant(Front *front, Callable *callable, const Node *node);
Object *evaluate_call(Front *front, const Node *node);
Object *call_object(Front *front, Object *callee, CallArguments arguments);
/* With positional arguments only. */
Object *call_with(Front *front, Object *callee, int count, Object *const *values);
/* Interprets a function's body, given one value for each of its parameters. */
Object *run_function(Front *front, Callable *callable, Object *const *values, const Span *call);

/* aggregate.c */

/* NULL if `class` is no named tuple or aggregate, or the arguments do not fit its fields. */
Object *construct(Front *front, Object *class, CallArguments arguments);
/* Whether it is an aggregate's `__init__`, which may assign the fields of its first parameter. */
bool is_initializer(const Definition *definition);
Object *with_field(Front *front, Object *aggregate, const char *name, Object *value);
/* NULL unless `subject` is an aggregate that has one of this name. */
Object *find_method(Front *front, Object *subject, const char *name);
/* NULL unless an operand is an aggregate that defines the operator. `b` is NULL for a unary one. */
Object *apply_overload(Front *front, Operator op, Object *a, Object *b);
/* `members` is a class's `__eft_members__`. */
bool is_aggregate_of(Front *front, Object *subject, Object *members);

/* library.c */

/* Whether the library stands in for the Python package of this name. */
bool is_library_root(const char *name);
/* By its dotted name, as "tl.math.exp". These three give NULL if there is none. */
Object *find_library(Front *front, const char *path);
Object *find_member(Front *front, const char *space, const char *name);
Object *find_prelude_global(Front *front, const PreludeFile *file, const char *name);
/* A hint for a name that `space` lacks. */
const char *suggest_member(Front *front, const char *space, const char *name);

/* tensor.c: Triton's typing rules. */

/* A number takes the type of a literal. */
Value *to_tensor(Front *front, Object *object);
/* A number is rounded straight to `dtype`; a tensor is cast. */
Value *to_dtype(Front *front, Object *object, Dtype dtype);
/* The same as to_tensor, but fails on a pointer. `use` names the operation. */
Value *to_number(Front *front, Object *object, const char *use);
/* For a pointer that is used as a number: says which of the kernel's parameters it came from. */
const char *pointer_hint(Front *front, const Value *pointer);
Value *cast_value(Front *front, Value *value, Type element);
Dtype promote(Front *front, Dtype a, Dtype b);
/* The dtype in which an operator combines two numbers or tensors, numbers being weak. */
Dtype common_dtype(Front *front, Object *a, Object *b);
/* The same for any number of them, each cast to it. */
Object *unify(Front *front, Object *operands);
/* The same as to_dtype, but an integer must fit. */
Value *to_operand(Front *front, Object *object, Dtype dtype);
/* Fails unless `type` is one that a tile may have. */
void check_shape(Front *front, Type type);
Type common_shape(Front *front, Type a, Type b);
Value *broadcast_to(Front *front, Value *value, Type shape);
/* Builds an element-wise op on values of one dtype, broadcasting them together. */
Value *build_elementwise(Front *front, Op op, unsigned flags, int count, Value *const *operands);
Object *apply_unary(Front *front, Operator op, Object *a);
Object *apply_binary(Front *front, Operator op, Object *a, Object *b);

#endif
