/* The names of the language. Each lives on a shelf, as a row of a builtin table or a top-level definition of
 * a prelude file, and a namespace that programs can spell is a list of shelves.
 *
 * Nothing is loaded ahead of time. A name is found by searching the prelude's text for its definition, and
 * only that is parsed, so a compile pays for just the functions that it uses. */
#include "base/bits.h"
#include "front/builtin/builtin.h"

#include <stdio.h>
#include <string.h>

enum { MAX_NAME = 96 };

struct PreludeFile {
    const char *shelf, *text;
};

/* clang-format off */
/*    file              shelf */
#define PRELUDE_FILES(X)                      \
    X(core,             "tl")                 \
    X(reductions,       "tl")                 \
    X(sorting,          "tl")                 \
    X(philox,           "tl")                 \
    X(elementary,       "tl.math")            \
    X(libdevice,        "libdevice")          \
    X(conversions,      "libdevice")          \
    X(rounding,         "libdevice")          \
    X(bessel,           "libdevice")          \
    X(error_functions,  "libdevice")          \
    X(gamma,            "libdevice")          \
    X(numerics,         "numerics")           \
    X(angles,           "angles")             \
    X(single,           "single")             \
    X(descriptor,       "descriptor")         \
    X(ptx,              "ptx")                \
    X(ptx_instructions, "ptx")                \
    X(target,           "tl.target_info")     \
    X(cuda,             "tl.extra.cuda")      \
    X(sizes,            "triton")             \
    X(python,           "builtins")           \
    X(python_int,       "int")                \
    X(python_math,      "math")               \
    X(python_version,   "packaging.version")
/* clang-format on */

#define AS_DECLARATION(file, shelf) extern const char prelude_##file[];
PRELUDE_FILES(AS_DECLARATION)
#define AS_FILE(file, shelf) {shelf, prelude_##file},
static const PreludeFile files[] = {PRELUDE_FILES(AS_FILE)};

static const Builtin *const tables[] = {
    memory_builtins, shape_builtins, compute_builtins, combine_builtins,    window_builtins,
    python_builtins, debug_builtins, string_builtins,  inline_ptx_builtins, grid_builtins};

typedef struct {
    const char *name;
    const char *shelves[2]; /* In the order searched. */
} Namespace;

/* Those that are listed to bindings. Any other is one shelf, by its own name. */
static const Namespace namespaces[] = {
    {"tl", {"tl", "tl.math"}},
    {"tl.math", {"tl.math", "libdevice"}},
    {"tl.libdevice", {"libdevice", "tl.math"}},
    {"tl.extra.libdevice", {"libdevice", "tl.math"}},
    {"tl.extra.cuda.libdevice", {"libdevice", "tl.math"}},
    {"tl.extra.cuda", {"tl.extra.cuda"}},
    {"tl.extra.cuda.gdc", {"tl.extra.cuda"}},
    {"tl.extra.cuda.utils", {"tl.extra.cuda"}},
    {"tl.target_info", {"tl.target_info"}},
    {"triton", {"triton"}},
};

/* Members that are neither functions nor numbers. */
static const struct {
    const char *path;
    ObjectKind kind;
    const char *meaning; /* NULL if it is the path itself. */
} landmarks[] = {
    {"triton.language", OBJECT_NAMESPACE, "tl"},
    {.path = "packaging.version", .kind = OBJECT_NAMESPACE},
    {"tl.core", OBJECT_NAMESPACE, "tl"},
    {"tl.standard", OBJECT_NAMESPACE, "tl"},
    {"tl.random", OBJECT_NAMESPACE, "tl"},
    {.path = "tl.math", .kind = OBJECT_NAMESPACE},
    {.path = "tl.libdevice", .kind = OBJECT_NAMESPACE},
    {.path = "tl.extra", .kind = OBJECT_NAMESPACE},
    {.path = "tl.extra.libdevice", .kind = OBJECT_NAMESPACE},
    {.path = "tl.extra.cuda", .kind = OBJECT_NAMESPACE},
    {.path = "tl.extra.cuda.libdevice", .kind = OBJECT_NAMESPACE},
    {"tl.extra.cuda.gdc", OBJECT_NAMESPACE, "tl.extra.cuda"},
    {"tl.extra.cuda.utils", OBJECT_NAMESPACE, "tl.extra.cuda"},
    {.path = "tl.target_info", .kind = OBJECT_NAMESPACE},
    {.path = "tl.PropagateNan", .kind = OBJECT_NAMESPACE},
    {.path = "tl.PropagateNan.NONE", .kind = OBJECT_SYMBOL},
    {.path = "tl.PropagateNan.ALL", .kind = OBJECT_SYMBOL},
    {.path = "tl.void", .kind = OBJECT_SYMBOL},
    {.path = "tl.const", .kind = OBJECT_SYMBOL},
    {.path = "tl.tensor", .kind = OBJECT_SYMBOL},
    {.path = "tl.tensor_descriptor", .kind = OBJECT_SYMBOL},
    {.path = "tl.float8e4b8", .kind = OBJECT_SYMBOL},
    {.path = "tl.float8e5b16", .kind = OBJECT_SYMBOL},
};

static Namespace namespace_named(const char *name) {
    for (int i = 0; i < COUNT_OF(namespaces); i++)
        if (!strcmp(namespaces[i].name, name))
            return namespaces[i];
    return (Namespace){name, {name}};
}

/* What follows "shelf." in `path`, or NULL if it is not directly on that shelf. */
static const char *name_on_shelf(const char *path, const char *shelf) {
    size_t length = strlen(shelf);
    bool is_inside = !strncmp(path, shelf, length) && path[length] == '.' && !strchr(path + length + 1, '.');
    return is_inside ? path + length + 1 : NULL;
}

/* As messages show it, and as find_library takes it. */
static const char *public_name(Front *front, const char *shelf, const char *name) {
    if (!strcmp(shelf, "builtins"))
        return name;
    return format(front->compiler, "%s.%s", strcmp(shelf, "libdevice") ? shelf : "tl.extra.libdevice", name);
}

static Object *make_function(Front *front, Callable contents) {
    Callable *callable = NEW(front->compiler, Callable);
    *callable = contents;
    return make_object(front, (struct Object){.kind = OBJECT_FUNCTION, .callable = callable});
}

static Object *load_from_file(Front *front, const PreludeFile *file, const char *name) {
    const char *function = strstr(file->text, format(front->compiler, "\ndef %s(", name));
    const char *start = function ? function : strstr(file->text, format(front->compiler, "\n%s = ", name));
    if (!start)
        return NULL;
    Source *source = NEW(front->compiler, Source);
    *source = (Source){.path = "<prelude>", .text = start + 1, .first_line = 1, .is_embedded = true};
    Callable callable = {
        .name = public_name(front, file->shelf, name), .datum.source = source, .prelude = file};
    if (function)
        return make_function(front, callable);
    callable.definition = parse_module(front->compiler, source, 1);
    return evaluate_constant(front, &callable, callable.definition->body->b);
}

/* A function whose name ends in _r stands for four, and is given the letter that follows. */
static const char roundings[] = "nzdu";

static Object *load_rounded(Front *front, const PreludeFile *file, const char *name) {
    size_t length = strlen(name);
    if (length < 3 || strncmp(name + length - 3, "_r", 2) != 0 || !strchr(roundings, name[length - 1]))
        return NULL;
    Object *parts[] = {load_from_file(front, file, copy_text(front->compiler, name, length - 1)),
                       make_text(front, OBJECT_STRING, name + length - 1)};
    return parts[0] ? with_items(front, (struct Object){.kind = OBJECT_METHOD}, 2, parts) : NULL;
}

static Object *load_from_shelf(Front *front, const char *shelf, const char *name, const char *path) {
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Builtin *row = tables[i]; row->name; row++)
            if (!strcmp(row->name, path))
                return make_function(front,
                                     (Callable){.name = public_name(front, shelf, name), .builtin = row});
    for (int i = 0; i < COUNT_OF(landmarks); i++)
        if (!strcmp(landmarks[i].path, path))
            return make_text(front, landmarks[i].kind, landmarks[i].meaning ? landmarks[i].meaning : path);
    for (Dtype dtype = 0; dtype < DTYPE_COUNT && !strcmp(shelf, "tl"); dtype++)
        if (!strcmp(dtype_info[dtype].long_name, name))
            return make_type(front, scalar_type(dtype));
    for (int i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(files[i].shelf, shelf) != 0)
            continue;
        Object *found = load_from_file(front, &files[i], name);
        if (!found)
            found = load_rounded(front, &files[i], name);
        if (found)
            return found;
    }
    return NULL;
}

static Object *find_on_shelf(Front *front, const char *shelf, const char *name) {
    static Object absent;
    const char *path = format(front->compiler, "%s.%s", shelf, name);
    void **place = map_place(front->compiler, &front->members, path, strlen(path));
    if (!*place) {
        Object *found = load_from_shelf(front, shelf, name, path);
        *place = (void *)(found ? found : &absent);
    }
    return *place == &absent ? NULL : *place;
}

Object *find_member(Front *front, const char *space, const char *name) {
    Namespace namespace = namespace_named(space);
    Object *found = find_on_shelf(front, namespace.shelves[0], name);
    return found || !namespace.shelves[1] ? found : find_on_shelf(front, namespace.shelves[1], name);
}

bool is_library_root(const char *name) {
    return !strcmp(name, "triton") || !strcmp(name, "math") || !strcmp(name, "packaging");
}

Object *find_library(Front *front, const char *path) {
    const char *dot = strrchr(path, '.');
    if (!dot) {
        bool is_root = !strcmp(path, "tl") || is_library_root(path);
        return is_root ? make_text(front, OBJECT_NAMESPACE, path) : find_member(front, "builtins", path);
    }
    Object *owner = find_library(front, copy_text(front->compiler, path, (size_t)(dot - path)));
    return owner && owner->kind == OBJECT_NAMESPACE ? find_member(front, owner->text, dot + 1) : NULL;
}

Object *find_prelude_global(Front *front, const PreludeFile *file, const char *name) {
    static const char *const imports[] = {"tl",     "ir",     "libdevice", "numerics",
                                          "angles", "single", "ptx",       "math"};
    for (int i = 0; i < COUNT_OF(imports); i++)
        if (!strcmp(imports[i], name))
            return make_text(front, OBJECT_NAMESPACE, imports[i]);
    return file ? find_on_shelf(front, file->shelf, name) : NULL;
}

typedef void Visitor(const char *name, void *context);

static void visit_member(const char *prefix, const char *name, size_t length, Visitor *visit, void *context) {
    bool is_family = length > 2 && !strncmp(name + length - 2, "_r", 2);
    for (size_t i = 0; i < (is_family ? strlen(roundings) : 1); i++) {
        char path[MAX_NAME];
        snprintf(path, sizeof path, "%s%s%.*s%.*s", prefix, *prefix ? "." : "", (int)length, name, is_family,
                 &roundings[i]);
        visit(path, context);
    }
}

/* The prelude's helpers start with an underscore, as do the few private names of Triton's that it offers. */
static bool is_listed(const char *name) {
    return *name != '_' || !strncmp(name, "_log2(", 6) || !strncmp(name, "_experimental", 13);
}

static void list_shelf(const char *shelf, const char *prefix, Visitor *visit, void *context) {
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Builtin *row = tables[i]; row->name; row++) {
            const char *name = name_on_shelf(row->name, shelf);
            if (name)
                visit_member(prefix, name, strlen(name), visit, context);
        }
    for (int i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(files[i].shelf, shelf) != 0)
            continue;
        for (const char *at = strstr(files[i].text, "\ndef "); at; at = strstr(at, "\ndef ")) {
            at += strlen("\ndef ");
            if (is_listed(at))
                visit_member(prefix, at, strcspn(at, "("), visit, context);
        }
    }
}

void list_library(Visitor *visit, void *context) {
    for (int i = 0; i < COUNT_OF(namespaces); i++)
        for (int j = 0; j < 2 && namespaces[i].shelves[j]; j++)
            list_shelf(namespaces[i].shelves[j], namespaces[i].name, visit, context);
}

/* The fewest insertions, deletions and replacements that turn `a` into `b`, which is shorter than MAX_NAME.
 */
static int edit_distance(const char *a, const char *b) {
    int length = (int)strlen(b);
    int row[MAX_NAME];
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = smaller(replaced, smaller(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

typedef struct {
    Compiler *compiler;
    const char *wanted, *nearest;
    int distance;
} Suggestion;

static void consider_name(const char *name, void *context) {
    Suggestion *suggestion = context;
    int distance = edit_distance(suggestion->wanted, name);
    if (distance < suggestion->distance) {
        suggestion->distance = distance;
        suggestion->nearest = copy_text(suggestion->compiler, name, strlen(name));
    }
}

const char *suggest_member(Front *front, const char *space, const char *name) {
    if (!strcmp(space, "tl") && find_member(front, "libdevice", name))
        return format(front->compiler, "use tl.extra.libdevice.%s", name);
    Suggestion suggestion = {.compiler = front->compiler, .wanted = name, .distance = 3};
    Namespace namespace = namespace_named(space);
    for (int i = 0; i < 2 && namespace.shelves[i]; i++)
        list_shelf(namespace.shelves[i], "", consider_name, &suggestion);
    return suggestion.nearest ? format(front->compiler, "did you mean '%s'?", suggestion.nearest)
                              : "docs/language.md lists what is supported";
}
