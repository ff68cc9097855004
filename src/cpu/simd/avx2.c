/* The routines for x86-64 processors with AVX2 and FMA, all of which also have F16C. */
#include "cpu/program.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_BYTES 32
#define BLOCK_VECTORS 2
#define HAS_F16C
#include "cpu/simd/template.h"
#endif

const Routines *avx2_routines(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &routines;
#endif
    return NULL;
}
