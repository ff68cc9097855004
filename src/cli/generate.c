/* `eft generate`. Checkpoints and tokenizers are read by Python's libraries, so python/eft/nn/_command.py
 * goes on from here. */
#include "cli/cli.h"

#include <stdlib.h>

int run_generate(int count, char **words) {
    static const char *const names[] = {"MODEL",   "PROMPT", "--tokens",    "--temperature", "--top-k",
                                        "--top-p", "--seed", "--tokenizer", "--device",      "--dtype"};
    const char *values[COUNT_OF(names)] = {NULL, NULL, "100"};
    Option options[COUNT_OF(names) + 1] = {0};
    for (int i = 0; i < COUNT_OF(names); i++)
        options[i] = (Option){.name = names[i], .value = &values[i], .is_required = *names[i] != '-'};
    if (parse_options(count, words, options) != EXIT_SUCCESS)
        return EXIT_MISUSE;

    const char *arguments[2 * COUNT_OF(names) + 1] = {0};
    const char **next = arguments;
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!values[i])
            continue;
        *next++ = names[i];
        *next++ = values[i];
    }
    return run_python_module("eft.nn._command", arguments);
}
