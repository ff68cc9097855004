/* `eft enable` and `eft disable`. Only a Python knows where its environment keeps .pth files. */
#include "cli/cli.h"

#include <stdlib.h>

static int switch_environment(const char *action, int count, char **words) {
    if (parse_options(count, words, &(Option){0}) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    return run_python_module("eft.dropin", (const char *[]){action, NULL});
}

int run_enable(int count, char **words) {
    return switch_environment("enable", count, words);
}

int run_disable(int count, char **words) {
    return switch_environment("disable", count, words);
}
