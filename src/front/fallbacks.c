/* The way in. A kernel is lowered by Triton 3.9's rules, with its inline PTX translated. Where that fails, it
 * is lowered again from the start with a fallback, since either holds for a whole kernel or not at all:
 *
 * - 3.6's rules, so that what 3.6 accepted keeps the meaning that it had there.
 * - Passing all inline PTX through. Text that is translated acts once for the program, so it cannot take up
 *   a value that other text made for one thread. */
#include "front/lower.h"

typedef struct {
    const FrontRequest *request;
    const Definition *definition;
    Front *front;
    Diagnostic failure; /* Of kind FAILURE_NONE if it succeeded. */
    Span failure_span;
} Trial;

static void run_trial(Compiler *compiler, void *context) {
    (void)compiler;
    const Trial *trial = context;
    lower_definition(trial->front, trial->definition, trial->request);
}

static Trial try_lowering(Compiler *compiler, Trial trial, Fallbacks fallbacks) {
    trial.front = open_front(compiler, trial.request->host, trial.definition->name, trial.definition->span);
    trial.front->fallbacks = fallbacks;
    bool is_lowered = run_protected(compiler, run_trial, &trial);
    trial.failure = is_lowered ? (Diagnostic){0} : compiler->failure;
    trial.failure_span = compiler->failure_span;
    return trial;
}

static bool blames_kernel(const Trial *trial) {
    return trial->failure.kind == FAILURE_COMPILE || trial->failure.kind == FAILURE_STATIC_ASSERT;
}

static Trial try_translating(Compiler *compiler, Trial trial, Fallbacks fallbacks) {
    trial = try_lowering(compiler, trial, fallbacks);
    if (!blames_kernel(&trial) || !trial.front->is_translating_ptx)
        return trial;
    fallbacks.untranslated = trial.failure.message;
    fallbacks.untranslated_span = trial.failure_span;
    return try_lowering(compiler, trial, fallbacks);
}

/* If both fail, the one that got further has met the author's real mistake. */
static Trial try_both_rules(Compiler *compiler, Trial start) {
    Trial newer = try_translating(compiler, start, (Fallbacks){0});
    if (!blames_kernel(&newer) || !newer.front->has_met_changed_rule)
        return newer;
    Trial older = try_translating(compiler, start, (Fallbacks){.takes_old_rules = true});
    bool got_further =
        older.failure_span.offset != newer.failure_span.offset && older.front->steps > newer.front->steps;
    return older.failure.kind == FAILURE_NONE || got_further ? older : newer;
}

Function *lower_kernel(Compiler *compiler, const FrontRequest *request) {
    Trial start = {.request = request, .definition = parse_definition(compiler, request->kernel.source)};
    Trial trial = try_both_rules(compiler, start);
    Host *host = request->host;
    for (int i = 0; host->print && i < trial.front->printed.count; i++)
        host->print(host, trial.front->printed.items[i]);
    if (trial.failure.kind != FAILURE_NONE)
        fail_at(compiler, trial.failure_span, trial.failure);
    return trial.front->builder.function;
}
