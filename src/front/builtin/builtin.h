/* The functions of the language that are written in C: those that make an instruction or look inside an
 * object. Whatever can be said in terms of them belongs in the prelude. */
#ifndef EFT_FRONT_BUILTIN_H
#define EFT_FRONT_BUILTIN_H

#include "front/lower.h"

typedef struct {
    const Builtin *builtin;
    Object *const *arguments; /* One for each parameter, defaults filled in; a starred one gets a tuple. */
} BuiltinCall;

struct Builtin {
    const char *name;       /* Dotted. Those under "ir" are for the prelude alone. */
    const char *parameters; /* As in a def. */
    Object *(*run)(Front *front, BuiltinCall call);
    int variant; /* Tells apart the rows that share `run`. */
};

/* One table to a file, each ending in a zeroed row. */
extern const Builtin python_builtins[], string_builtins[], shape_builtins[], compute_builtins[],
    combine_builtins[], debug_builtins[], memory_builtins[], window_builtins[], inline_ptx_builtins[],
    grid_builtins[];

/* arguments.c: each fails with a message in which `what` names the argument. */

int expect_integer(Front *front, Object *object, const char *what);
/* Counts from the end if it is negative. */
int expect_axis(Front *front, Object *object, int rank);
/* The element type of any type. */
Type expect_type(Front *front, Object *object, const char *what);
Value *expect_pointer(Front *front, Object *object, const char *what);
/* The position of a string among `choices`, which end in NULL. None and "" give -1. */
int expect_choice(Front *front, Object *object, const char *what, const char *const *choices);
/* A tuple as it is, the tuple inside a tuple of one, or anything else as a tuple of one. */
Object *as_tuple(Front *front, Object *object);
Type expect_shape(Front *front, Object *object);
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* compute.c */

Value *build_hint(Front *front, Value *value, Hint hint, const int *numbers);

/* window.c */

Object *make_descriptor(Front *front, Value *base, Object *shape, Object *strides, Type block,
                        DescriptorFlags flags);
Object *load_block(Front *front, Object *pointer, Object *checked_axes, Object *padding);
void store_block(Front *front, Object *pointer, Object *checked_axes, Object *value);

#endif
