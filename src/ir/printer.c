/* Writes the IR as text. Every compile pays for it, since the disk cache hashes the text, so only floats go
 * through printf. */
#include "base/bits.h"
#include "base/text.h"
#include "ir/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Text text;
    const Function *function;
    int *numbers; /* By value id: one more than the number that it prints as, or 0 until it appears. */
    int number_count;
    NotePrinter *print_notes;
    void *context;
} Printer;

static void print_number(Text *text, const char *prefix, int64_t number) {
    append(text, prefix);
    append_integer(text, number);
}

static void print_type(Text *text, const char *prefix, const Type *type) {
    append(text, prefix);
    if (type->is_pointer)
        append(text, "*");
    append(text, dtype_info[type->dtype].name);
    for (int axis = 0; axis < type->rank; axis++)
        print_number(text, axis ? "," : "[", type->shape[axis]);
    if (type->rank)
        append(text, "]");
}

static void print_value(Printer *printer, const char *prefix, const Value *value) {
    if (!printer->numbers[value->id])
        printer->numbers[value->id] = ++printer->number_count;
    append(&printer->text, prefix);
    print_number(&printer->text, "%", printer->numbers[value->id] - 1);
}

/* False if no decimal reads back as these bits, as for a NaN. */
static bool print_float(Text *text, Dtype dtype, uint64_t bits) {
    static const int precisions[] = {6, 8, 9, 16, 17};
    double number = decode_float(dtype, bits);
    for (int i = 0; i < COUNT_OF(precisions) && !isnan(number); i++) {
        char digits[40];
        snprintf(digits, sizeof digits, " %.*g", precisions[i], number);
        if (encode_float(dtype, strtod(digits, NULL)) == bits) {
            append(text, digits);
            return true;
        }
    }
    return false;
}

static void print_constant(Text *text, Type type, uint64_t bits) {
    int width = dtype_info[type.dtype].bits;
    if (!type.is_pointer && bits <= low_bits(width)) {
        if (is_float(type.dtype) && print_float(text, type.dtype, bits))
            return;
        if (is_signed(type.dtype) || (!is_float(type.dtype) && bits <= INT64_MAX)) {
            print_number(text, " ", is_signed(type.dtype) ? sign_extend(bits, width) : (int64_t)bits);
            return;
        }
    }
    append_format(text, " 0x%" PRIx64, bits);
}

static void print_per_axis(Text *text, const Inst *inst, const AttributeInfo *info, const int *numbers) {
    int count = inst->results.count ? larger(result(inst)->type.rank, 1) : 1;
    append(text, " ");
    append(text, info->name);
    for (int axis = 0; axis < count; axis++)
        print_number(text, axis ? "," : "=[", numbers[axis]);
    append(text, "]");
}

static void print_attribute(Text *text, const Inst *inst, const AttributeInfo *info) {
    const int *place = (const int *)((const char *)&inst->attributes + info->offset);
    if (info->is_per_axis) {
        print_per_axis(text, inst, info, place);
        return;
    }
    if (!*place)
        return;
    append(text, " ");
    append(text, info->name);
    append(text, "=");
    if (info->words)
        append(text, info->words[*place]);
    else
        append_integer(text, *place);
}

static void print_attributes(Text *text, const Inst *inst) {
    if (inst->op == OP_CONSTANT && inst->results.count == 1)
        print_constant(text, result(inst)->type, inst->attributes.bits);
    for (const AttributeInfo *info = attributes_of(inst->op); info->name; info++)
        print_attribute(text, inst, info);
    FOR_EACH_BIT (flag, inst->attributes.flags) {
        append(text, " ");
        append(text, flag_name(trailing_zeros(flag)));
    }
}

static void print_quoted(Text *text, const char *string) {
    append(text, " \"");
    for (const char *letter = string; *letter; letter++) {
        if (strchr("\"\\\n", *letter))
            append(text, "\\");
        append_bytes(text, *letter == '\n' ? "n" : letter, 1);
    }
    append(text, "\"");
}

static void indent(Text *text, int depth) {
    for (int i = 0; i < depth; i++)
        append_bytes(text, "  ", 2);
}

/* `facts` is NULL except for the function's own. */
static void print_parameters(Printer *printer, const Block *block, const Parameter *facts) {
    append(&printer->text, "(");
    for (int i = 0; i < block->parameters.count; i++) {
        print_value(printer, i ? ", " : "", block->parameters.items[i]);
        print_type(&printer->text, ": ", &block->parameters.items[i]->type);
        if (facts && facts[i].divisor > 1)
            print_number(&printer->text, " divisor=", facts[i].divisor);
        if (facts && facts[i].not_negative)
            append(&printer->text, " not_negative");
    }
    append(&printer->text, ")");
}

static void print_body(Printer *printer, const Block *block, int depth);

static void print_inst(Printer *printer, const Inst *inst, int depth) {
    Text *text = &printer->text;
    indent(text, depth);
    for (int i = 0; i < inst->results.count; i++)
        print_value(printer, i ? ", " : "", inst->results.items[i]);
    if (inst->results.count)
        append(text, " = ");
    append(text, op_info[inst->op].text);
    for (int i = 0; i < inst->operands.count; i++)
        print_value(printer, i ? ", " : " ", operand(inst, i));
    if (inst->op == OP_INLINE_PTX)
        print_quoted(text, printer->function->texts.items[inst->attributes.text]);
    print_attributes(text, inst);
    for (int i = 0; i < inst->results.count; i++)
        print_type(text, i ? ", " : " : ", &inst->results.items[i]->type);
    for (int i = 0; i < inst->block_count; i++) {
        if (inst->blocks[i]->parameters.count) {
            append(text, " ");
            print_parameters(printer, inst->blocks[i], NULL);
        }
        print_body(printer, inst->blocks[i], depth);
    }
    if (printer->print_notes)
        printer->print_notes(text, inst, printer->context);
    append(text, "\n");
}

static void print_body(Printer *printer, const Block *block, int depth) {
    append(&printer->text, " {\n");
    FOR_EACH_INST (inst, block)
        print_inst(printer, inst, depth + 1);
    indent(&printer->text, depth);
    append(&printer->text, "}");
}

const char *print_function(const Function *function) {
    return print_with_notes(function, NULL, NULL);
}

const char *print_with_notes(const Function *function, NotePrinter *print_notes, void *context) {
    Printer printer = {
        .text = {.compiler = function->compiler},
        .function = function,
        .numbers = NEW_ARRAY(function->compiler, int, function->value_count),
        .print_notes = print_notes,
        .context = context,
    };
    append(&printer.text, "function ");
    append(&printer.text, function->name ? function->name : "");
    print_parameters(&printer, function->body, function->parameters.items);
    print_body(&printer, function->body, 0);
    append(&printer.text, "\n");
    return printer.text.bytes;
}
