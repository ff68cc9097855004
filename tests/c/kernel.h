/* What the tests of the CPU back end and of the passes share: IR from text, and running it. */
#ifndef EFT_TESTS_KERNEL_H
#define EFT_TESTS_KERNEL_H

#include "check.h"
#include "cpu/cpu.h"

/* Parsed and verified, as the file "test.ir". */
Function *parse_ir(Test *test, const char *pattern, ...) PRINTF_LIKE(2, 3);

static inline Argument storage(const void *start, size_t bytes) {
    return (Argument){
        .bits = (uintptr_t)start, .storage_start = (uintptr_t)start, .storage_end = (uintptr_t)start + bytes};
}
#define ARRAY(array) storage(array, sizeof(array))
#define NUMBER(number) ((Argument){.bits = (uint64_t)(number)})

/* NULL, or the message of the failure. */
const char *try_program(Test *test, const CpuProgram *program, CpuLaunch launch);
void run_program(Test *test, const CpuProgram *program, CpuLaunch launch);
#define LAUNCH(programs, ...) ((CpuLaunch){.arguments = (Argument[]){__VA_ARGS__}, .grid = {programs, 1, 1}})
#define RUN(function, programs, ...) \
    run_program(test, plan_cpu_program(function), LAUNCH(programs, __VA_ARGS__))

/* A plan for each instruction set that this processor has, then NULL. */
const CpuProgram **plan_for_every_processor(Function *function);

/* IR text that loads %name from the row-major argument %name_ptr, or stores it there. */
const char *load_text(Test *test, const char *name, Type type);
const char *store_text(Test *test, const char *name, Type type);
#define TILE(dtype, ...) ((Type){dtype, false, COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}})

#define CHECK_CONTAINS(text, part)                                                               \
    do {                                                                                         \
        const char *whole = (text);                                                              \
        if (!whole || !strstr(whole, part))                                                      \
            check_failed(test, __FILE__, __LINE__, "no '%s' in:\n%s", part, whole ? whole : ""); \
    } while (0)

#endif
