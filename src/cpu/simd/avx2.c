/* The routines for x86-64 processors with AVX2, FMA and F16C. */
#include "cpu/program.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_BYTES 32
#define BLOCK_VECTORS 2
#define HAS_F16C
#include "cpu/simd/template.h"
#include "cpu/simd/x86.h"
#endif

const Routines *avx2_routines(void) {
#ifdef __x86_64__
    if (processor_has(bit_FMA | bit_F16C, bit_AVX2, SAVES_AVX))
        return &routines;
#endif
    return NULL;
}
