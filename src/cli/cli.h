/* The subcommands of the eft program. Each takes the words after its name, and returns the exit status. */
#ifndef EFT_CLI_CLI_H
#define EFT_CLI_CLI_H

#include "base/compiler.h"

enum { EXIT_MISUSE = 2 };

int run_compile(int count, char **words);
int run_doctor(int count, char **words);
int run_cache(int count, char **words);
int run_generate(int count, char **words);
int run_enable(int count, char **words);
int run_disable(int count, char **words);

/* Runs the stage in an arena of its own, reports a failure that unwinds, and returns an exit status. */
int run_reporting(void (*stage)(Compiler *, void *), void *context);

/* Stages, given a file's path. */
void export_winners(Compiler *compiler, void *path);
void import_winners(Compiler *compiler, void *path);

/* Becomes a Python that runs the module, or else returns an exit status. A NULL ends the arguments. */
int run_python_module(const char *module, const char *const *arguments);

/* Sets the environment so that no Python that this process starts imports from the current folder. A script
 * that is given with -c must still drop "" from sys.path, for a Python before 3.11. */
void hide_current_folder_from_python(Compiler *compiler);

/* An option such as "--target", which takes a value, or an operand such as "KERNEL". */
typedef struct {
    const char *name;
    const char **value; /* Keeps what it held if the option is not given. */
    bool is_required;
    bool is_switch; /* Takes no value, and is given its own name as one. */
} Option;

/* `options` ends at a NULL name. Reports any misuse, and returns an exit status. */
int parse_options(int count, char **words, const Option *options);

/* All the words after one that is "--" are operands. */
int count_before_operands(int count, char **words);

/* These print "eft: " and a line on standard error, and return EXIT_MISUSE and EXIT_FAILURE. */
int report_misuse(const char *pattern, ...) PRINTF_LIKE(1, 2);
int report_failure(const char *pattern, ...) PRINTF_LIKE(1, 2);

#endif
