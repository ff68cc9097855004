/* Hands a command over to the Python that eft is installed for. */
#include "base/files.h"
#include "base/os.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/cli.h"

#include <limits.h>
#include <string.h>

static const char *const python_names[] = {"python3", "python"};

/* With -m, a Python before 3.11 would look for eft in the current folder first. */
static const char script[] =
    "import sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "import importlib.util, runpy\n"
    "if not importlib.util.find_spec('eft'):\n"
    "    sys.exit(f'eft: the package is not installed for {sys.executable}')\n"
    "try:\n"
    "    runpy.run_module(sys.argv.pop(1), run_name='__main__')\n"
    "except ModuleNotFoundError as error:\n"
    "    sys.exit(f\"eft: this needs {error.name}: pip install 'eft-compiler[models]'\")\n"
    "except KeyboardInterrupt:\n"
    "    sys.exit(130)\n";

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

typedef struct {
    const char *module;
    const char *const *arguments;
} Handover;

/* Returns only if there is no such program. */
static void become_python(Compiler *compiler, const char *python, const Handover *handover) {
    VECTOR(const char *) words = {0};
    const char *const first[] = {python, "-c", script, handover->module};
    for (int i = 0; i < COUNT_OF(first); i++)
        PUSH(compiler, words, first[i]);
    for (const char *const *argument = handover->arguments; *argument; argument++)
        PUSH(compiler, words, *argument);
    PUSH(compiler, words, NULL);
    become_program(words.items);
}

static void hand_over(Compiler *compiler, void *handover) {
    hide_current_folder_from_python(compiler);
    char folder[PATH_MAX];
    if (find_own_folder(folder))
        for (int i = 0; i < COUNT_OF(python_names); i++)
            become_python(compiler, format(compiler, "%s/%s", folder, python_names[i]), handover);
    for (int i = 0; i < COUNT_OF(python_names); i++)
        become_python(compiler, python_names[i], handover);
    fail_at(compiler, (Span){0},
            (Diagnostic){.message = "found no Python beside this program or on PATH",
                         .hint = "activate an environment first"});
}

int run_python_module(const char *module, const char *const *arguments) {
    return run_reporting(hand_over, &(Handover){.module = module, .arguments = arguments});
}
