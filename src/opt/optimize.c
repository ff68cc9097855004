#include "opt/opt.h"

void optimize(Function *function) {
    lower_windows(function);
    optimize_keeping_windows(function);
}

void optimize_keeping_windows(Function *function) {
    spread_hints(function);
    simplify(function);
    remove_dead_code(function);
    split_pointers(function);
    fuse_accumulators(function);
    hoist_invariants(function);
    simplify(function);
    remove_dead_code(function);
}
