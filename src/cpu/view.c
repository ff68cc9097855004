/* Views of buffers: everything that can be done to a tile by changing only where it starts and how it
 * strides. The stride of an axis of extent 1 means nothing. */
#include "cpu/planner.h"

void fail_for_space(Planner *planner, Span span) {
    fail_at(
        planner->compiler, span,
        (Diagnostic){.kind = FAILURE_RESOURCES,
                     .message = format(planner->compiler, "this kernel's tiles need more than %d MiB at once",
                                       MAX_WORKSPACE_BYTES >> 20),
                     .hint = "use smaller blocks"});
}

View new_view(Planner *planner, Type type) {
    View view = {.buffer = NEW(planner->compiler, Buffer),
                 .start = 0,
                 .type = with_dtype(type, type.is_pointer ? U64 : type.dtype)};
    int64_t bytes = element_bytes(type);
    for (int axis = type.rank - 1; axis >= 0 && bytes <= MAX_WORKSPACE_BYTES; axis--) {
        view.strides[axis] = (int)bytes;
        bytes *= type.shape[axis];
    }
    if (bytes > MAX_WORKSPACE_BYTES)
        fail_for_space(planner, planner->inst->span);
    view.buffer->bytes = (int)bytes;
    PUSH(planner->compiler, planner->buffers, view.buffer);
    return view;
}

View retype(View view, Dtype dtype) {
    view.type.dtype = dtype;
    return view;
}

View broadcast_view(View view, Type shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (view.type.rank == 0 || view.type.shape[axis] == 1)
            view.strides[axis] = 0;
    view.type = with_shape(view.type, shape);
    return view;
}

View permute_view(View view, const int *axes) {
    View permuted = view;
    for (int axis = 0; axis < view.type.rank; axis++) {
        permuted.type.shape[axis] = view.type.shape[axes[axis]];
        permuted.strides[axis] = view.strides[axes[axis]];
    }
    return permuted;
}

View move_axis(View view, int from, int to) {
    int axes[MAX_RANK];
    for (int axis = 0; axis < view.type.rank; axis++) {
        int among_others = axis - (axis > to);
        axes[axis] = axis == to ? from : among_others + (among_others >= from);
    }
    return permute_view(view, axes);
}

View slice_view(View view, int axis, int first, int count, int step) {
    view.start += first * view.strides[axis];
    view.strides[axis] *= count > 1 ? step : 0;
    view.type.shape[axis] = count;
    return view;
}

View index_view(View view, int axis, int position) {
    view = move_axis(slice_view(view, axis, position, 1, 1), axis, view.type.rank - 1);
    view.type = without_axis(view.type, view.type.rank - 1);
    return view;
}

/* Walks both shapes from the innermost axis. `left` elements, `stride` apart, have been taken from the old
 * axes and not yet given to the new; another old axis can be added to them only if it continues the stride.
 */
bool try_reshape(View *view, Type shape) {
    View reshaped = {.buffer = view->buffer, .start = view->start, .type = with_shape(view->type, shape)};
    int old = view->type.rank;
    int left = 1;
    int stride = 0;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        while (left % shape.shape[axis]) {
            int extent = view->type.shape[--old];
            if (left == 1)
                stride = view->strides[old];
            else if (extent > 1 && view->strides[old] != left * stride)
                return false;
            left *= extent;
        }
        reshaped.strides[axis] = stride;
        left /= shape.shape[axis];
        stride *= shape.shape[axis];
    }
    *view = reshaped;
    return true;
}

Type varying_shape(const View *views, int count) {
    Type shape = views[0].type;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool varies = false;
        for (int i = 0; i < count; i++)
            varies |= views[i].strides[axis] != 0;
        if (!varies)
            shape.shape[axis] = 1;
    }
    return shape;
}

bool is_uniform_from(View view, int first) {
    for (int axis = first; axis < view.type.rank; axis++)
        if (view.type.shape[axis] > 1 && view.strides[axis])
            return false;
    return true;
}

View shrink_view(View view, Type shape) {
    view.type = with_shape(view.type, shape);
    return view;
}
