/* `eft enable` and `eft disable`. Only a Python knows where its environment keeps .pth files, so these
 * find the right one and become it. */
#include "base/files.h"
#include "base/os.h"
#include "base/process.h"
#include "cli/cli.h"
#include "cli/files.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const python_names[] = {"python3", "python"};

/* With -m, a Python before 3.11 would look for eft in the current folder first. */
static const char script[] = "import sys\n"
                             "sys.path[:] = filter(None, sys.path)\n"
                             "import importlib.util, runpy\n"
                             "if not importlib.util.find_spec('eft'):\n"
                             "    sys.exit(f'eft: the package is not installed for {sys.executable}')\n"
                             "runpy.run_module('eft.dropin', run_name='__main__')\n";

/* An empty entry, as `PYTHONPATH=$PYTHONPATH:/more` leaves, also means the current folder. */
static bool is_current_folder(const char *entry) {
    FileStatus current;
    FileStatus named;
    return !*entry ||
           (stat_file(".", &current) && stat_file(entry, &named) && is_same_file(&current, &named));
}

void hide_current_folder_from_python(Compiler *compiler) {
    set_environment("PYTHONSAFEPATH", "1");
    const char *path = environment("PYTHONPATH");
    if (!path)
        return;
    Text kept = {.compiler = compiler};
    append(&kept, "");
    for (char *rest = copy_text(compiler, path, strlen(path)); rest;) {
        const char *entry = strsep(&rest, ":");
        if (!is_current_folder(entry))
            append_format(&kept, "%s%s", kept.length ? ":" : "", entry);
    }
    set_environment("PYTHONPATH", kept.bytes);
}

/* Returns only if there is no such program. */
static void become_python(const char *python, const char *action) {
    become_program((const char *[]){python, "-c", script, action, NULL});
}

static void hand_over(Compiler *compiler, void *action) {
    hide_current_folder_from_python(compiler);
    char folder[PATH_MAX];
    if (find_own_folder(folder))
        for (int i = 0; i < COUNT_OF(python_names); i++)
            become_python(format(compiler, "%s/%s", folder, python_names[i]), action);
    for (int i = 0; i < COUNT_OF(python_names); i++)
        become_python(python_names[i], action);
    fail_at(compiler, (Span){0},
            (Diagnostic){.message = "found no Python beside this program or on PATH",
                         .hint = "activate an environment first"});
}

static int switch_environment(char *action, int count, char **words) {
    if (parse_options(count, words, &(Option){0}) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    return run_reporting(hand_over, action);
}

int run_enable(int count, char **words) {
    return switch_environment("enable", count, words);
}

int run_disable(int count, char **words) {
    return switch_environment("disable", count, words);
}
