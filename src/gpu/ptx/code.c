#include "gpu/ptx/line.h"

#include <string.h>

/* The longest line is a matrix instruction with 256 accumulators. */
enum { MAX_LINE = 4096, MAX_SCALARS = 288, RESULT_MARK = '\1' };
/* What printing usually adds to a line: its indent, its result and its end. */
enum { LINE_EXTRAS = 10 };

typedef struct {
    Code *code;
    char text[MAX_LINE];
    size_t length;
    Scalar *inputs[MAX_SCALARS], *outputs[MAX_SCALARS];
    int input_count, output_count;
    LineKind kind;
} Draft;

static const char *const prefixes[CLASS_COUNT] = {"%p", "%h", "%r", "%d"};

const char *class_name(Class class) {
    static const char *const names[] = {[PRED] = "pred", [B16] = "b16", [B32] = "b32", [B64] = "b64"};
    return names[class];
}

int class_bits(Class class) {
    static const int widths[] = {[PRED] = 1, [B16] = 16, [B32] = 32, [B64] = 64};
    return widths[class];
}

bool use_feature(Code *code, Feature feature) {
    if (!has_feature(code->target, feature))
        return false;
    code->ptx_version = larger(code->ptx_version, feature_ptx_version(feature));
    return true;
}

Scalar *literal(Code *code, Class class, uint64_t bits) {
    Scalar *scalar = NEW(code->compiler, Scalar);
    *scalar = (Scalar){.class = class, .is_constant = true, .bits = bits & low_bits(class_bits(class))};
    return scalar;
}

Scalar *new_register(Code *code, Class class) {
    Scalar *scalar = NEW(code->compiler, Scalar);
    *scalar = (Scalar){.class = class, .number = code->register_counts[class]++, .region = code->region};
    return scalar;
}

/* A store of a character could change `length`, for all that the C compiler knows, so it is kept aside. */
static const char *put_until(Draft *draft, const char *text, char stop) {
    size_t length = draft->length;
    while (*text && *text != stop)
        draft->text[length++] = *text++;
    draft->length = length;
    return text;
}

static void put(Draft *draft, const char *text) {
    put_until(draft, text, '\0');
}

static void put_hexadecimal(Draft *draft, uint64_t number, int bits) {
    for (int shift = bits - 4; shift >= 0; shift -= 4)
        draft->text[draft->length++] = "0123456789ABCDEF"[number >> shift & 15];
}

static void put_integer(Draft *draft, int64_t number) {
    Digits digits;
    put(draft, in_decimal(&digits, number));
}

static void put_name(Draft *draft, const Scalar *scalar) {
    put(draft, prefixes[scalar->class]);
    put_integer(draft, scalar->number);
}

Scalar *in_register(Code *code, Scalar *scalar) {
    if (!scalar->is_constant)
        return scalar;
    return scalar->class == PRED
               ? compute(code, PRED, "setp.ne.u32 $r, $d, 0", (int)scalar->bits)
               : compute(code, scalar->class, "mov.$s $r, $i", class_name(scalar->class), scalar);
}

static void put_input(Draft *draft, Scalar *scalar) {
    scalar = in_register(draft->code, scalar);
    draft->inputs[draft->input_count++] = scalar;
    put_name(draft, scalar);
}

static void put_operand(Draft *draft, Scalar *scalar, bool as_float) {
    if (!scalar->is_constant || scalar->class == PRED || (as_float && scalar->class == B16)) {
        put_input(draft, scalar);
    } else if (as_float) {
        put(draft, scalar->class == B64 ? "0d" : "0f");
        put_hexadecimal(draft, scalar->bits, class_bits(scalar->class));
    } else {
        put_integer(draft, sign_extend(scalar->bits, class_bits(scalar->class)));
    }
}

static void put_address(Draft *draft, Scalar *address) {
    enum { DISPLACEMENT_LIMIT = 1 << 23 };
    const Sum *sum = address->sum;
    uint64_t displacement = sum && sum->constant < DISPLACEMENT_LIMIT ? sum->constant : 0;
    put(draft, "[");
    put_input(draft, displacement ? sum->before_constant : address);
    if (displacement) {
        put(draft, "+");
        put_integer(draft, (int64_t)displacement);
    }
    put(draft, "]");
}

static void put_list(Draft *draft, char hole, int count, Scalar **scalars) {
    bool has_braces = count > 1 || hole == 'V' || hole == 'O';
    for (int i = 0; i < count; i++) {
        if (i > 0)
            put(draft, ", ");
        else if (has_braces)
            put(draft, "{");
        if (hole == 'o' || hole == 'O') {
            draft->outputs[draft->output_count++] = scalars[i];
            put_name(draft, scalars[i]);
        } else {
            put_input(draft, scalars[i]);
        }
    }
    put(draft, has_braces ? "}" : "");
}

static void put_guard(Draft *draft, Scalar *guard) {
    if (is_literal(guard, 1))
        return;
    put(draft, "@");
    put_input(draft, guard);
    put(draft, " ");
}

static void put_trailing(Draft *draft, Scalar *scalar) {
    if (!scalar)
        return;
    put(draft, ", ");
    put_input(draft, scalar);
}

static void put_label(Draft *draft, int label) {
    put(draft, "L");
    put_integer(draft, label);
    draft->kind = LINE_BOUNDARY;
}

static void fill(Draft *draft, Code *code, const char *pattern, va_list arguments) {
    draft->code = code;
    draft->length = 0;
    draft->input_count = 0;
    draft->output_count = 0;
    draft->kind = LINE_FIXED;
    for (;; pattern++) {
        pattern = put_until(draft, pattern, '$');
        if (!*pattern)
            return;
        switch (*++pattern) {
        case 'r': draft->text[draft->length++] = RESULT_MARK; break;
        case 'i':
        case 'f': put_operand(draft, va_arg(arguments, Scalar *), *pattern == 'f'); break;
        case 'x': put_input(draft, va_arg(arguments, Scalar *)); break;
        case 'a': put_address(draft, va_arg(arguments, Scalar *)); break;
        case 'g': put_guard(draft, va_arg(arguments, Scalar *)); break;
        case 't': put_trailing(draft, va_arg(arguments, Scalar *)); break;
        case 'l': put_label(draft, va_arg(arguments, int)); break;
        case 's': put(draft, va_arg(arguments, const char *)); break;
        case 'd': put_integer(draft, va_arg(arguments, int)); break;
        default: {
            int count = va_arg(arguments, int);
            put_list(draft, *pattern, count, va_arg(arguments, Scalar **));
        }
        }
    }
}

#define FILL(draft, code, pattern)             \
    do {                                       \
        va_list arguments;                     \
        va_start(arguments, pattern);          \
        fill(draft, code, pattern, arguments); \
        va_end(arguments);                     \
    } while (0)

static void add_line(const Draft *draft, bool stays) {
    Code *code = draft->code;
    size_t inputs = (size_t)draft->input_count;
    size_t outputs = (size_t)draft->output_count;
    Line *line = allocate(code->compiler, sizeof(Line) + (inputs + outputs) * sizeof(Scalar *));
    *line = (Line){.previous = code->last,
                   .next = NULL,
                   .kind = draft->kind,
                   .stays = stays,
                   .input_count = draft->input_count,
                   .output_count = draft->output_count,
                   .text = copy_text(code->compiler, draft->text, draft->length)};
    memcpy(line->scalars, draft->inputs, inputs * sizeof(Scalar *));
    memcpy(line->scalars + inputs, draft->outputs, outputs * sizeof(Scalar *));
    code->last = line;
}

Scalar *compute(Code *code, Class class, const char *pattern, ...) {
    Draft draft;
    FILL(&draft, code, pattern);
    Scalar **place = (Scalar **)map_place(code->compiler, &code->computed, draft.text, draft.length);
    if (!*place || ((*place)->region && (*place)->region->is_closed)) {
        *place = new_register(code, class);
        draft.outputs[draft.output_count++] = *place;
        draft.kind = LINE_PURE;
        add_line(&draft, false);
        (*place)->definition = code->last;
    }
    return *place;
}

void produce(Code *code, const char *pattern, ...) {
    Draft draft;
    FILL(&draft, code, pattern);
    add_line(&draft, false);
}

void perform(Code *code, const char *pattern, ...) {
    Draft draft;
    FILL(&draft, code, pattern);
    add_line(&draft, true);
}

void quote(Code *code, const char *text) {
    Line *line = NEW(code->compiler, Line);
    *line =
        (Line){.previous = code->last, .kind = LINE_BOUNDARY, .stays = true, .is_quoted = true, .text = text};
    code->last = line;
}

static void move(Code *code, Scalar *to, Scalar *from) {
    perform(code, "mov.$s $x, $i", class_name(to->class), to, from);
}

Scalar *new_variable(Code *code, Scalar *initial) {
    Scalar *variable = new_register(code, initial->class);
    variable->is_variable = true;
    move(code, variable, initial);
    return variable;
}

void assign_variables(Code *code, int count, Scalar **variables, Scalar **values) {
    Scalar **saved = NEW_ARRAY(code->compiler, Scalar *, count);
    for (int i = 0; i < count; i++)
        saved[i] =
            values[i]->is_variable && values[i] != variables[i] ? new_variable(code, values[i]) : values[i];
    for (int i = 0; i < count; i++) {
        if (saved[i] == variables[i])
            continue;
        move(code, variables[i], saved[i]);
        code->last->kind = LINE_BOUNDARY;
    }
}

int new_label(Code *code) {
    return code->label_count++;
}

void place_label(Code *code, int label) {
    perform(code, "$l:", label);
}

void open_region(Code *code) {
    CodeRegion *region = NEW(code->compiler, CodeRegion);
    region->outer = code->region;
    code->region = region;
}

void close_region(Code *code) {
    code->region->is_closed = true;
    code->region = code->region->outer;
}

static void print_line(const Line *line, Text *text) {
    if (line->is_quoted) {
        append_format(text, "\t%s\n", line->text);
        return;
    }
    const char *rest = line->text;
    bool is_label = rest[strlen(rest) - 1] == ':';
    append(text, is_label ? "" : "\t");
    for (const char *mark = strchr(rest, RESULT_MARK); mark; mark = strchr(rest, RESULT_MARK)) {
        const Scalar *made = line->scalars[line->input_count];
        append_bytes(text, rest, (size_t)(mark - rest));
        append(text, prefixes[made->class]);
        append_integer(text, made->number);
        rest = mark + 1;
    }
    append(text, rest);
    append(text, is_label ? "\n" : ";\n");
}

CodeSize print_code(Code *code, int ample_registers, Text *text) {
    append(text, "\t.reg .b16 %unused;\n");
    for (Class class = 0; class < CLASS_COUNT; class ++)
        append_format(text, "\t.reg .%s %s<%d>;\n", class_name(class), prefixes[class],
                      code->register_counts[class] + 1);
    int most_alive;
    Line *first = link_needed_lines(code, &most_alive);
    if (most_alive > ample_registers)
        first = order_by_use(code->compiler, first);
    int count = 0;
    size_t bytes = 0;
    for (const Line *line = first; line; line = line->next, count++)
        bytes += strlen(line->text) + LINE_EXTRAS;
    reserve_text(text, bytes);
    for (const Line *line = first; line; line = line->next)
        print_line(line, text);
    return (CodeSize){.lines = count, .most_alive = most_alive};
}
