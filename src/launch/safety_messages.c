/* What users are told of a goal that a launch breaks. */
#include "base/map.h"
#include "launch/safety.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADD_A_MASK                                                                                           \
    "mask each axis of the block by its own size, as in mask=offsets < size, and check the strides and the " \
    "grid"
#define AFTER_TRAP "the GPU stays unusable until the process ends"

/* Of the pointers that an address may have come from, the one that it is nearest to. */
static int find_origin(const Goal *goal, int64_t address) {
    int nearest = goal->origins.items[0];
    for (int i = 1; i < goal->origins.count; i++) {
        int origin = goal->origins.items[i];
        if (llabs(address / 2 - model_address(origin) / 2) < llabs(address / 2 - model_address(nearest) / 2))
            nearest = origin;
    }
    return nearest;
}

static void put_program(FILE *out, const Verdict *verdict) {
    const uint32_t *program = verdict->program;
    fprintf(out, "program (%" PRIu32 ", %" PRIu32 ", %" PRIu32 ")", program[0], program[1], program[2]);
}

static void put_trespass(FILE *out, const Model *model, const Goal *goal, const Evidence *evidence) {
    int64_t address = evidence->verdict->subject;
    int origin = find_origin(goal, address);
    int64_t distance = (int64_t)((uint64_t)address - (uint64_t)model_address(origin));
    Range storage = evidence->storages[origin];
    put_program(out, evidence->verdict);
    fprintf(out, " %s offset %" PRId64 " of '%s', whose storage ",
            goal->kind == GOAL_LOAD ? "reads" : "writes", distance / goal->element_bytes,
            model->names[origin]);
    if (storage.high < storage.low)
        fputs("is empty", out);
    else
        fprintf(out, "spans offsets %" PRId64 " to %" PRId64, storage.low / goal->element_bytes,
                (storage.high + 1) / goal->element_bytes - 1);
}

static void put_access(FILE *out, const Model *model, const Goal *goal, const Evidence *evidence) {
    const char *access = goal->kind == GOAL_LOAD ? "load" : "store";
    fprintf(out, "out-of-bounds %s: ", goal->op == OP_ATOMIC ? "atomic" : access);
    if (evidence) {
        put_trespass(out, model, goal, evidence);
        return;
    }
    fputs("a program went outside the storage of ", out);
    for (int i = 0; i < goal->origins.count; i++)
        fprintf(out, "%s'%s'", i ? " or " : "", model->names[goal->origins.items[i]]);
}

static void put_assertion(FILE *out, const Goal *goal, const Evidence *evidence) {
    fputs("device-side assertion failed", out);
    if (evidence) {
        fputs(" in ", out);
        put_program(out, evidence->verdict);
    }
    fprintf(out, "%s%s", *goal->text ? ": " : "", goal->text);
}

static const char *hint_for(const Goal *goal, const Evidence *evidence) {
    if (goal->kind == GOAL_ASSERTION)
        return evidence ? NULL : AFTER_TRAP "; with EFT_CHECK=1 it would not, and the program would be named";
    if (goal->kind == GOAL_LOAD)
        return "what lies outside is read as 0; to be rid of this warning, " ADD_A_MASK;
    return evidence ? "the kernel was not launched; " ADD_A_MASK : AFTER_TRAP "; " ADD_A_MASK;
}

char *describe_breach(const Model *model, const Goal *goal, const Evidence *evidence) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    if (goal->kind == GOAL_ASSERTION)
        put_assertion(out, goal, evidence);
    else
        put_access(out, model, goal, evidence);
    Diagnostic diagnostic = {.hint = hint_for(goal, evidence), .is_warning = goal->kind == GOAL_LOAD};
    bool is_written = !fclose(out);
    diagnostic.message = text;
    char *message = is_written ? describe_diagnostic(goal->span, diagnostic) : NULL;
    free(text);
    return message;
}

static uint64_t hash_text(const char *text) {
    return hash_bytes(text, strlen(text));
}

uint64_t topic_of(const Kernel *kernel, const Goal *goal) {
    const char *path = goal->span.source ? goal->span.source->path : "";
    const char *argument = kernel->lowered.model.names[goal->origins.items[0]];
    const uint64_t parts[] = {kernel->family, hash_text(path), (uint64_t)span_line(goal->span),
                              hash_text(argument)};
    return hash_bytes(parts, sizeof parts);
}
