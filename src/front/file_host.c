/* A host for programs with no Python at hand. It lists the statements of one file that bind a name, and works
 * out a binding's value only when asked, by the front end's own evaluation of constexprs. */
#include "base/text.h"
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

/* Also the `object` of a function, or of a module that only Python could import. */
typedef struct {
    const Node *statement, *target;
    const Guard *guard;
    int position; /* How many bindings come before it. */
    bool is_known;
    Datum value;
} Binding;

typedef struct {
    Host host;
    Compiler *compiler;
    const Definition *module;
    VECTOR(Binding *) bindings;
    int chain; /* How many answers are waiting for another. */
} FileHost;

static void add_targets(FileHost *file, const Node *statement, const Node *target, const Guard *guard) {
    for (; target; target = target->next) {
        if (target->kind == NODE_TUPLE)
            add_targets(file, statement, target->a, guard);
        if (target->kind != NODE_NAME)
            continue;
        Binding *binding = NEW(file->compiler, Binding);
        *binding = (Binding){statement, target, guard, file->bindings.count};
        PUSH(file->compiler, file->bindings, binding);
    }
}

static void add_bindings(FileHost *file, const Node *statement, const Guard *guard) {
    for (; statement; statement = statement->next) {
        if (statement->kind == NODE_ASSIGN || statement->kind == NODE_IMPORT || statement->kind == NODE_DEF)
            add_targets(file, statement, statement->a, guard);
        if (statement->kind == NODE_TRY)
            add_bindings(file, statement->c, guard);
        if (statement->kind != NODE_IF && statement->kind != NODE_FOR && statement->kind != NODE_WHILE)
            continue;
        Guard *arms = NEW_ARRAY(file->compiler, Guard, 2);
        for (int arm = 0; arm < 2; arm++)
            arms[arm] = (Guard){statement, !arm, file->bindings.count, guard};
        if (statement->kind == NODE_FOR)
            add_targets(file, statement, statement->a, arms);
        if (statement->kind == NODE_IF)
            add_bindings(file, statement->b, &arms[0]);
        add_bindings(file, statement->c, &arms[1]);
    }
}

static Front *open_scratch_front(FileHost *file) {
    return open_front(file->compiler, &file->host, "module", (Span){0});
}

/* With the names as they stood after `position` bindings. */
static Object *evaluate_at(Front *front, const Definition *scope, int position, const Node *node) {
    Binding *place = NEW(front->compiler, Binding);
    place->position = position;
    Callable *callable = NEW(front->compiler, Callable);
    *callable = (Callable){.definition = scope, .datum.object = place};
    front->builder.span = (Span){scope->source, node->offset, node->length};
    return evaluate_constant(front, callable, node);
}

static bool is_reached(FileHost *file, const Guard *guard) {
    if (!guard || !is_reached(file, guard->outer))
        return !guard;
    Front *front = open_scratch_front(file);
    if (guard->statement->kind != NODE_IF)
        fail_at(file->compiler, (Span){file->module->source, guard->statement->offset},
                (Diagnostic){.message = "it is assigned in a loop, which only Python can run"});
    return truth_of(front, evaluate_at(front, file->module, guard->position, guard->statement->a)) ==
           guard->wanted;
}

static Binding *find_binding(FileHost *file, const char *name, int end) {
    for (int i = end - 1; i >= 0; i--) {
        Binding *binding = file->bindings.items[i];
        if (!strcmp(binding->target->text, name) && is_reached(file, binding->guard))
            return binding;
    }
    return NULL;
}

static Datum import_value(FileHost *file, Binding *binding) {
    const Node *node = binding->statement;
    const char *dot = node->text[strspn(node->text, ".")] ? "." : "";
    const char *path =
        node->b ? format(file->compiler, "%s%s%s", node->text, dot, node->b->text) : node->text;
    size_t length = strcspn(path, ".");
    const char *root = copy_text(file->compiler, path, length);
    if (!strcmp(root, "triton") || !strcmp(root, "eft"))
        return (Datum){DATUM_LIBRARY, .text = format(file->compiler, "triton%s", path + length)};
    return (Datum){strcmp(root, "math") ? DATUM_OBJECT : DATUM_LIBRARY, .text = path, .object = binding};
}

static Datum function_value(FileHost *file, Binding *binding) {
    Span span = {file->module->source, binding->statement->offset};
    const char *text = span.source->text + span.offset;
    while (text > span.source->text && (text[-1] == ' ' || text[-1] == '\t'))
        text--;
    Source *source = NEW(file->compiler, Source);
    *source = (Source){span.source->path, text, span_line(span)};
    return (Datum){DATUM_FUNCTION, .object = binding, .source = source};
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
    int first = binding->position;
    while (first && file->bindings.items[first - 1]->statement == binding->statement)
        first--;
    Front *front = open_scratch_front(file);
    Object *value = evaluate_at(front, file->module, first, binding->statement->b), *part = NULL;
    for (const Node *pattern = binding->statement->a; pattern && !part; pattern = pattern->next)
        part = part_for(binding->target, pattern, value);
    if (!part)
        reject(front, NULL, "cannot unpack %s", describe(front, value));
    return to_datum(front, part);
}

static Datum value_of(FileHost *file, Binding *binding) {
    NodeKind kind = binding->statement->kind;
    if (!binding->is_known)
        binding->value = kind == NODE_IMPORT ? import_value(file, binding)
                         : kind == NODE_DEF  ? function_value(file, binding)
                                             : assigned_value(file, binding);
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
    Binding *binding = find_binding(file, name, asker->statement ? file->bindings.count : asker->position);
    if (binding)
        *inquiry->answer = value_of(file, binding);
    else if (!strcmp(name, "__name__"))
        *inquiry->answer = (Datum){DATUM_STRING, .text = file->module->source->path};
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
        *inquiry->answer =
            to_datum(front, evaluate_at(front, definition, function->position, formal.fallback));
        return;
    }
    inquiry->outcome = ANSWER_MISSING;
}

static void inquire(Compiler *compiler, void *context) {
    Inquiry *inquiry = context;
    const Question *question = inquiry->question;
    const Binding *subject = question->subject;
    const char *problem = NULL;
    if (inquiry->file->chain > MAX_CHAIN)
        problem = "too many of the file's constants depend on each other";
    else if (question->kind == ASK_GLOBAL)
        answer_global(inquiry, subject);
    else if (question->kind == ASK_DEFAULT)
        answer_default(inquiry, subject);
    else
        problem = format(compiler,
                         "%s is outside this file, and only Python can import it; copy what the kernel needs "
                         "into the file, or launch it from Python",
                         subject->value.text);
    if (problem) {
        *inquiry->answer = (Datum){.text = problem};
        inquiry->outcome = ANSWER_FAILED;
    }
}

static void explain_failure(Compiler *compiler, void *context) {
    Inquiry *inquiry = context;
    inquiry->answer->text = format(compiler, "cannot work out '%s' (line %d): %s", inquiry->question->name,
                                   span_line(compiler->failure_span), inquiry->answer->text);
}

static Answer ask_file(Host *host, Compiler *compiler, const Question *question, Datum *answer) {
    FileHost *file = (FileHost *)host;
    Inquiry inquiry = {file, question, answer, ANSWER_FOUND};
    file->chain++;
    bool answered = run_protected(file->compiler, inquire, &inquiry);
    file->chain--;
    (void)compiler;
    if (answered)
        return inquiry.outcome;
    *answer = (Datum){.text = file->compiler->failure.message};
    if (!file->chain)
        run_protected(file->compiler, explain_failure, &inquiry);
    return ANSWER_FAILED;
}

Host *open_file_host(Compiler *compiler, const Source *source) {
    FileHost *file = NEW(compiler, FileHost);
    *file = (FileHost){{ask_file}, compiler, parse_module(compiler, source, INT_MAX)};
    add_bindings(file, file->module->body, NULL);
    return &file->host;
}

Datum find_file_function(Host *file_host, const char *name) {
    FileHost *file = (FileHost *)file_host;
    Binding *binding = find_binding(file, name, file->bindings.count);
    if (binding && value_of(file, binding).kind == DATUM_FUNCTION)
        return binding->value;
    Text hint = {file->compiler};
    for (int i = 0; i < file->bindings.count; i++)
        if (file->bindings.items[i]->statement->kind == NODE_DEF)
            append_format(&hint, "%s%s", hint.length ? ", " : "it defines ",
                          file->bindings.items[i]->target->text);
    fail_at(file->compiler, (Span){0},
            (Diagnostic){.message = format(file->compiler, "%s has no function '%s'",
                                           file->module->source->path, name),
                         .hint = hint.bytes});
}
