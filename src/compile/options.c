#include "compile/options.h"

#include "base/bits.h"
#include "base/os.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WARPS = 32 };

eft_status check_options(const Options *options) {
    if (options->num_warps < 1 || !is_power_of_two((uint64_t)options->num_warps))
        return FAIL(EFT_ERROR_ARGUMENT, "num_warps must be a power of two, but it is %d", options->num_warps);
    if (options->num_warps > MAX_WARPS)
        return FAIL(EFT_ERROR_RESOURCES, "num_warps is %d, but a program has at most %d warps",
                    options->num_warps, MAX_WARPS);
    if (options->num_stages < 0 || options->max_registers < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "num_stages and maxnreg cannot be negative");
    return EFT_OK;
}

/* The option that a text of the form "name=..." sets, or NULL. */
static int *find_option(const char *text, Options *options) {
    const struct {
        const char *prefix;
        int *value;
    } known[] = {
        {"num_warps=", &options->num_warps},
        {"num_stages=", &options->num_stages},
        {"maxnreg=", &options->max_registers},
        {"wide_addresses=", &options->is_wide},
        {"launch_cooperative_grid=", &options->is_cooperative},
        {"num_cpu_threads=", &options->cpu_threads},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (!strncmp(text, known[i].prefix, strlen(known[i].prefix)))
            return known[i].value;
    return NULL;
}

static bool parse_option(const char *text, size_t length, Options *options) {
    int *option = find_option(text, options);
    if (!option)
        return false;
    const char *digits = strchr(text, '=') + 1;
    char *end;
    long value = strtol(digits, &end, 10);
    if (end == digits || end != text + length || value < 0 || value > INT_MAX)
        return false;
    *option = (int)value;
    return true;
}

eft_status parse_option_list(const char *text, Options *options) {
    static const char separators[] = ", ";
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        if (!parse_option(text, length, options))
            return FAIL(EFT_ERROR_ARGUMENT,
                        "cannot read the option '%.*s'\nhint: write num_warps, num_stages, maxnreg, "
                        "wide_addresses, launch_cooperative_grid or num_cpu_threads, then = and a number",
                        (int)length, text);
        text += length;
    }
    return EFT_OK;
}

Environment read_target_environment(void) {
    return (Environment){.forced_target = environment("EFT_TARGET"), .ptxas = environment("EFT_PTXAS")};
}

Environment read_environment(void) {
    Environment found = read_target_environment();
    found.dump_folder = environment("EFT_DUMP");
    found.fp32_precision = environment("TRITON_F32_DEFAULT");
    found.is_debug = environment_flag("TRITON_DEBUG");
    bool refuses_fusion =
        environment("TRITON_DEFAULT_FP_FUSION") && !environment_flag("TRITON_DEFAULT_FP_FUSION");
    found.is_unfused = refuses_fusion || environment_flag("TRITON_FORCE_DISABLE_FP_FUSION");
    found.checks_accesses = environment_flag("EFT_CHECK");
    found.verifies = environment_flag("EFT_VERIFY");
    found.is_plain = environment_flag("EFT_PLAIN");
    return found;
}

Environment copy_environment(Compiler *arena, Environment original) {
    const char **texts[] = {&original.forced_target, &original.ptxas, &original.dump_folder,
                            &original.fp32_precision};
    for (int i = 0; i < COUNT_OF(texts); i++)
        if (*texts[i])
            *texts[i] = copy_text(arena, *texts[i], strlen(*texts[i]));
    return original;
}
