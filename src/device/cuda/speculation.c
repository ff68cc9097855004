/* A kernel that spills is assembled twice, and only the first assembly shows that it does; see
 * SPILL_BUGS. A first call waits for its longest kernel, and those are the ones that spill. So
 * where a kernel may, a spare core makes the second assembly meanwhile. The binary is the same either way. */
#include "device/cuda/assembler.h"

#include "base/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Most guesses are wrong, and the other cores have kernels of their own to assemble. */
enum { CORES_FOR_EACH_GUESS = 3 };

static atomic_int guesses; /* Those that are under way. */

typedef struct {
    const Device *gpu;
    GpuProgram code;
    eft_status status;
    Binary binary;
    bool spills;
} Attempt;

static void *make_attempt(void *context) {
    Attempt *attempt = context;
    attempt->status = assemble_with_jit(attempt->gpu, &attempt->code, &attempt->binary, &attempt->spills);
    return NULL;
}

static bool assemble_both_ways(const Device *gpu, Program *program, Binary *binary) {
    Attempt plain = {.gpu = gpu, .code = program->gpu};
    bool is_changed;
    if (generate_for_spills(program, &is_changed) != EFT_OK || !is_changed)
        return false;
    Attempt guarded = {.gpu = gpu, .code = program->gpu};
    run_side_by_side(make_attempt, &plain, &guarded);

    const Attempt *kept = plain.spills ? &guarded : &plain;
    const Attempt *dropped = plain.spills ? &plain : &guarded;
    free(dropped->binary.storage);
    if (kept->status != EFT_OK) {
        program->gpu = plain.code;
        return false;
    }
    program->gpu = kept->code;
    *binary = kept->binary;
    return true;
}

bool assemble_speculatively(const Device *gpu, Program *program, Binary *binary) {
    const Environment *environment = &program->lowered->environment;
    /* A dump must show the code that was kept. */
    if (!program->gpu.ptx.may_spill || environment->ptxas || environment->dump_folder || !has_jit())
        return false;
    bool has_core = atomic_fetch_add(&guesses, 1) < thread_count() / CORES_FOR_EACH_GUESS;
    bool is_assembled = has_core && assemble_both_ways(gpu, program, binary);
    atomic_fetch_sub(&guesses, 1);
    return is_assembled;
}
