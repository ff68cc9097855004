/* The routines for whatever the compiler targets by default, such as SSE2 or NEON. */
#define TARGET
#define VECTOR_BYTES 16
#define BLOCK_VECTORS 2
#include "cpu/simd/template.h"

const Routines *baseline_routines(void) {
    return &routines;
}
