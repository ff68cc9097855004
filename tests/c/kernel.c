#include "kernel.h"

#include "cpu/program.h"
#include "ir/text.h"

#include <stdlib.h>

Function *parse_ir(Test *test, const char *pattern, ...) {
    Source *source = NEW(test->compiler, Source);
    va_list arguments;
    va_start(arguments, pattern);
    *source =
        (Source){.path = "test.ir", .text = format_list(test->compiler, pattern, arguments), .first_line = 1};
    va_end(arguments);
    Function *function = parse_function(test->compiler, source);
    verify_function(function);
    return function;
}

const char *try_program(Test *test, const CpuProgram *program, CpuLaunch launch) {
    char *message;
    if (run_cpu_program(program, &launch, &message))
        return NULL;
    const char *copy = format(test->compiler, "%s", message ? message : "");
    free(message);
    return copy;
}

void run_program(Test *test, const CpuProgram *program, CpuLaunch launch) {
    const char *message = try_program(test, program, launch);
    if (message)
        check_failed(test, __FILE__, __LINE__, "%s", message);
}

const CpuProgram **plan_for_every_processor(Function *function) {
    const Routines *sets[] = {baseline_routines(), avx2_routines(), avx512_routines()};
    const CpuProgram **plans = NEW_ARRAY(function->compiler, const CpuProgram *, COUNT_OF(sets) + 1);
    for (int i = 0; i < COUNT_OF(sets) && sets[i]; i++)
        plans[i] = plan_with_routines(function, sets[i]);
    return plans;
}

/* Defines %name_at, the pointers, and %name_all, a mask that leaves out nothing. */
static const char *pointers_text(Compiler *compiler, const char *name, Type type) {
    const char *tile = type_text(compiler, type);
    const char *indices = type_text(compiler, with_dtype(type, I32));
    return format(compiler,
                  "%%%1$s_line = arange : i32[%2$d]\n"
                  "%%%1$s_index = reshape %%%1$s_line : %3$s\n"
                  "%%%1$s_base = broadcast %%%1$s_ptr : *%4$s\n"
                  "%%%1$s_at = offset %%%1$s_base, %%%1$s_index : *%4$s\n"
                  "%%%1$s_true = constant 1 : i1\n"
                  "%%%1$s_all = broadcast %%%1$s_true : %5$s\n",
                  name, element_count(type), indices, tile, type_text(compiler, with_dtype(type, I1)));
}

const char *load_text(Test *test, const char *name, Type type) {
    return format(test->compiler,
                  "%2$s%%%1$s_zero = constant 0 : %3$s\n"
                  "%%%1$s_other = broadcast %%%1$s_zero : %4$s\n"
                  "%%%1$s = load %%%1$s_at, %%%1$s_all, %%%1$s_other : %4$s\n",
                  name, pointers_text(test->compiler, name, type), dtype_info[type.dtype].name,
                  type_text(test->compiler, type));
}

const char *store_text(Test *test, const char *name, Type type) {
    return format(test->compiler, "%2$sstore %%%1$s_at, %%%1$s, %%%1$s_all\n", name,
                  pointers_text(test->compiler, name, type));
}
