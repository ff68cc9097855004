/* Emits steps: builds the loops over their operands, and the copies that put operands in the form that a
 * routine needs. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <limits.h>
#include <string.h>

Step *emit_step(Planner *planner, StepKind kind, Routine routine, const View *operands, int count) {
    Draft *draft = NEW(planner->compiler, Draft);
    draft->step = (Step){.kind = kind,
                         .rank = 2,
                         .routine = routine,
                         .axes = {{.extent = 1}, {.extent = 1}},
                         .inst = planner->inst};
    for (int i = 0; i < count; i++) {
        draft->buffers[i] = operands[i].buffer;
        draft->step.places[i] = operands[i].start;
    }
    PUSH(planner->compiler, planner->drafts, draft);
    return &draft->step;
}

static bool continues(const Axis *inner, const Axis *outer) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (outer->strides[i] != inner->extent * inner->strides[i])
            return false;
    return true;
}

Step *emit_nest(Planner *planner, StepKind kind, Routine routine, const View *operands, int count,
                int longest) {
    Step *step = emit_step(planner, kind, routine, operands, count);
    Type shape = operands[count - 1].type;
    int rank = 0;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        Axis outer = {.extent = shape.shape[axis]};
        Axis *inner = &step->axes[larger(rank - 1, 0)];
        for (int i = 0; i < count; i++)
            outer.strides[i] = operands[i].strides[axis];
        if (outer.extent == 1)
            continue;
        if (rank && (rank > 1 || inner->extent < longest) && continues(inner, &outer))
            inner->extent *= outer.extent;
        else
            step->axes[rank++] = outer;
    }
    step->rank = larger(rank, 2);
    return step;
}

View emit_constant(Planner *planner, Dtype dtype, uint64_t bits) {
    View constant = new_view(planner, scalar_type(U64));
    emit_step(planner, STEP_COMPUTE, run_constant, &constant, 1)->constant = bits;
    return retype(constant, dtype);
}

/* A copy takes any strides, and is quickest if the axis that the source is dense along is one of its two. */
static void emit_copy(Planner *planner, View to, View from) {
    int bytes = element_bytes(to.type);
    Step *step =
        emit_nest(planner, STEP_COMPUTE, run_copy, (View[]){to, broadcast_view(from, to.type)}, 2, INT_MAX);
    step->copy = planner->routines->copies[trailing_zeros(bytes)];
    for (int axis = 2; axis < step->rank; axis++)
        if (step->axes[axis].strides[1] == bytes) {
            Axis rows = step->axes[1];
            step->axes[1] = step->axes[axis];
            step->axes[axis] = rows;
        }
}

View copy_of(Planner *planner, View view) {
    View copy = new_view(planner, view.type);
    emit_copy(planner, copy, view);
    return copy;
}

static bool is_same_view(const View *a, const View *b) {
    return a->buffer == b->buffer && a->start == b->start && same_shape(a->type, b->type) &&
           !memcmp(a->strides, b->strides, (size_t)a->type.rank * sizeof a->strides[0]);
}

void emit_copies(Planner *planner, const View *to, const View *from, int count) {
    View *sources = NEW_ARRAY(planner->compiler, View, count);
    for (int i = 0; i < count; i++) {
        bool is_overwritten = false;
        for (int j = 0; j <= i; j++)
            is_overwritten |= from[i].buffer == to[j].buffer;
        sources[i] = is_overwritten && !is_same_view(&from[i], &to[i]) ? copy_of(planner, from[i]) : from[i];
    }
    for (int i = 0; i < count; i++)
        if (!is_same_view(&sources[i], &to[i]))
            emit_copy(planner, to[i], sources[i]);
}

/* Makes the step that computed `fresh` write to `variable` instead, if it lies in the straight run of steps
 * that ends here and no later one needs what the variable held. */
static bool redirect(Planner *planner, const Buffer *fresh, Buffer *variable) {
    Drafts drafts = planner->drafts;
    int index = drafts.count - 1;
    for (; index >= 0 && drafts.items[index]->buffers[0] != fresh; index--)
        if (is_jump(&drafts.items[index]->step) || touches(drafts.items[index], variable))
            return false;
    /* Only copies write to a part of a buffer, or write to it twice. */
    if (index < 0 || drafts.items[index]->step.routine == run_copy || fresh->is_variable ||
        fresh->bytes != variable->bytes || !may_overwrite(drafts.items[index], variable))
        return false;
    for (; index < drafts.count; index++)
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (drafts.items[index]->buffers[i] == fresh)
                drafts.items[index]->buffers[i] = variable;
    return true;
}

void emit_moves(Planner *planner, const View *to, View *from, int count) {
    for (int i = 0; i < count && !planner->is_plain; i++) {
        View placed = from[i];
        placed.buffer = to[i].buffer;
        bool is_free = is_same_view(&placed, &to[i]);
        for (int j = 0; j < count; j++)
            is_free &= from[j].buffer != to[i].buffer && (j == i || from[j].buffer != from[i].buffer);
        if (is_free && redirect(planner, from[i].buffer, to[i].buffer))
            from[i] = placed;
    }
    emit_copies(planner, to, from, count);
}

int first_row_axis(Type type, int length) {
    int axis = type.rank;
    for (int count = 1; axis > 0 && count < length;)
        count *= type.shape[--axis];
    return axis;
}

View dense_from(Planner *planner, View view, int first) {
    Type stored = varying_shape(&view, 1);
    bool is_dense = true;
    for (int axis = view.type.rank - 1, stride = element_bytes(view.type); axis >= first; axis--) {
        is_dense &= view.type.shape[axis] == 1 || view.strides[axis] == stride;
        stored.shape[axis] = view.type.shape[axis];
        stride *= stored.shape[axis];
    }
    return is_dense ? view : broadcast_view(copy_of(planner, shrink_view(view, stored)), view.type);
}

View reshape_view(Planner *planner, View view, Type shape) {
    if (!try_reshape(&view, shape)) {
        view = copy_of(planner, view);
        try_reshape(&view, shape);
    }
    return view;
}
