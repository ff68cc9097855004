/* C has no word for flushing, so that takes the processor's own control register. On x86 the rounding is also
 * kept in the x87's, where strtod and printf read it. */
#include "base/float_mode.h"

#include <fenv.h>
#include <stdbool.h>

#if defined(__x86_64__)

enum { DEFAULT_CONTROL = 0x1F80, EXCEPTION_FLAGS = 0x3F };

static uint64_t read_control(void) {
    return __builtin_ia32_stmxcsr() & ~(unsigned)EXCEPTION_FLAGS;
}

static void write_control(uint64_t control) {
    __builtin_ia32_ldmxcsr((unsigned)control | (__builtin_ia32_stmxcsr() & EXCEPTION_FLAGS));
}

#elif defined(__aarch64__)

enum { DEFAULT_CONTROL = 0 };

static uint64_t read_control(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void write_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
}

#else

enum { DEFAULT_CONTROL = 0 };

static uint64_t read_control(void) {
    return DEFAULT_CONTROL;
}

static void write_control(uint64_t control) {
    (void)control;
}

#endif

static const FloatMode default_mode = {.rounding = FE_TONEAREST, .control = DEFAULT_CONTROL};

/* Reading the mode is much cheaper than writing it. */
static bool is_default(FloatMode mode) {
    return mode.rounding == default_mode.rounding && mode.control == default_mode.control;
}

static void set_mode(FloatMode mode) {
    fesetround(mode.rounding);
    write_control(mode.control);
}

FloatMode enter_default_float_mode(void) {
    FloatMode mode = {.rounding = fegetround(), .control = read_control()};
    if (!is_default(mode))
        set_mode(default_mode);
    return mode;
}

void restore_float_mode(FloatMode mode) {
    if (!is_default(mode))
        set_mode(mode);
}
