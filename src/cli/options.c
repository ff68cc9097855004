/* Sorts a command's words into options and operands. */
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>

static bool is_option(const char *word) {
    return word[0] == '-' && word[1];
}

/* The option that `word` names, or if it is an operand, the first operand that is still free. */
static const Option *find_option(const Option *options, const char *word) {
    size_t length = strcspn(word, "=");
    for (const Option *option = options; option->name; option++)
        if (is_option(word) ? strlen(option->name) == length && !strncmp(option->name, word, length)
                            : !is_option(option->name) && !*option->value)
            return option;
    return NULL;
}

int parse_options(int count, char **words, const Option *options) {
    for (int i = 0; i < count; i++) {
        const char *word = words[i];
        const char *equals = strchr(word, '=');
        const Option *option = find_option(options, word);
        if (!option)
            return report_misuse("unexpected %s '%s'", is_option(word) ? "option" : "argument", word);
        if (option->is_switch && equals)
            return report_misuse("%s takes no value", option->name);
        if (!is_option(word) || option->is_switch)
            *option->value = word;
        else if (equals)
            *option->value = equals + 1;
        else if (++i < count)
            *option->value = words[i];
        else
            return report_misuse("%s needs a value", word);
    }
    for (const Option *option = options; option->name; option++)
        if (option->is_required && !*option->value)
            return report_misuse("%s is missing", option->name);
    return EXIT_SUCCESS;
}
