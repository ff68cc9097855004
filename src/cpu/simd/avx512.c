/* The routines for x86-64 processors with AVX-512. */
#include "cpu/program.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c")))
#define VECTOR_BYTES 64
#define BLOCK_VECTORS 4
#define HAS_F16C
#include "cpu/simd/template.h"
#endif

const Routines *avx512_routines(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return &routines;
#endif
    return NULL;
}
