/* What an expression evaluates to while a kernel is lowered: a constexpr, a run-time tensor, or a structure
 * of both. Objects are immutable and live in the arena. */
#ifndef EFT_FRONT_OBJECT_H
#define EFT_FRONT_OBJECT_H

#include "front/front.h"
#include "front/syntax.h"

typedef struct Front Front;
typedef struct Callable Callable;

typedef enum {
    OBJECT_NONE,
    OBJECT_BOOL,       /* integer */
    OBJECT_INTEGER,    /* integer */
    OBJECT_FLOAT,      /* real */
    OBJECT_TENSOR,     /* value: a run-time scalar or tile */
    OBJECT_STRING,     /* text */
    OBJECT_TYPE,       /* type */
    OBJECT_TUPLE,      /* items, and perhaps names. An aggregate also has datum: its methods and defaults */
    OBJECT_SLICE,      /* items: start, stop, step */
    OBJECT_RANGE,      /* items: see RangePart. integer: whether it unrolls */
    OBJECT_DESCRIPTOR, /* items: see WindowPart */
    OBJECT_BLOCK_POINTER, /* items: see WindowPart */
    OBJECT_METHOD,        /* items: a function and its first argument */
    OBJECT_NAMESPACE,     /* text: its dotted name */
    OBJECT_SYMBOL,        /* text: the dotted name of a class or an enumerator */
    OBJECT_FUNCTION,      /* callable */
    OBJECT_FOREIGN,       /* datum: something only the host understands */
    OBJECT_UNBOUND,       /* text: why a variable has lost its value. Never the value of an expression. */
} ObjectKind;

typedef enum {
    PART_BASE,
    PART_SHAPE,
    PART_STRIDES,
    PART_BLOCK, /* A type. */
    PART_STATE, /* A block pointer's offsets, or a descriptor's DescriptorFlags. */
    PART_COUNT,
} WindowPart;

/* The items of a range. Those after the step are hints, and integers. */
typedef enum {
    RANGE_START,
    RANGE_STOP,
    RANGE_STEP,
    RANGE_STAGES,
    RANGE_UNROLL_FACTOR,
    RANGE_FLATTENS,
    RANGE_PART_COUNT,
} RangePart;

typedef const struct Object Object;
struct Object {
    ObjectKind kind;
    int count;
    int weight; /* The objects inside, at any depth. Its limit bounds every walk over one. */
    Object *const *items;
    const char *const *names;
    union {
        Integer integer;
        double real;
        Value *value;
        const char *text;
        const Type *type;
        Callable *callable;
        const Datum *datum;
    };
};

typedef VECTOR(Object *) Objects;

/* The second is the None that a function gives by running off its end. */
extern Object none_object, implicit_none;

static inline bool is_none(Object *object) {
    return object->kind == OBJECT_NONE;
}
static inline bool is_integer(Object *object) {
    return object->kind == OBJECT_BOOL || object->kind == OBJECT_INTEGER;
}
static inline bool is_number(Object *object) {
    return is_integer(object) || object->kind == OBJECT_FLOAT;
}
static inline bool is_tensor(Object *object) {
    return object->kind == OBJECT_TENSOR;
}
static inline bool is_pointer(Object *object) {
    return is_tensor(object) && object->value->type.is_pointer;
}
static inline double real_of(Object *number) {
    return number->kind == OBJECT_FLOAT ? number->real : (double)number->integer;
}

/* object.c */

Object *make_object(Front *front, struct Object contents);
Object *make_bool(bool truth);
Object *make_integer(Front *front, Integer integer);
Object *make_float(Front *front, double real);
Object *make_text(Front *front, ObjectKind kind, const char *text);
Object *make_type(Front *front, Type type);
Object *make_tensor(Front *front, Value *value);
/* These two copy `items`. The first takes all else from `like`. */
bool is_aggregate(Object *object);
Object *with_items(Front *front, struct Object like, int count, Object *const *items);
Object *make_tuple(Front *front, int count, Object *const *items);
Object *shape_tuple(Front *front, Type type);

/* Whether either could stand for the other, which 0.0 and -0.0, or 1 and True, cannot. */
bool is_same_object(Object *a, Object *b);
/* Whether two structures differ in nothing but their items. */
bool has_same_form(Object *a, Object *b);
/* A copy with each tensor replaced, depth first. */
Object *map_tensors(Front *front, Object *object, Value *(*replace)(Front *, Value *, void *), void *context);

/* In Triton's spelling: "int32", "pointer<fp16>", "fp32[64, 32]". */
const char *spell_type(Front *front, Type type);
const char *spell_shape(Front *front, Type type);
/* Python's str. */
const char *spell(Front *front, Object *object);
/* Python's repr. */
const char *represent(Front *front, Object *object);
/* For messages: "the constexpr 3", "a run-time int32", "None". */
const char *describe(Front *front, Object *object);

/* format.c: Python's format(object, specification). */
const char *format_object(Front *front, Object *object, const char *specification);

/* compare.c: Python's comparisons, `is` and `in`, on anything but two operands of arithmetic of which one is
 * a tensor. The outcome is a run-time one if it depends on a scalar in a tuple. NULL if there is none. */
Object *compare_objects(Front *front, Operator op, Object *a, Object *b);

/* fold.c: Python's operators, on anything but tensors. */

bool truth_of(Front *front, Object *object);
Object *fold_unary(Front *front, Operator op, Object *a);
Object *fold_binary(Front *front, Operator op, Object *a, Object *b);
/* The positions that a slice takes from `length` items. */
typedef struct {
    int first, count, step;
} Slice;
Slice resolve_slice(Front *front, Object *slice, int length);
/* NULL unless the tuple is a named one, with this name among its own. */
Object *find_field(Object *tuple, const char *name);
Object *subscript_tuple(Front *front, Object *tuple, Object *index);
/* The items of a tuple, or of a range with constexpr bounds. */
Objects items_of(Front *front, Object *iterable);

#endif
