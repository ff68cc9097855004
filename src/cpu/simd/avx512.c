/* The routines for x86-64 processors with AVX-512. */
#include "cpu/program.h"

#ifdef __x86_64__
#if defined __clang__ && __clang_major__ >= 18 && __clang_major__ < 22
#define FULL_WIDTH ",evex512" /* These versions may otherwise use only half of each register. */
#else
#define FULL_WIDTH
#endif
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c" FULL_WIDTH)))
#define VECTOR_BYTES 64
#define BLOCK_VECTORS 4
#define HAS_F16C
#include "cpu/simd/template.h"
#include "cpu/simd/x86.h"
#endif

const Routines *avx512_routines(void) {
#ifdef __x86_64__
    if (processor_has(bit_FMA | bit_F16C, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                      SAVES_AVX512))
        return &routines;
#endif
    return NULL;
}
