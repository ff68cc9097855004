/* From a file's text to optimised IR. The first line is `# KERNEL SIGNATURE`. */
#include "target.h"

#include "compile/signature.h"
#include "front/front.h"
#include "ir/text.h"
#include "opt/opt.h"

typedef struct {
    Source file;
    Function *function;
} Lowering;

static void lower(Compiler *compiler, void *context) {
    Lowering *lowering = context;
    const char *name = lowering->file.text + strspn(lowering->file.text, "# ");
    const char *signature = name + strcspn(name, " \n");
    Host *host = open_file_host(compiler, &lowering->file, NULL);
    Datum kernel = find_file_function(host, copy_text(compiler, name, (size_t)(signature - name)));
    Datum entries =
        parse_signature(compiler, copy_text(compiler, signature, strcspn(signature, "\n")), host, kernel);
    lowering->function = lower_kernel(compiler, &(FrontRequest){.host = host,
                                                                .kernel = kernel,
                                                                .arguments = entries.items,
                                                                .argument_count = entries.count});
}

static void try_input(Compiler *compiler, Input *input) {
    Lowering *lowering = NEW(compiler, Lowering);
    lowering->file =
        (Source){.path = "input.py", .text = copy_text(compiler, input->bytes, input->size), .first_line = 1};
    if (!run_protected(compiler, lower, lowering)) {
        input->may_fail = compiler->failure.kind != FAILURE_INTERNAL;
        fail_at(compiler, compiler->failure_span, compiler->failure);
    }
    input->may_fail = false;
    verify_function(lowering->function);
    optimize(lowering->function);
    verify_function(lowering->function);
}
