/* Questions that the passes over planned steps share. */
#include "cpu/planner.h"

const bool *find_targets(Compiler *compiler, Drafts drafts) {
    bool *is_target = NEW_ARRAY(compiler, bool, drafts.count);
    for (int index = 0; index < drafts.count; index++)
        if (is_jump(&drafts.items[index]->step))
            is_target[drafts.items[index]->step.target] = true;
    return is_target;
}

int element_total(const Step *step) {
    return step->axes[0].extent * step->axes[1].extent;
}

bool is_sequential(const Draft *draft, int index) {
    const Axis *columns = &draft->step.axes[0];
    const Axis *rows = &draft->step.axes[1];
    return draft->step.places[index] == 0 &&
           (int64_t)columns->strides[index] * element_total(&draft->step) == draft->buffers[index]->bytes &&
           (rows->extent == 1 || rows->strides[index] == columns->extent * columns->strides[index]);
}

bool may_overwrite(const Draft *draft, const Buffer *buffer) {
    const Step *step = &draft->step;
    for (int i = 1; i < MAX_OPERANDS; i++) {
        if (draft->buffers[i] != buffer)
            continue;
        if (!(draft->is_map || (draft->is_dot && i == 3)) || step->places[i] != step->places[0])
            return false;
        for (int axis = 0; axis < step->rank; axis++)
            if (step->axes[axis].strides[i] != step->axes[axis].strides[0])
                return false;
    }
    return true;
}
