/* A copy of a function that outlives the front end's arena, which is many times its size. */
#include "base/map.h"
#include "ir/ir.h"

#include <string.h>

typedef struct {
    Compiler *arena;
    Map copies; /* Of sources and callers, which many instructions share. */
} Detacher;

static const char *detach_text(Detacher *detacher, const char *text) {
    return text ? copy_text(detacher->arena, text, strlen(text)) : NULL;
}

static void **place_of_copy(Detacher *detacher, const void *original) {
    return map_place(detacher->arena, &detacher->copies, (const void *)&original, sizeof original);
}

static const Source *detach_source(Detacher *detacher, const Source *source) {
    void **place = place_of_copy(detacher, source);
    if (!*place) {
        Source *copy = NEW(detacher->arena, Source);
        *copy = *source;
        if (!source->is_embedded) {
            copy->path = detach_text(detacher, source->path);
            copy->text = detach_text(detacher, source->text);
        }
        *place = copy;
    }
    return *place;
}

static Span detach_span(Detacher *detacher, Span span) {
    if (span.source)
        span.source = detach_source(detacher, span.source);
    if (!span.caller)
        return span;
    void **place = place_of_copy(detacher, span.caller);
    if (!*place) {
        Span *copy = NEW(detacher->arena, Span);
        *copy = detach_span(detacher, *span.caller);
        *place = copy;
    }
    span.caller = *place;
    return span;
}

static void detach_inst(Inst *inst, void *detacher) {
    inst->span = detach_span(detacher, inst->span);
}

Function *detach_function(Compiler *arena, const Function *function) {
    Detacher detacher = {.arena = arena};
    Function *copy = copy_function(arena, function);
    copy->name = detach_text(&detacher, copy->name);
    copy->span = detach_span(&detacher, copy->span);
    for (int i = 0; i < copy->parameters.count; i++)
        copy->parameters.items[i].name = detach_text(&detacher, copy->parameters.items[i].name);
    for (int i = 0; i < copy->texts.count; i++)
        copy->texts.items[i] = detach_text(&detacher, copy->texts.items[i]);
    visit_insts(copy->body, detach_inst, &detacher);
    return copy;
}
