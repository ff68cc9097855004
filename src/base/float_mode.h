/* A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero.
 *
 * The host may change it at any time, as torch.set_flush_denormal and libraries built with -ffast-math do.
 * eft compiles and runs kernels in IEEE 754's default mode, whichever thread does the work. */
#ifndef EFT_BASE_FLOAT_MODE_H
#define EFT_BASE_FLOAT_MODE_H

#include <stdint.h>

typedef struct {
    int rounding;
    uint64_t control; /* The bits of MXCSR or FPCR. */
} FloatMode;

/* Rounds to nearest, keeps subnormals and traps on nothing. Returns the mode that the thread had. */
FloatMode enter_default_float_mode(void);
/* From the default mode. */
void restore_float_mode(FloatMode mode);

#endif
