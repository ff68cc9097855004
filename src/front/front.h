/* The front end: source text, argument types and constexpr values in; tile IR out, every call inlined.
 *
 * It knows nothing of Python objects or files. Whatever lies outside a function's own text it asks of a
 * host, and only when compilation reaches the name. */
#ifndef EFT_FRONT_FRONT_H
#define EFT_FRONT_FRONT_H

#include "ir/ir.h"

typedef enum {
    DATUM_NONE,
    DATUM_BOOL,     /* integer */
    DATUM_INTEGER,  /* integer */
    DATUM_UNSIGNED, /* integer, as the bits of a number in [2^63, 2^64) */
    DATUM_FLOAT,    /* real */
    DATUM_STRING,   /* text */
    DATUM_TYPE,     /* type: a dtype or a pointer type */
    DATUM_TUPLE,    /* items; lists too. A named tuple has `names` */
    DATUM_LIBRARY, /* text: a module, function or class of the language, as "tl", "tl.math.exp", "triton.cdiv"
                    */
    DATUM_FUNCTION, /* object and source: a jit function. Equal objects are the same function */
    DATUM_OBJECT,   /* object: anything else, such as a module or a constexpr_function; `text` describes it.
                       Different objects are equal if they share an `integer` other than 0 */
    /* Only among a kernel's arguments: */
    DATUM_RUNTIME,    /* type and parameter: one scalar parameter of the compiled kernel */
    DATUM_DESCRIPTOR, /* type: the block. items: a pointer, an i32 extent per axis, an i64 stride per axis,
                         each DATUM_RUNTIME or DATUM_INTEGER. integer: DescriptorFlags */
} DatumKind;

typedef unsigned DescriptorFlags;
enum { DESCRIPTOR_PADS_WITH_NAN = 1, DESCRIPTOR_ROUNDS_TO_TF32 = 2 };

/* What passes between the front end and its host. Anything it points to lives in the compile's arena or
 * longer. */
typedef struct Datum {
    DatumKind kind;
    int64_t integer;
    double real;
    const char *text;
    Type type;
    const struct Datum *items;
    const char *const *names;
    int count;
    void *object;
    const Source *source; /* From `def`, or from its decorators, which are skipped. May be indented. */
    Parameter parameter;  /* The front end fills in a missing name. */
} Datum;

typedef enum {
    ASK_GLOBAL,    /* `name` in the closure and globals of the function `subject`. Not Python's builtins. */
    ASK_DEFAULT,   /* The default of the parameter `name` of the function `subject`. */
    ASK_ATTRIBUTE, /* subject.name */
    ASK_CALL,      /* subject(*arguments); those with an entry in `keywords` go by that name. */
} QuestionKind;

typedef struct {
    QuestionKind kind;
    void *subject; /* The `object` of a datum that this host gave. */
    const char *name;
    const Datum *arguments;
    const char *const *keywords; /* NULL, or one entry for each argument: NULL if positional. */
    int argument_count;
} Question;

typedef enum { ANSWER_FOUND, ANSWER_MISSING, ANSWER_FAILED /* The answer's `text` says why. */ } Answer;

typedef struct Host {
    /* Must return, so a host that allocates in the arena does so under its own run_protected. */
    Answer (*ask)(struct Host *host, Compiler *compiler, const Question *question, Datum *answer);
    /* Receives each line of tl.static_print; may be NULL. */
    void (*print)(struct Host *host, const char *line);
} Host;

typedef struct {
    Host *host;
    Datum kernel;           /* DATUM_FUNCTION */
    const Datum *arguments; /* One for each of its parameters, in order. */
    int argument_count;
    const char *fp32_precision; /* The value of TRITON_F32_DEFAULT, or NULL. */
    int capability;             /* Of the target, as 86 for sm_86; 0 for the CPU. */
    int num_warps;
    bool may_start_early; /* Before the grid ahead of it has ended. */
} FrontRequest;

/* The function's parameters are the DATUM_RUNTIME leaves of the arguments, in order, depth first. */
Function *lower_kernel(Compiler *compiler, const FrontRequest *request);

/* Calls `visit` with the dotted name of every DATUM_LIBRARY function and class, so that a binding can
 * offer them without a list of its own. */
void list_library(void (*visit)(const char *name, void *context), void *context);

/* The file at `path`, or NULL if there is none. */
typedef const Source *FileReader(Compiler *compiler, const char *path);
/* A host that answers from a file's imports, constants and defs, and skips the rest. Given `read`, it follows
 * imports into the file's own folder and package. */
Host *open_file_host(Compiler *compiler, const Source *file, FileReader *read);
/* Fails, listing the file's functions, if there is none of this name. */
Datum find_file_function(Host *file_host, const char *name);

typedef struct {
    const char *name;
    bool is_constexpr, has_default;
} DeclaredParameter;
/* The parameters that a DATUM_FUNCTION declares; returns how many. */
int declared_parameters(Compiler *compiler, Datum function, const DeclaredParameter **parameters);

#endif
