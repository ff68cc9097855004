/* From bytes to a Paste: drops what terminals, mailers and loggers added, and squeezes the rest. */
#include "doctor/paste.h"

#include "base/bits.h"
#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#define ESCAPE "\033"
#define DIGITS "0123456789"

enum { NARROWEST_TERMINAL = 16, WIDEST_TERMINAL = 512, MAX_REPEATS = 100 };

typedef struct {
    const char *written, *meant;
} Spelling;

/* Of two that begin alike, the longer comes first. */
/* clang-format off */
static const Spelling spellings[] = {
    /* Line ends. */
    {"\r\n", "\n"}, {"\r", "\n"}, {"\u2028", "\n"}, {"\u2029", "\n"},
    /* The quoting of JSON, Markdown and HTML. Any other backslash is in a path of Windows. */
    {"\\r\\n", "\n"}, {"\\n", "\n"}, {"\\\"", "\""}, {"\\'", "'"}, {"\\_", "_"}, {"\\\\", "/"},
    {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&#39;", "'"}, {"&#x27;", "'"}, {"&nbsp;", " "},
    {"<br>", "\n"},
    /* The ways of showing an escape. */
    {"\\x1b", ESCAPE}, {"\\033", ESCAPE}, {"\\u001b", ESCAPE}, {"#033", ESCAPE}, {"^[", ESCAPE},
    {"←", ESCAPE}, {"␛", ESCAPE}, {"\\", "/"},
    /* Typography. */
    {"\uFEFF", ""}, {"\u00AD", ""}, {"\u2060", ""}, {"\u200B", ""}, {"\u200C", ""}, {"\u200D", ""},
    {"\u200E", ""}, {"\u200F", ""}, {"\u2010", "-"}, {"\u2011", "-"}, {"\u2012", "-"}, {"\u2013", "-"},
    {"\u2014", "-"}, {"\u2212", "-"}, {"。", ". "},
    /* Three words matter in any script: the label of a driver's version, and whether something fails or works. */
    {"驱动", " driver "}, {"驅動", " driver "}, {"ドライバ", " driver "}, {"드라이버", " driver "},
    {"драйвер", " driver "}, {"Драйвер", " driver "},
    {"错误", " fails "}, {"报错", " fails "}, {"エラー", " fails "}, {"오류", " fails "},
    {"ошибк", " fails "}, {"Ошибк", " fails "},
    {"可以正常", " works "}, {"没问题", " works "}, {"没有问题", " works "}, {"解决了", " fixed it "},
};
/* clang-format on */

static bool starts_with(const char *text, const char *prefix) {
    return *text == *prefix && !strncmp(text, prefix, strlen(prefix));
}

static const Spelling *find_spelling(const char *text) {
    bool may_begin_one = !isascii(*text) || strchr("\r\\&<#^", *text);
    for (int i = 0; may_begin_one && i < COUNT_OF(spellings); i++)
        if (starts_with(text, spellings[i].written))
            return &spellings[i];
    return NULL;
}

/* East Asian keyboards type ASCII in its full-width forms, U+FF01 to U+FF5E. Returns 0 for anything else. */
static char narrow_form(const char *text) {
    if (starts_with(text, "\xef\xbc") && text[2] != '\0' && (text[2] & 0x3f))
        return (char)(' ' + (text[2] & 0x3f));
    if (starts_with(text, "\xef\xbd") && text[2] != '\0' && (text[2] & 0x3f) < 0x1f)
        return (char)('`' + (text[2] & 0x3f));
    return 0;
}

/* A character that has no likeness in ASCII becomes one space, so that a line keeps its width. */
static char *to_ascii(Compiler *compiler, const char *text) {
    Text ascii = {.compiler = compiler};
    append(&ascii, "");
    while (*text) {
        const Spelling *spelling = find_spelling(text);
        char narrow = narrow_form(text);
        if (spelling) {
            append(&ascii, spelling->meant);
            text += strlen(spelling->written);
        } else if (narrow) {
            append_bytes(&ascii, &narrow, 1);
            text += strlen("！");
        } else if (isascii(*text)) {
            append_bytes(&ascii, text++, 1);
        } else {
            append(&ascii, " ");
            for (text++; (*text & 0xc0) == 0x80;)
                text++;
        }
    }
    return ascii.bytes;
}

/* A terminal shows nothing for them. Without them, ASCII is itself again in UTF-16 that has lost its mark. */
static char *drop_nuls(Compiler *compiler, const char *bytes, size_t size) {
    char *text = allocate(compiler, size + 1);
    char *end = text;
    for (size_t i = 0; i < size; i++)
        if (bytes[i])
            *end++ = bytes[i];
    return text;
}

/* The length of the terminal control sequence here, or 0. A colour often loses its escape on the way. */
static size_t control_length(const char *text) {
    if (*text == '[') {
        size_t digits = strspn(text + 1, DIGITS ";");
        return digits && text[digits + 1] == 'm' ? digits + 2 : 0;
    }
    if (*text != *ESCAPE)
        return 0;
    if (text[1] == ']') { /* A title or a link. */
        size_t length = 2 + strcspn(text + 2, "\a" ESCAPE "\n");
        return starts_with(text + length, ESCAPE "/") ? length + 2 : length;
    }
    size_t length = 1 + strspn(text + 1, "\n");
    if (text[length] != '[' && text[length] != '(')
        return 1;
    length += 1 + strspn(text + length + 1, DIGITS ";:?\n");
    return text[length] ? length + 1 : length;
}

static void drop_controls(char *text) {
    char *end = text;
    while (*text) {
        size_t length = control_length(text);
        if (!length)
            *end++ = *text++;
        text += length;
    }
    *end = '\0';
}

/* Python's prompt, ">>> ", is not one. */
static bool starts_with_quotation(const char *line) {
    return starts_with(line, "> ") || starts_with(line, ">> ") || starts_with(line, ">\n");
}

static bool starts_with_date(const char *line) {
    const size_t length = strlen("2026-01-02");
    return strspn(line, DIGITS) == 4 && strspn(line, DIGITS "-") == length &&
           (line[length] == 'T' || line[length] == ' ');
}

/* The length of what a mailer or logger put before each line: ">", "[rank0]:", "(Worker pid=7)", a time. */
static size_t prefix_length(const char *line) {
    if (starts_with_quotation(line))
        return strspn(line, ">");
    if (starts_with(line, "[rank") || starts_with(line, "[default")) {
        size_t length = strcspn(line, ":\n");
        return line[length] == ':' ? length + 1 : 0;
    }
    if (*line == '(') {
        size_t length = strcspn(line, ")\n");
        return line[length] == ')' && memmem(line, length, "pid=", strlen("pid=")) ? length + 1 : 0;
    }
    if (starts_with_date(line)) {
        size_t length = strlen("2026-01-02T");
        return length + strspn(line + length, DIGITS ":.,Z");
    }
    return 0;
}

static const char *skip_prefixes(const char *line) {
    for (size_t length = prefix_length(line); length; length = prefix_length(line))
        line += line[length] == ' ' ? length + 1 : length;
    return line;
}

static int quotation_depth(const char *line) {
    int depth = 0;
    for (; starts_with_quotation(line); line += line[1] == ' ' ? 2 : 1)
        depth++;
    return depth;
}

static bool is_blank(const char *line) {
    size_t width = strcspn(line, "\n");
    return strspn(line, " \t") == width || (starts_with_quotation(line) && strspn(line, "> \t") == width);
}

/* A text that is quoted as a whole is read as if it were not. */
static int least_quotation_depth(const char *text, const char *end) {
    int least = INT_MAX;
    for (const char *line = text; line < end; line += strcspn(line, "\n") + 1)
        if (!is_blank(line))
            least = smaller(least, quotation_depth(line));
    return least;
}

static int gap_of(char character) {
    if (character == '-' || character == '_')
        return GAP_HYPHEN;
    return !isgraph(character) || strchr("'\"`|*", character) ? GAP_SPACE : 0;
}

static void squeeze_line(Paste *paste, const char *line, const char *end, bool is_quoted) {
    bool is_rest_of_line = paste->length && (paste->gaps[paste->length] & (GAP_WRAP | GAP_LINE)) == GAP_WRAP;
    int mark = is_quoted ? MARK_QUOTED : 0;
    if (is_rest_of_line)
        mark = paste->marks[paste->length - 1];
    for (const char *next = skip_prefixes(line); next < end; next++) {
        int gap = gap_of(*next);
        paste->gaps[paste->length] |= gap;
        if (gap)
            continue;
        paste->marks[paste->length] = (uint8_t)mark;
        paste->text[paste->length++] = (char)tolower(*next);
    }
}

/* How many lines have each width that a terminal could have. */
typedef struct {
    int lines[WIDEST_TERMINAL];
    size_t widest;
} Widths;

static bool could_be_terminal(size_t width) {
    return width >= NARROWEST_TERMINAL && width < WIDEST_TERMINAL;
}

static Widths count_widths(const char *text, const char *end) {
    Widths widths = {0};
    for (const char *line = text; line < end; line += strcspn(line, "\n") + 1) {
        size_t width = strcspn(line, "\n");
        if (width > widths.widest)
            widths.widest = width;
        /* The rows of a table are alike in width without having been cut. */
        if (could_be_terminal(width) && !strchr("|+", line[width - 1]))
            widths.lines[width]++;
    }
    return widths;
}

/* Lines that were cut are all as wide as the terminal, so they are the widest, or share their width. */
static int gap_after_line(const Widths *widths, size_t width) {
    if (!could_be_terminal(width))
        return GAP_LINE;
    bool is_widest = width == widths->widest;
    bool is_shared = widths->lines[width] > 1;
    if (is_widest && is_shared)
        return GAP_WRAP;
    return is_widest || is_shared ? GAP_WRAP | GAP_LINE : GAP_LINE;
}

/* A longer one is the top of a notebook's traceback. */
static bool is_rule(const char *line) {
    const size_t shortest = 3;
    const size_t longest = 60;
    size_t width = strcspn(line, "\n");
    return width >= shortest && width <= longest && strspn(line, "-_*") == width;
}

/* Counts the lines that differ from this one only in their digits. */
static int count_repeat(Compiler *compiler, Map *counts, const char *line, size_t width) {
    char shape[WIDEST_TERMINAL];
    size_t length = 0;
    for (size_t i = 0; i < width && length < sizeof shape; i++)
        if (!isdigit(line[i]))
            shape[length++] = line[i];
    void **place = map_place(compiler, counts, shape, length);
    if (!*place)
        *place = NEW(compiler, int);
    int *count = *place;
    return ++*count;
}

/* Most of a long log is one report of progress over and over, and searching is slow, so that is left out. */
static Paste squeeze(Compiler *compiler, const char *text) {
    size_t size = strlen(text);
    Paste paste = {.compiler = compiler,
                   .text = allocate(compiler, size + 1),
                   .gaps = allocate(compiler, size + 1),
                   .marks = allocate(compiler, size + 1)};
    Widths widths = count_widths(text, text + size);
    int least_depth = least_quotation_depth(text, text + size);
    Map repeats = {0};
    for (const char *line = text; line < text + size; line += strcspn(line, "\n") + 1) {
        size_t width = strcspn(line, "\n");
        if (is_blank(line)) {
            paste.gaps[paste.length] |= GAP_PARAGRAPH | GAP_LINE;
            continue;
        }
        if (paste.gaps[paste.length] & GAP_PARAGRAPH && is_rule(skip_prefixes(line)))
            paste.gaps[paste.length] |= GAP_RULE;
        if (count_repeat(compiler, &repeats, line, width) <= MAX_REPEATS)
            squeeze_line(&paste, line, line + width, quotation_depth(line) > least_depth);
        paste.gaps[paste.length] |= gap_after_line(&widths, width);
    }
    paste.gaps[paste.length] |= GAP_LINE;
    return paste;
}

Paste read_paste(Compiler *compiler, const char *bytes, size_t size) {
    char *text = to_ascii(compiler, drop_nuls(compiler, bytes, size));
    drop_controls(text);
    return squeeze(compiler, text);
}
