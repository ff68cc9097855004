/* A scan's passes, as views of its tensors, and the workspaces that they share. */
#include "ops/scan.h"

int count_column_blocks(const Scan *scan) {
    return scan->state_size ? (int)divide_up(scan->state_size, scan->tiling.columns) : 1;
}

eft_tensor in_columns(const Scan *pass, eft_tensor tensor) {
    return slice_axis(tensor, 3, pass->first_column, pass->state_size);
}

Scan view_pass(const Scan *scan, int index) {
    Scan pass = *scan;
    eft_scan_inputs *in = &pass.in;
    pass.is_reversed = index >= count_column_blocks(scan);
    pass.is_first = index == 0;
    pass.is_last = index == scan->passes - 1;
    pass.first_column = (int64_t)(index % count_column_blocks(scan)) * scan->tiling.columns;
    pass.state_size = least(scan->state_size - pass.first_column, scan->tiling.columns);
    in->B = in_columns(&pass, in->B);
    in->C = in_columns(&pass, in->C);
    in->D = pass.is_first ? in->D : (eft_tensor){0};
    in->z = pass.is_last ? in->z : (eft_tensor){0};
    in->initial_states = pass.is_reversed ? in->reverse_initial_states : in->initial_states;
    return pass;
}

Scan view_rows(const Scan *scan, int64_t first, int64_t count) {
    Scan rows = *scan;
    eft_tensor *tensors[] = {&rows.in.x,       &rows.in.dt, &rows.in.B, &rows.in.C, &rows.in.initial_states,
                             &rows.in.seq_idx, &rows.steps, &rows.opens};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        *tensors[i] = slice_axis(*tensors[i], 0, first, count);
    rows.batch = count;
    return rows;
}

eft_tensor add_states(const Scan *scan, int64_t slots, int64_t rows) {
    return SCRATCH(scan->plan, EFT_FLOAT32, slots, rows, scan->units, scan->tiling.width,
                   scan->tiling.columns);
}

eft_tensor add_running_sum(const Scan *scan, eft_tensor result) {
    eft_dtype dtype = intermediate_dtype(result.dtype);
    if (scan->passes == 1 || dtype == result.dtype)
        return result;
    return add_scratch(scan->plan, dtype, result.rank, result.shape);
}
