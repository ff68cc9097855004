/* Sorts a command's words into options and operands. */
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>

static bool is_option(const char *word) {
    return word[0] == '-' && word[1];
}

static const Option *find_option(const Option *options, const char *word) {
    size_t length = strcspn(word, "=");
    for (const Option *option = options; option->name; option++)
        if (strlen(option->name) == length && !strncmp(option->name, word, length))
            return option;
    return NULL;
}

static const Option *find_free_operand(const Option *options) {
    for (const Option *option = options; option->name; option++)
        if (!is_option(option->name) && !*option->value)
            return option;
    return NULL;
}

int count_before_operands(int count, char **words) {
    int before = 0;
    while (before < count && strcmp(words[before], "--") != 0)
        before++;
    return before;
}

int parse_options(int count, char **words, const Option *options) {
    int end = count_before_operands(count, words);
    for (int i = 0; i < count; i++) {
        if (i == end)
            continue;
        const char *word = words[i];
        const char *equals = strchr(word, '=');
        bool is_operand = i > end || !is_option(word);
        const Option *option = is_operand ? find_free_operand(options) : find_option(options, word);
        if (!option)
            return report_misuse("unexpected %s '%s'", is_operand ? "argument" : "option", word);
        if (option->is_switch && equals)
            return report_misuse("%s takes no value", option->name);
        if (is_operand || option->is_switch)
            *option->value = word;
        else if (equals)
            *option->value = equals + 1;
        else if (++i < end)
            *option->value = words[i];
        else
            return report_misuse("%s needs a value", word);
    }
    for (const Option *option = options; option->name; option++)
        if (option->is_required && !*option->value)
            return report_misuse("%s is missing", option->name);
    return EXIT_SUCCESS;
}
