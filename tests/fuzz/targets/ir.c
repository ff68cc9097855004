/* IR that parses and verifies must print to a text that reads back the same, and must survive optimising. */
#include "target.h"

#include "ir/text.h"
#include "opt/opt.h"

static Function *read_function(Compiler *compiler, const char *text) {
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = "input.ir", .text = text, .first_line = 1};
    Function *function = parse_function(compiler, source);
    verify_function(function);
    return function;
}

static void try_input(Compiler *compiler, Input *input) {
    Function *function = read_function(compiler, copy_text(compiler, input->bytes, input->size));
    input->may_fail = false;
    const char *printed = print_function(function);
    REQUIRE(!strcmp(printed, print_function(read_function(compiler, printed))));
    optimize(function);
    verify_function(function);
}
