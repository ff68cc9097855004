/* Python's format specifications, as an f-string's field has after its colon. Their text may end up in inline
 * PTX, so one that is not understood is an error. */
#include "base/text.h"
#include "front/lower.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 1024, DEFAULT_PRECISION = 6 };

/* [[fill]alignment][sign][#][0][width][,][.precision][type]. A character that is not given is NUL. */
typedef struct {
    char fill, alignment, sign, separator, type;
    bool has_prefix;
    long width, precision; /* -1 if not given. */
} Specification;

static char take_one_of(const char **text, const char *choices) {
    return **text && strchr(choices, **text) ? *(*text)++ : '\0';
}

static long take_number(const char **text) {
    if (**text < '0' || **text > '9')
        return -1;
    char *end;
    long number = strtol(*text, &end, 10);
    *text = end;
    return number;
}

static bool parse_specification(const char *text, bool is_for_number, Specification *parsed) {
    static const char alignments[] = "<>^=";
    *parsed = (Specification){.precision = -1};
    if (text[0] && text[1] && strchr(alignments, text[1]))
        parsed->fill = *text++;
    parsed->alignment = take_one_of(&text, alignments);
    parsed->sign = take_one_of(&text, "+- ");
    parsed->has_prefix = take_one_of(&text, "#");
    if (!parsed->fill && take_one_of(&text, "0")) {
        parsed->fill = '0';
        if (!parsed->alignment && is_for_number)
            parsed->alignment = '=';
    }
    if (!parsed->alignment)
        parsed->alignment = is_for_number ? '>' : '<';
    if (!parsed->fill)
        parsed->fill = ' ';
    parsed->width = take_number(&text);
    parsed->separator = take_one_of(&text, ",");
    if (take_one_of(&text, "."))
        parsed->precision = take_number(&text);
    parsed->type = take_one_of(&text, "sdboxXeEfFgG");
    return !*text && parsed->width <= MAX_WIDTH && parsed->precision <= MAX_WIDTH;
}

static const char *pad(Front *front, Specification given, const char *head, const char *body) {
    long missing = given.width - (long)(strlen(head) + count_characters(body));
    long before = given.alignment == '^' ? missing / 2 : missing;
    if (given.alignment == '<')
        before = 0;
    Text text = {.compiler = front->compiler};
    append(&text, given.alignment == '=' ? head : "");
    for (long i = 0; i < before; i++)
        append_bytes(&text, &given.fill, 1);
    append(&text, given.alignment == '=' ? "" : head);
    append(&text, body);
    for (long i = before; i < missing; i++)
        append_bytes(&text, &given.fill, 1);
    return text.bytes;
}

static int base_of(char type) {
    switch (type) {
    case 'b': return 2;
    case 'o': return 8;
    case 'x':
    case 'X': return 16;
    default: return 10;
    }
}

static const char *spell_digits(Front *front, Integer size, Specification given) {
    const char *digits = given.type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    int base = base_of(given.type);
    char text[2 * INTEGER_BITS] = "";
    char *first = text + sizeof text - 1;
    for (int count = 0; size || !count; count++, size /= base) {
        if (given.separator && count && count % 3 == 0)
            *--first = given.separator;
        *--first = digits[size % base];
    }
    return format(front->compiler, "%s", first);
}

static const char *spell_size(Front *front, double size, Specification given) {
    int precision = given.precision < 0 ? DEFAULT_PRECISION : (int)given.precision;
    switch (given.type) {
    case 'e': return format(front->compiler, "%.*e", precision, size);
    case 'E': return format(front->compiler, "%.*E", precision, size);
    case 'f': return format(front->compiler, "%.*f", precision, size);
    case 'F': return format(front->compiler, "%.*F", precision, size);
    case 'g': return format(front->compiler, "%.*g", precision, size);
    case 'G': return format(front->compiler, "%.*G", precision, size);
    case '\0': return given.precision < 0 ? spell(front, make_float(front, size)) : NULL;
    default: return NULL;
    }
}

static const char *format_number(Front *front, Object *number, Specification given) {
    double real = real_of(number);
    char head[sizeof "-0x"] = "";
    char *end = head;
    if (signbit(real) && !isnan(real))
        *end++ = '-';
    else if (given.sign && given.sign != '-')
        *end++ = given.sign;
    if (!is_integer(number) || (given.type && !strchr("dboxX", given.type))) {
        const char *body = given.has_prefix || given.separator ? NULL : spell_size(front, fabs(real), given);
        return body ? pad(front, given, head, body) : NULL;
    }
    bool is_decimal = base_of(given.type) == 10;
    if (given.precision >= 0 || (given.separator && (!is_decimal || given.fill == '0')))
        return NULL;
    if (given.has_prefix && !is_decimal) {
        *end++ = '0';
        *end = given.type;
    }
    Integer size = number->integer < 0 ? -number->integer : number->integer;
    return pad(front, given, head, spell_digits(front, size, given));
}

static const char *format_string(Front *front, const char *string, Specification given) {
    bool is_for_number = given.sign || given.has_prefix || given.separator || given.alignment == '=';
    if (is_for_number || given.precision >= 0 || (given.type && given.type != 's'))
        return NULL;
    return pad(front, given, "", string);
}

const char *format_object(Front *front, Object *object, const char *specification) {
    if (!*specification || (!is_number(object) && object->kind != OBJECT_STRING))
        return spell(front, object);
    Specification given;
    const char *text = NULL;
    if (parse_specification(specification, is_number(object), &given))
        text = is_number(object) ? format_number(front, object, given)
                                 : format_string(front, object->text, given);
    if (!text)
        reject(front, "format it in a @constexpr_function", "the format '%s' is not supported for %s",
               specification, describe(front, object));
    return text;
}
