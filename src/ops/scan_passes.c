/* A scan's passes, as views of its tensors, and the workspaces that they share. */
#include "ops/scan.h"

int count_column_blocks(const Scan *scan) {
    return scan->state_size ? (int)divide_up(scan->state_size, scan->tiling.columns) : 1;
}

eft_tensor in_columns(const Scan *pass, eft_tensor tensor) {
    return slice_axis(tensor, 3, pass->first_column, pass->state_size);
}

Scan view_pass(const Scan *scan, int block, bool is_reversed) {
    Scan pass = *scan;
    eft_scan_inputs *in = &pass.in;
    pass.is_reversed = is_reversed;
    pass.first_column = (int64_t)block * scan->tiling.columns;
    pass.state_size = least(scan->state_size - pass.first_column, scan->tiling.columns);
    in->B = in_columns(&pass, in->B);
    in->C = in_columns(&pass, in->C);
    if (is_reversed) {
        in->initial_states = in->reverse_initial_states;
        pass.steps = scan->reverse_steps;
        pass.opens = scan->reverse_opens;
    }
    return pass;
}

Scan in_order(Scan pass, int index, int count) {
    pass.is_first = index == 0;
    pass.is_last = index == count - 1;
    pass.in.D = pass.is_first ? pass.in.D : (eft_tensor){0};
    pass.in.z = pass.is_last ? pass.in.z : (eft_tensor){0};
    return pass;
}

Scan view_rows(const Scan *scan, int64_t first, int64_t count) {
    Scan rows = *scan;
    eft_tensor *tensors[] = {&rows.in.x,       &rows.in.dt, &rows.in.B,  &rows.in.C, &rows.in.initial_states,
                             &rows.in.seq_idx, &rows.steps, &rows.opens, &rows.saved};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        *tensors[i] = slice_axis(*tensors[i], 0, first, count);
    rows.batch = count;
    return rows;
}

/* Whatever the device, no tile has more columns than this. */
static int64_t count_saved_each_way(const Scan *scan) {
    enum { WIDEST = 256 };
    int64_t columns = block_for(scan->in.B.shape[3], 16, WIDEST);
    return scan->units * scan->tiling.width * divide_up(scan->in.B.shape[3], columns) * columns;
}

int64_t count_saved(const Scan *scan) {
    return count_saved_each_way(scan) * (scan->in.is_bidirectional ? 2 : 1);
}

Trail view_saved(const Scan *pass) {
    int64_t start = pass->first_column / pass->tiling.trail_columns * count_block_elements(pass);
    start += pass->is_reversed ? pass->saved.shape[2] / 2 : 0;
    return (Trail){.states = slice_axis(pass->saved, 2, start, count_block_elements(pass))};
}

eft_tensor add_states(const Scan *scan, int64_t slots, int64_t rows) {
    return SCRATCH(scan->plan, EFT_FLOAT32, slots, rows, scan->units, scan->tiling.width,
                   scan->tiling.columns);
}

eft_tensor add_running_sum(const Scan *scan, eft_tensor result, int passes) {
    eft_dtype dtype = intermediate_dtype(result.dtype);
    if (passes == 1 || dtype == result.dtype)
        return result;
    return add_scratch(scan->plan, dtype, result.rank, result.shape);
}
