/* A host for programs with no Python at hand. It lists the statements of a file that bind a name, and works
 * out a binding's value only when asked, by the front end's own evaluation of constexprs. Another file is
 * read only when something that it exports is needed. */
#include "base/text.h"
#include "front/imports.h"
#include "front/lower.h"

#include <limits.h>
#include <string.h>

enum { MAX_CHAIN = 32 };

/* One of the top-level `if`s or loops that a statement stands under. */
typedef struct Guard {
    const Node *statement;
    bool wanted;
    int position;
    const struct Guard *outer;
} Guard;

typedef struct PythonModule PythonModule;

/* Also the `object` of a function, and with no statement, of a module. */
typedef struct {
    PythonModule *module;
    const Node *statement, *target;
    const Guard *guard;
    int position; /* How many bindings come before it. */
    bool is_known, is_pending;
    Datum value;
} Binding;

struct PythonModule {
    const Definition *syntax;
    VECTOR(Binding *) bindings;
};

typedef struct {
    Host host;
    Compiler *compiler;
    FileReader *read;
    PythonModule *main;
    Map modules; /* By path. */
    int chain;   /* How many answers are waiting for another. */
} FileHost;

static void add_targets(Compiler *compiler, PythonModule *module, const Node *statement, const Node *target,
                        const Guard *guard) {
    for (; target; target = target->next) {
        if (target->kind == NODE_TUPLE)
            add_targets(compiler, module, statement, target->a, guard);
        if (target->kind != NODE_NAME)
            continue;
        Binding *binding = NEW(compiler, Binding);
        *binding = (Binding){.module = module,
                             .statement = statement,
                             .target = target,
                             .guard = guard,
                             .position = module->bindings.count};
        PUSH(compiler, module->bindings, binding);
    }
}

static void add_bindings(Compiler *compiler, PythonModule *module, const Node *statement,
                         const Guard *guard) {
    for (; statement; statement = statement->next) {
        if (statement->kind == NODE_ASSIGN || statement->kind == NODE_IMPORT || statement->kind == NODE_DEF)
            add_targets(compiler, module, statement, statement->a, guard);
        if (statement->kind == NODE_TRY)
            add_bindings(compiler, module, statement->c, guard);
        if (statement->kind != NODE_IF && statement->kind != NODE_FOR && statement->kind != NODE_WHILE)
            continue;
        Guard *arms = NEW_ARRAY(compiler, Guard, 2);
        for (int arm = 0; arm < 2; arm++)
            arms[arm] = (Guard){
                .statement = statement, .wanted = !arm, .position = module->bindings.count, .outer = guard};
        if (statement->kind == NODE_FOR)
            add_targets(compiler, module, statement, statement->a, arms);
        if (statement->kind == NODE_IF)
            add_bindings(compiler, module, statement->b, &arms[0]);
        add_bindings(compiler, module, statement->c, &arms[1]);
    }
}

static PythonModule *open_module(FileHost *file, const Source *source) {
    Compiler *compiler = file->compiler;
    PythonModule *module = *map_place(compiler, &file->modules, source->path, strlen(source->path));
    if (module)
        return module;
    module = NEW(compiler, PythonModule);
    module->syntax = parse_module(compiler, source, INT_MAX);
    add_bindings(compiler, module, module->syntax->body, NULL);
    *map_place(compiler, &file->modules, source->path, strlen(source->path)) = module;
    return module;
}

static PythonModule *import_module(FileHost *file, const PythonModule *importer, const char *name) {
    const Source *source =
        file->read ? locate_module(file->compiler, file->read, importer->syntax->source->path, name) : NULL;
    return source ? open_module(file, source) : NULL;
}

static Front *open_scratch_front(FileHost *file) {
    return open_front(file->compiler, &file->host, "module", (Span){0});
}

/* With the names as they stood in `module` after `position` bindings. */
static Object *evaluate_at(Front *front, PythonModule *module, int position, const Definition *scope,
                           const Node *node) {
    Binding *place = NEW(front->compiler, Binding);
    *place = (Binding){.module = module, .position = position};
    Callable *callable = NEW(front->compiler, Callable);
    *callable = (Callable){.definition = scope, .datum.object = place};
    front->builder.span = (Span){.source = scope->source, .offset = node->offset, .length = node->length};
    return evaluate_constant(front, callable, node);
}

static bool is_reached(FileHost *file, PythonModule *module, const Guard *guard) {
    if (!guard || !is_reached(file, module, guard->outer))
        return !guard;
    Front *front = open_scratch_front(file);
    if (guard->statement->kind != NODE_IF)
        fail_at(file->compiler, (Span){.source = module->syntax->source, .offset = guard->statement->offset},
                (Diagnostic){.message = "it is assigned in a loop, which only Python can run"});
    Object *condition = evaluate_at(front, module, guard->position, module->syntax, guard->statement->a);
    return truth_of(front, condition) == guard->wanted;
}

static Binding *find_binding(FileHost *file, PythonModule *module, const char *name, int end);

/* What `from ... import *` gives by this name. */
static Binding *find_starred(FileHost *file, Binding *star, const char *name) {
    PythonModule *other = *name == '_' ? NULL : import_module(file, star->module, star->statement->text);
    if (!other || file->chain > MAX_CHAIN)
        return NULL;
    star->is_pending = true;
    file->chain++;
    Binding *found = find_binding(file, other, name, other->bindings.count);
    file->chain--;
    star->is_pending = false;
    return found;
}

/* An import that is still being followed has not happened yet, as in Python. */
static Binding *find_binding(FileHost *file, PythonModule *module, const char *name, int end) {
    for (int i = end - 1; i >= 0; i--) {
        Binding *binding = module->bindings.items[i];
        if (binding->is_pending)
            continue;
        Binding *found = NULL;
        if (!strcmp(binding->target->text, "*"))
            found = find_starred(file, binding, name);
        else if (!strcmp(binding->target->text, name))
            found = binding;
        if (found && is_reached(file, module, binding->guard))
            return found;
    }
    return NULL;
}

static Datum value_of(FileHost *file, Binding *binding);

static const char *member_path(Compiler *compiler, const char *module, const char *name) {
    return format(compiler, "%s%s%s", module, module[strspn(module, ".")] ? "." : "", name);
}

static bool find_module(FileHost *file, const PythonModule *importer, const char *name, Datum *datum) {
    Binding *handle = NEW(file->compiler, Binding);
    handle->module = import_module(file, importer, name);
    *datum = (Datum){
        .kind = DATUM_OBJECT, .text = format(file->compiler, "the module %s", name), .object = handle};
    return handle->module;
}

/* A name that the module binds, or else a module of the package that it heads. */
static bool find_export(FileHost *file, PythonModule *module, const char *name, Datum *datum) {
    Binding *binding = find_binding(file, module, name, module->bindings.count);
    if (binding)
        *datum = value_of(file, binding);
    return binding || (import_module(file, module, ".") == module &&
                       find_module(file, module, member_path(file->compiler, ".", name), datum));
}

static Datum import_value(FileHost *file, Binding *binding) {
    Compiler *compiler = file->compiler;
    const Node *node = binding->statement;
    const char *path = node->b ? member_path(compiler, node->text, node->b->text) : node->text;
    size_t length = strcspn(path, ".");
    const char *root = copy_text(compiler, path, length);
    root = strcmp(root, "eft") ? root : "triton";
    if (is_library_root(root))
        return (Datum){.kind = DATUM_LIBRARY, .text = format(compiler, "%s%s", root, path + length)};
    PythonModule *owner = node->b ? import_module(file, binding->module, node->text) : NULL;
    Datum datum;
    binding->is_pending = true;
    bool is_found =
        file->chain++ <= MAX_CHAIN && ((owner && find_export(file, owner, node->b->text, &datum)) ||
                                       find_module(file, binding->module, path, &datum));
    file->chain--;
    binding->is_pending = false;
    if (!is_found)
        fail_at(
            compiler, (Span){.source = binding->module->syntax->source, .offset = node->offset},
            (Diagnostic){.message = format(compiler,
                                           "%s is outside this file%s, and only Python can import it; copy "
                                           "what the kernel needs into the file, or launch it from Python",
                                           path, file->read ? ", its folder and its package" : "")});
    return datum;
}

static Datum function_value(FileHost *file, Binding *binding) {
    Span span = {.source = binding->module->syntax->source, .offset = binding->statement->offset};
    const char *text = span.source->text + span.offset;
    while (text > span.source->text && (text[-1] == ' ' || text[-1] == '\t'))
        text--;
    Source *source = NEW(file->compiler, Source);
    *source = *span.source;
    source->text = text;
    source->first_line = span_line(span);
    return (Datum){.kind = DATUM_FUNCTION, .object = binding, .source = source};
}

/* The part of `value` that assigning it to `pattern` gives to `target`, or NULL. */
static Object *part_for(const Node *target, const Node *pattern, Object *value) {
    if (pattern->kind != NODE_TUPLE || value->kind != OBJECT_TUPLE)
        return pattern == target ? value : NULL;
    Object *part = NULL;
    int i = 0;
    for (const Node *item = pattern->a; item && i < value->count && !part; item = item->next)
        part = part_for(target, item, value->items[i++]);
    return part;
}

static Datum assigned_value(FileHost *file, const Binding *binding) {
    PythonModule *module = binding->module;
    int first = binding->position;
    while (first && module->bindings.items[first - 1]->statement == binding->statement)
        first--;
    Front *front = open_scratch_front(file);
    Object *value = evaluate_at(front, module, first, module->syntax, binding->statement->b);
    Object *part = NULL;
    for (const Node *pattern = binding->statement->a; pattern && !part; pattern = pattern->next)
        part = part_for(binding->target, pattern, value);
    if (!part)
        reject(front, NULL, "cannot unpack %s", describe(front, value));
    return to_datum(front, part);
}

static Datum value_of(FileHost *file, Binding *binding) {
    if (binding->is_known)
        return binding->value;
    switch (binding->statement->kind) {
    case NODE_IMPORT: binding->value = import_value(file, binding); break;
    case NODE_DEF: binding->value = function_value(file, binding); break;
    default: binding->value = assigned_value(file, binding);
    }
    binding->is_known = true;
    return binding->value;
}

typedef struct {
    FileHost *file;
    const Question *question;
    Datum *answer;
    Answer outcome;
} Inquiry;

static void answer_global(Inquiry *inquiry, const Binding *asker) {
    FileHost *file = inquiry->file;
    const char *name = inquiry->question->name;
    /* A function sees the names as they stand once the whole file has run. */
    Binding *binding = find_binding(file, asker->module, name,
                                    asker->statement ? asker->module->bindings.count : asker->position);
    if (binding)
        *inquiry->answer = value_of(file, binding);
    else if (!strcmp(name, "__name__"))
        *inquiry->answer = (Datum){.kind = DATUM_STRING, .text = asker->module->syntax->source->path};
    else
        inquiry->outcome = ANSWER_MISSING;
}

static void answer_default(Inquiry *inquiry, const Binding *function) {
    const Definition *definition = parse_definition(inquiry->file->compiler, function->value.source);
    Front *front = open_scratch_front(inquiry->file);
    for (int i = 0; i < definition->formals.count; i++) {
        Formal formal = definition->formals.items[i];
        if (!formal.fallback || strcmp(formal.name, inquiry->question->name) != 0)
            continue;
        *inquiry->answer = to_datum(
            front, evaluate_at(front, function->module, function->position, definition, formal.fallback));
        return;
    }
    inquiry->outcome = ANSWER_MISSING;
}

static void inquire(Compiler *compiler, void *context) {
    Inquiry *inquiry = context;
    const Question *question = inquiry->question;
    const Binding *subject = question->subject;
    if (inquiry->file->chain > MAX_CHAIN)
        fail_at(compiler, (Span){0},
                (Diagnostic){.message = "too many of the file's constants depend on each other"});
    if (question->kind == ASK_GLOBAL)
        answer_global(inquiry, subject);
    else if (question->kind == ASK_DEFAULT)
        answer_default(inquiry, subject);
    else if (question->kind == ASK_CALL ||
             !find_export(inquiry->file, subject->module, question->name, inquiry->answer))
        inquiry->outcome = ANSWER_MISSING;
}

static void explain_failure(Compiler *compiler, void *context) {
    Inquiry *inquiry = context;
    Span span = compiler->failure_span;
    const char *place = span.source ? format(compiler, " (%s:%d)", span.source->path, span_line(span)) : "";
    inquiry->answer->text =
        format(compiler, "cannot work out '%s'%s: %s", inquiry->question->name, place, inquiry->answer->text);
}

static Answer ask_file(Host *host, Compiler *compiler, const Question *question, Datum *answer) {
    FileHost *file = (FileHost *)host;
    Inquiry inquiry = {.file = file, .question = question, .answer = answer, .outcome = ANSWER_FOUND};
    int chain = file->chain++;
    bool answered = run_protected(file->compiler, inquire, &inquiry);
    file->chain = chain;
    (void)compiler;
    if (answered)
        return inquiry.outcome;
    *answer = (Datum){.text = file->compiler->failure.message};
    if (!file->chain)
        run_protected(file->compiler, explain_failure, &inquiry);
    return ANSWER_FAILED;
}

Host *open_file_host(Compiler *compiler, const Source *source, FileReader *read) {
    FileHost *file = NEW(compiler, FileHost);
    *file = (FileHost){.host = {.ask = ask_file}, .compiler = compiler, .read = read};
    file->main = open_module(file, source);
    return &file->host;
}

Datum find_file_function(Host *file_host, const char *name) {
    FileHost *file = (FileHost *)file_host;
    PythonModule *module = file->main;
    Binding *binding = find_binding(file, module, name, module->bindings.count);
    if (binding && value_of(file, binding).kind == DATUM_FUNCTION)
        return binding->value;
    Text hint = {.compiler = file->compiler};
    for (int i = 0; i < module->bindings.count; i++)
        if (module->bindings.items[i]->statement->kind == NODE_DEF)
            append_format(&hint, "%s%s", hint.length ? ", " : "it defines ",
                          module->bindings.items[i]->target->text);
    fail_at(file->compiler, (Span){0},
            (Diagnostic){.message = format(file->compiler, "%s has no function '%s'",
                                           module->syntax->source->path, name),
                         .hint = hint.bytes});
}
