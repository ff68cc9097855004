/* Inline PTX that is passed through. Each use gets a scope of its own, and its operands go through registers
 * of that scope, so that no name or label in the text can clash with one of ours. */
#include "gpu/ptx/emitter.h"

#include <string.h>

#define DIGITS "0123456789"

/* Appends what stands for the text after a `$`, and returns the rest. LLVM also writes `$1` as `${1}` or
 * `${1:r}`, a dollar as `$$`, and a number for labels as `${:uid}`, which the scope makes needless. */
static const char *expand(Text *expanded, const char *text) {
    bool has_braces = *text == '{' && strchr(text, '}');
    const char *number = text + has_braces;
    size_t length = strspn(number, DIGITS);
    if (!has_braces && !length) {
        append(expanded, "$");
        return text + (*text == '$');
    }
    append(expanded, length ? "%operand" : "0");
    append_bytes(expanded, number, length);
    return has_braces ? strchr(text, '}') + 1 : number + length;
}

static const char *with_named_operands(Compiler *compiler, const char *text) {
    Text expanded = {.compiler = compiler};
    for (const char *dollar = strchr(text, '$'); dollar; dollar = strchr(text, '$')) {
        append_bytes(&expanded, text, (size_t)(dollar - text));
        text = expand(&expanded, dollar + 1);
    }
    append(&expanded, text);
    return expanded.bytes;
}

static void declare_operand(Code *code, int number, Scalar *initial) {
    perform(code, ".reg .$s %operand$d", class_name(initial->class), number);
    perform(code, "mov.$s %operand$d, $i", class_name(initial->class), number, initial);
}

static void emit_for_element(Emitter *emitter, const Inst *inst, const char *text, int element) {
    Code *code = emitter->code;
    int output_count = inst->results.count;
    quote(code, "{");
    for (int i = 0; i < output_count; i++) /* The text need not write it. */
        declare_operand(code, i, literal(code, class_of(inst->results.items[i]->type), 0));
    for (int i = 0; i < inst->operands.count; i++)
        declare_operand(code, output_count + i, fragment_of(emitter, operand(inst, i))->items[element]);
    quote(code, text);
    for (int i = 0; i < output_count; i++) {
        Fragment *made = fragment_of(emitter, inst->results.items[i]);
        Scalar *output = new_register(code, class_of(made->type));
        perform(code, "mov.$s $x, %operand$d", class_name(output->class), output, i);
        made->items[element] = output;
    }
    quote(code, "}");
}

/* The text may need anything that the assembler has. */
void emit_inline_ptx(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    code->ptx_version = code->target->ptx_version;
    const char *text = emitter->schedule->function->texts.items[inst->attributes.text];
    text = format(code->compiler, "{\n%s\n}", with_named_operands(code->compiler, text));
    for (int i = 0; i < inst->results.count; i++)
        define_value(emitter, inst->results.items[i]);
    for (int i = 0; i < register_count(&fragment_of(emitter, result(inst))->layout); i++)
        emit_for_element(emitter, inst, text, i);
}
