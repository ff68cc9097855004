/* `eft enable` and `eft disable`. Only a Python knows where its environment keeps .pth files, so these
 * find the right one and become it. */
#include "cli/cli.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const python_names[] = {"python3", "python"};

/* Returns only if there is no such program. */
static void become_python(const char *python, const char *action) {
    execlp(python, python, "-m", "eft.dropin", action, (char *)NULL);
}

static void become_neighbouring_python(const char *action) {
    char path[PATH_MAX] = "";
    char *slash =
        readlink("/proc/self/exe", path, sizeof path - sizeof "python3") > 0 ? strrchr(path, '/') : NULL;
    for (int i = 0; slash && i < COUNT_OF(python_names); i++) {
        snprintf(slash + 1, sizeof "python3", "%s", python_names[i]);
        become_python(path, action);
    }
}

static int switch_environment(const char *action, int count, char **words) {
    if (parse_options(count, words, &(Option){NULL}) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    become_neighbouring_python(action);
    for (int i = 0; i < COUNT_OF(python_names); i++)
        become_python(python_names[i], action);
    return report_failure("found no Python beside this program or on PATH; activate an environment first");
}

int run_enable(int count, char **words) {
    return switch_environment("enable", count, words);
}

int run_disable(int count, char **words) {
    return switch_environment("disable", count, words);
}
