/* The lines of a thread's code, and the order that they are printed in (order.c). */
#ifndef EFT_GPU_PTX_LINE_H
#define EFT_GPU_PTX_LINE_H

#include "gpu/ptx/code.h"

typedef enum {
    LINE_PURE,     /* Its result depends on its inputs alone. */
    LINE_FIXED,    /* It keeps its place among all but pure lines. */
    LINE_BOUNDARY, /* No line passes it: it is a label or a jump, or may change a register that has been read.
                    */
} LineKind;

struct Line {
    Line *previous, *next;
    LineKind kind;
    bool stays, is_quoted;
    bool is_placed, feeds_pure_line;
    int input_count, output_count;
    const char *text;
    Scalar *scalars[]; /* Inputs, then outputs. */
};

/* Links the lines that are needed by `next`, and returns the first. Also estimates the most registers that
 * are alive at once. */
Line *link_needed_lines(const Code *code, int *most_alive);
/* Relinks those so that each pure one comes just before its first use. */
Line *order_by_use(Compiler *compiler, Line *first);

#endif
