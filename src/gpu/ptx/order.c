/* The order of lines. The emitter writes one op for all of a thread's elements, and then the next, which
 * keeps every element's intermediate results alive at once. The assembler only mends that in part. Written
 * depth first instead, each element is finished before the next is begun, and long arithmetic on a large tile
 * takes far fewer registers:
 *
 *     a0 a1 a2  b0 b1 b2  store0 store1 store2    becomes    a0 b0 store0  a1 b1 store1  a2 b2 store2 */
#include "gpu/ptx/line.h"

static int registers_of(const Scalar *scalar) {
    static const int counts[CLASS_COUNT] = {[PRED] = 0, [B16] = 1, [B32] = 1, [B64] = 2};
    return counts[scalar->class];
}

/* Only variables pass values backwards, and their assignments stay, so one sweep finds all that is needed. */
Line *link_needed_lines(const Code *code, int *most_alive) {
    Line *first = NULL;
    int alive = 0;
    *most_alive = 0;
    for (Line *line = code->last; line; line = line->previous) {
        for (int i = 0; i < line->output_count; i++) {
            const Scalar *output = line->scalars[line->input_count + i];
            line->stays |= output->is_needed;
            alive -= output->is_needed ? registers_of(output) : 0;
        }
        if (!line->stays)
            continue;
        for (int i = 0; i < line->input_count; i++) {
            alive += line->scalars[i]->is_needed ? 0 : registers_of(line->scalars[i]);
            line->scalars[i]->is_needed = true;
        }
        *most_alive = larger(*most_alive, alive);
        line->next = first;
        first = line;
    }
    return first;
}

typedef VECTOR(Line *) Lines;

typedef struct {
    Compiler *compiler;
    Line **end;     /* Of those that have been placed. */
    Lines put_off;  /* Since the last boundary. */
    Lines visiting; /* A stack, since a chain of arithmetic may be too long to recurse along. */
} Orderer;

/* The line that computes one of its inputs and has not been placed, or NULL. */
static Line *find_missing(const Line *line) {
    for (int i = 0; i < line->input_count; i++) {
        Line *definition = line->scalars[i]->definition;
        if (definition && !definition->is_placed)
            return definition;
    }
    return NULL;
}

static void place(Orderer *orderer, Line *root) {
    PUSH(orderer->compiler, orderer->visiting, root);
    while (orderer->visiting.count) {
        Line *line = orderer->visiting.items[orderer->visiting.count - 1];
        Line *missing = find_missing(line);
        if (missing) {
            PUSH(orderer->compiler, orderer->visiting, missing);
            continue;
        }
        orderer->visiting.count--;
        line->is_placed = true;
        *orderer->end = line;
        orderer->end = &line->next;
    }
}

static void put_off(Orderer *orderer, Line *line) {
    for (int i = 0; i < line->input_count; i++)
        if (line->scalars[i]->definition)
            line->scalars[i]->definition->feeds_pure_line = true;
    PUSH(orderer->compiler, orderer->put_off, line);
}

/* The ends of chains bring the rest with them. */
static void place_all_put_off(Orderer *orderer) {
    for (int i = 0; i < orderer->put_off.count; i++) {
        Line *line = orderer->put_off.items[i];
        if (!line->is_placed && !line->feeds_pure_line)
            place(orderer, line);
    }
    orderer->put_off.count = 0;
}

Line *order_by_use(Compiler *compiler, Line *first) {
    Line *ordered = NULL;
    Orderer orderer = {.compiler = compiler, .end = &ordered};
    for (Line *line = first, *next; line; line = next) {
        next = line->next;
        if (line->kind == LINE_BOUNDARY)
            place_all_put_off(&orderer);
        if (line->kind == LINE_PURE)
            put_off(&orderer, line);
        else
            place(&orderer, line);
    }
    *orderer.end = NULL;
    return ordered;
}
