/* Builtins that run wholly at compile time: Python's own, ranges, types and static checks. */
#include "base/bits.h"
#include "base/text.h"
#include "front/builtin/builtin.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static Object *identity(Front *front, BuiltinCall call) {
    (void)front;
    return call.arguments[0];
}

static Object *capability(Front *front, BuiltinCall call) {
    (void)call;
    return make_integer(front, front->capability);
}

static Object *num_warps(Front *front, BuiltinCall call) {
    (void)call;
    return make_integer(front, front->num_warps);
}

static Object *ask_for_rule(Front *front, BuiltinCall call) {
    (void)call;
    return make_bool(takes_new_rule(front));
}

static Object *make_slice(Front *front, BuiltinCall call) {
    return with_items(front, (struct Object){.kind = OBJECT_SLICE}, 3, call.arguments);
}

static Object *replace_fields(Front *front, BuiltinCall call) {
    Object *aggregate = call.arguments[0];
    Object *changes = call.arguments[1];
    for (int i = 0; i < changes->count; i++)
        aggregate = with_field(front, aggregate, changes->names[i], changes->items[i]);
    return aggregate;
}

static Object *length(Front *front, BuiltinCall call) {
    Object *subject = call.arguments[0];
    return make_integer(front, subject->kind == OBJECT_STRING ? (int)count_characters(subject->text)
                                                              : items_of(front, subject).count);
}

static Object *to_tuple(Front *front, BuiltinCall call) {
    Objects items = items_of(front, call.arguments[0]);
    return make_tuple(front, items.count, items.items);
}

static Object *to_string(Front *front, BuiltinCall call) {
    return make_text(front, OBJECT_STRING, spell(front, call.arguments[0]));
}

static double read_number(Front *front, Object *subject, const char *cast) {
    if (is_number(subject))
        return real_of(subject);
    bool is_decimal = subject->kind == OBJECT_STRING && !strpbrk(subject->text, "xX(");
    char *end = NULL;
    double real = is_decimal ? strtod(subject->text, &end) : 0;
    if (!end || *end || end == subject->text)
        reject(front, is_tensor(subject) ? format(front->compiler, "write x.to(%s)", cast) : NULL,
               "a constexpr number is needed here, but this is %s", describe(front, subject));
    return real;
}

static Object *to_float(Front *front, BuiltinCall call) {
    return make_float(front, read_number(front, call.arguments[0], "tl.float32"));
}

static Object *read_integer(Front *front, const char *text, int base) {
    const char *digits = text + strspn(text, " \t\n");
    bool is_negative = *digits == '-';
    digits += is_negative || *digits == '+';
    bool has_base = base == 0 || (base >= 2 && base <= 36);
    char *end = NULL;
    errno = 0;
    Integer size = has_base && isalnum((unsigned char)*digits) ? strtoull(digits, &end, base) : 0;
    if (!end || *end || end == digits || errno)
        reject(front, NULL, "'%s' is not an integer of up to 64 bits", text);
    return make_integer(front, is_negative ? -size : size);
}

static Object *to_int(Front *front, BuiltinCall call) {
    if (call.arguments[0]->kind == OBJECT_STRING)
        return read_integer(front, call.arguments[0]->text,
                            expect_integer(front, call.arguments[1], "the base"));
    if (is_integer(call.arguments[0]))
        return make_integer(front, call.arguments[0]->integer);
    double real = read_number(front, call.arguments[0], "tl.int32");
    if (!(fabs(real) < ldexp(1, INTEGER_BITS)))
        reject(front, NULL, "%s cannot be made an integer", describe(front, call.arguments[0]));
    return make_integer(front, (Integer)real);
}

enum { MATH_SQRT, MATH_EXP, MATH_LOG, MATH_LOG2, MATH_LOG10, MATH_SIN, MATH_COS };

static Object *real_function(Front *front, BuiltinCall call) {
    static double (*const functions[])(double) = {
        [MATH_SQRT] = sqrt,   [MATH_EXP] = exp, [MATH_LOG] = log, [MATH_LOG2] = log2,
        [MATH_LOG10] = log10, [MATH_SIN] = sin, [MATH_COS] = cos,
    };
    double argument = read_number(front, call.arguments[0], "...");
    double outcome = functions[call.builtin->variant](argument);
    if (isfinite(argument) && !isfinite(outcome))
        reject(front, NULL, "%s has no finite value for %s", call.builtin->name,
               describe(front, call.arguments[0]));
    return make_float(front, outcome);
}

static bool is_instance(Front *front, Object *subject, Object *class) {
    static const struct {
        const char *name;
        unsigned kinds;
    } classes[] = {
        {"bool", 1u << OBJECT_BOOL},
        {"int", 1u << OBJECT_BOOL | 1u << OBJECT_INTEGER},
        {"float", 1u << OBJECT_FLOAT},
        {"str", 1u << OBJECT_STRING},
        {"tuple", 1u << OBJECT_TUPLE},
        {"list", 1u << OBJECT_TUPLE},
        {"tl.tuple", 1u << OBJECT_TUPLE},
        {"tl.slice", 1u << OBJECT_SLICE},
        {"tl.dtype", 1u << OBJECT_TYPE},
        {"tl.pointer_type", 1u << OBJECT_TYPE},
        {"tl.block_type", 1u << OBJECT_TYPE},
        {"tl.tensor", 1u << OBJECT_TENSOR | 1u << OBJECT_BLOCK_POINTER},
        {"tl.tensor_descriptor", 1u << OBJECT_DESCRIPTOR},
        {"tl.constexpr",
         ~(1u << OBJECT_TENSOR | 1u << OBJECT_TUPLE | 1u << OBJECT_DESCRIPTOR | 1u << OBJECT_BLOCK_POINTER)},
    };
    Object *members = class->kind == OBJECT_FOREIGN ? find_attribute(front, class, "__eft_members__") : NULL;
    if (members)
        return is_aggregate_of(front, subject, members);
    const char *name = spell(front, class);
    if (subject->kind == OBJECT_TYPE && !strcmp(name, "tl.pointer_type"))
        return subject->type->is_pointer && !subject->type->rank;
    if (subject->kind == OBJECT_TYPE && !strcmp(name, "tl.block_type"))
        return subject->type->rank;
    for (int i = 0; i < COUNT_OF(classes); i++)
        if (!strcmp(name, classes[i].name))
            return classes[i].kinds >> subject->kind & 1;
    reject(front, "test for tl.tensor, tl.tensor_descriptor, tl.constexpr or one of Python's own types",
           "isinstance cannot test for %s", name);
}

static Object *isinstance(Front *front, BuiltinCall call) {
    Object *classes = as_tuple(front, call.arguments[1]);
    bool found = false;
    for (int i = 0; i < classes->count; i++)
        found |= is_instance(front, call.arguments[0], classes->items[i]);
    return make_bool(found);
}

static Object *hasattr(Front *front, BuiltinCall call) {
    return make_bool(find_attribute(front, call.arguments[0], spell(front, call.arguments[1])));
}

static Object *getattr(Front *front, BuiltinCall call) {
    Object *subject = call.arguments[0];
    Object *fallback = call.arguments[2];
    const char *name = spell(front, call.arguments[1]);
    return fallback->count && !find_attribute(front, subject, name) ? fallback->items[0]
                                                                    : get_attribute(front, subject, name);
}

enum { RANGE_HINTED, RANGE_STATIC };

/* Those after the step never change a result. */
static const char range_parameters[] =
    "arg1, arg2=None, step=None, num_stages=None, loop_unroll_factor=None, disallow_acc_multi_buffer=False, "
    "flatten=False, warp_specialize=False, disable_licm=False";

/* A hint that is not a constexpr says nothing. */
static int64_t read_hint(Object *hint) {
    return is_integer(hint) ? hint->integer : 0;
}

static void read_loop_hints(Front *front, Object *const *given, Object **parts) {
    enum { STAGES = 3, UNROLL_FACTOR, MULTI_BUFFER, FLATTEN, WARP_SPECIALIZE };
    if (!is_none(given[STAGES]))
        parts[RANGE_STAGES] =
            make_integer(front, larger(expect_integer(front, given[STAGES], "num_stages"), 1));
    if (read_hint(given[UNROLL_FACTOR]) > 0)
        parts[RANGE_UNROLL_FACTOR] =
            make_integer(front, expect_integer(front, given[UNROLL_FACTOR], "loop_unroll_factor"));
    /* Both ask that loads run on from one tile to the next. */
    if (read_hint(given[FLATTEN]) || read_hint(given[WARP_SPECIALIZE]))
        parts[RANGE_FLATTENS] = make_integer(front, 1);
}

static Object *range(Front *front, BuiltinCall call) {
    Object *const *given = call.arguments;
    bool has_start = !is_none(given[1]);
    Object *zero = make_integer(front, 0);
    Object *parts[RANGE_PART_COUNT] = {
        [RANGE_START] = has_start ? given[0] : zero,
        [RANGE_STOP] = given[has_start],
        [RANGE_STEP] = is_none(given[2]) ? make_integer(front, 1) : given[2],
        [RANGE_STAGES] = zero,
        [RANGE_UNROLL_FACTOR] = zero,
        [RANGE_FLATTENS] = zero,
    };
    if (call.builtin->variant == RANGE_HINTED)
        read_loop_hints(front, given, parts);
    if (is_number(parts[RANGE_STEP]) && !truth_of(front, parts[RANGE_STEP]))
        reject(front, NULL, "the step of a range cannot be zero");
    for (int i = RANGE_START; i <= RANGE_STEP && call.builtin->variant == RANGE_STATIC; i++)
        if (!is_integer(parts[i]))
            reject(front, "use range, or declare the bound `: tl.constexpr`",
                   "tl.static_range needs constexpr integers, but was given %s", describe(front, parts[i]));
    return with_items(front,
                      (struct Object){.kind = OBJECT_RANGE, .integer = call.builtin->variant == RANGE_STATIC},
                      RANGE_PART_COUNT, parts);
}

static Object *dtype_named(Front *front, BuiltinCall call) {
    const char *name = spell(front, call.arguments[0]);
    Dtype dtype = find_dtype(name, strlen(name));
    if (dtype == DTYPE_COUNT)
        reject(front, "use a name such as \"fp32\" or \"int32\"", "there is no dtype '%s'", name);
    return make_type(front, scalar_type(dtype));
}

static Object *pointer_to(Front *front, BuiltinCall call) {
    Type pointee = expect_type(front, call.arguments[0], "what a pointer points to");
    if (pointee.is_pointer)
        reject(front, "load the addresses as tl.int64 and cast them to a pointer type",
               "pointers to pointers are not supported");
    return make_type(front, pointer_type(pointee.dtype));
}

static Object *block_of(Front *front, BuiltinCall call) {
    Type element = expect_type(front, call.arguments[0], "the element of a block");
    return make_type(front, with_shape(element, expect_shape(front, call.arguments[1])));
}

static Object *check_statically(Front *front, BuiltinCall call) {
    if (truth_of(front, call.arguments[0]))
        return &none_object;
    const char *reason = spell(front, call.arguments[1]);
    fail_at(front->compiler, front->builder.span,
            (Diagnostic){.kind = FAILURE_STATIC_ASSERT,
                         .message = format(front->compiler, "static assertion failed%s%s",
                                           *reason ? ": " : "", reason)});
}

static Object *fail(Front *front, BuiltinCall call) {
    reject(front, spell(front, call.arguments[1]), "%s", spell(front, call.arguments[0]));
}

static Object *print_statically(Front *front, BuiltinCall call) {
    Object *values = call.arguments[0];
    Text line = {.compiler = front->compiler};
    append(&line, "");
    for (int i = 0; i < values->count; i++)
        append_format(&line, "%s%s", i ? spell(front, call.arguments[1]) : "",
                      spell(front, values->items[i]));
    PUSH(front->compiler, front->printed, line.bytes);
    return &none_object;
}

const Builtin python_builtins[] = {
    {.name = "builtins.len", .parameters = "x", .run = length},
    {.name = "builtins.tuple", .parameters = "items=()", .run = to_tuple},
    {.name = "builtins.list", .parameters = "items=()", .run = to_tuple},
    {.name = "builtins.str", .parameters = "x", .run = to_string},
    {.name = "builtins.float", .parameters = "x", .run = to_float},
    {.name = "builtins.int", .parameters = "x, base=10", .run = to_int},
    {.name = "builtins.isinstance", .parameters = "x, classes", .run = isinstance},
    {.name = "builtins.hasattr", .parameters = "x, name", .run = hasattr},
    {.name = "builtins.getattr", .parameters = "x, name, *default", .run = getattr},
    {.name = "builtins.range", .parameters = range_parameters, .run = range},
    {"math.sqrt", "x", real_function, MATH_SQRT},
    {"math.exp", "x", real_function, MATH_EXP},
    {"math.log", "x", real_function, MATH_LOG},
    {"math.log2", "x", real_function, MATH_LOG2},
    {"math.log10", "x", real_function, MATH_LOG10},
    {"math.sin", "x", real_function, MATH_SIN},
    {"math.cos", "x", real_function, MATH_COS},
    {.name = "tl.range", .parameters = range_parameters, .run = range},
    {"tl.static_range", "arg1, arg2=None, step=None", range, RANGE_STATIC},
    {.name = "tl.constexpr", .parameters = "value", .run = identity},
    {.name = "tl.condition", .parameters = "arg1, disable_licm=False", .run = identity},
    {.name = "tl.tuple", .parameters = "args", .run = to_tuple},
    {.name = "tl.dtype", .parameters = "name", .run = dtype_named},
    {.name = "tl.pointer_type", .parameters = "element_ty, address_space=1, const=False", .run = pointer_to},
    {.name = "tl.block_type", .parameters = "element_ty, shape", .run = block_of},
    {.name = "tl.static_assert", .parameters = "cond, msg=''", .run = check_statically},
    {.name = "tl.static_print",
     .parameters = "*values, sep=' ', end='', file=None, flush=False",
     .run = print_statically},
    {.name = "ir.capability", .parameters = "", .run = capability},
    {.name = "tl.slice", .parameters = "start, stop, step", .run = make_slice},
    {.name = "tl.aggregate_replace", .parameters = "instance, **changes", .run = replace_fields},
    {.name = "tl.extra.cuda.num_warps", .parameters = "", .run = num_warps},
    {.name = "ir.takes_new_rule", .parameters = "", .run = ask_for_rule},
    {.name = "ir.fail", .parameters = "message, hint", .run = fail},
    {0},
};
