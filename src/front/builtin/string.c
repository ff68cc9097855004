/* The methods of constexpr strings. */
#include "base/text.h"
#include "front/builtin/builtin.h"

#include <string.h>

static const char *expect_string(Front *front, Object *object) {
    if (object->kind != OBJECT_STRING)
        reject(front, NULL, "a string is needed here, but this is %s", describe(front, object));
    return object->text;
}

static const char *expect_pattern(Front *front, Object *object) {
    if (!*expect_string(front, object))
        reject(front, NULL, "the string to search for is empty");
    return object->text;
}

static void add_piece(Front *front, Objects *pieces, const char *start, size_t length) {
    Object *piece = make_text(front, OBJECT_STRING, copy_text(front->compiler, start, length));
    PUSH(front->compiler, *pieces, piece);
}

static Objects split_at(Front *front, const char *text, const char *separator) {
    Objects pieces = {0};
    for (const char *end = strstr(text, separator); end; end = strstr(text, separator)) {
        add_piece(front, &pieces, text, (size_t)(end - text));
        text = end + strlen(separator);
    }
    add_piece(front, &pieces, text, strlen(text));
    return pieces;
}

static Objects split_words(Front *front, const char *text) {
    static const char blanks[] = " \t\r\n\v\f";
    Objects words = {0};
    for (text += strspn(text, blanks); *text; text += strspn(text, blanks)) {
        add_piece(front, &words, text, strcspn(text, blanks));
        text += strcspn(text, blanks);
    }
    return words;
}

static Object *split(Front *front, BuiltinCall call) {
    const char *text = call.arguments[0]->text;
    Objects pieces = is_none(call.arguments[1])
                         ? split_words(front, text)
                         : split_at(front, text, expect_pattern(front, call.arguments[1]));
    return make_tuple(front, pieces.count, pieces.items);
}

static Object *join_with(Front *front, const char *glue, Objects pieces) {
    Object *joined = make_text(front, OBJECT_STRING, "");
    Text text = {.compiler = front->compiler};
    for (int i = 0; i < pieces.count; i++) {
        append_format(&text, "%s%s", i ? glue : "", expect_string(front, pieces.items[i]));
        joined = make_text(front, OBJECT_STRING, text.bytes); /* Keeps the length in bounds as it grows. */
    }
    return joined;
}

static Object *join(Front *front, BuiltinCall call) {
    return join_with(front, call.arguments[0]->text, items_of(front, call.arguments[1]));
}

static Object *replace(Front *front, BuiltinCall call) {
    return join_with(front, expect_string(front, call.arguments[2]),
                     split_at(front, call.arguments[0]->text, expect_pattern(front, call.arguments[1])));
}

static Object *has_affix(Front *front, BuiltinCall call) {
    const char *text = call.arguments[0]->text;
    const char *affix = expect_string(front, call.arguments[1]);
    size_t length = strlen(text);
    size_t wanted = strlen(affix);
    return make_bool(wanted <= length &&
                     !strncmp(text + (call.builtin->variant ? length - wanted : 0), affix, wanted));
}

const Builtin string_builtins[] = {
    {.name = "str.split", .parameters = "self, sep=None", .run = split},
    {.name = "str.join", .parameters = "self, items", .run = join},
    {.name = "str.replace", .parameters = "self, old, new", .run = replace},
    {"str.startswith", "self, prefix", has_affix, false},
    {"str.endswith", "self, suffix", has_affix, true},
    {0},
};
