/* Where an error points, and the limits that stop a runaway compile. */
#include "front/lower.h"

enum { MAX_DEPTH = 600, MAX_STEPS = 2000000, MAX_VALUES = 400000 };

void reject(Front *front, const char *hint, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *message = format_list(front->compiler, pattern, arguments);
    va_end(arguments);
    fail_at(front->compiler, front->builder.span, (Diagnostic){.message = message, .hint = hint});
}

void point_at(Front *front, const Node *node) {
    const Frame *frame = front->frame;
    if (!frame->callable->prelude && !frame->callable->builtin)
        front->builder.span = (Span){.source = frame->callable->definition->source,
                                     .offset = node->offset,
                                     .length = node->length,
                                     .caller = frame->call};
    else if (frame->call)
        front->builder.span = *frame->call;
}

void enter(Front *front, const Node *node) {
    if (++front->depth <= MAX_DEPTH && ++front->steps <= MAX_STEPS &&
        front->builder.function->value_count <= MAX_VALUES)
        return;
    point_at(front, node);
    front->builder.span.caller = NULL; /* There could be hundreds. */
    if (front->depth > MAX_DEPTH)
        reject(front, "every call is inlined, so recursion must end on a constexpr condition",
               "calls or expressions are nested too deeply here");
    reject(front, "use range in place of tl.static_range",
           "the kernel is too large once unrolled and inlined");
}
