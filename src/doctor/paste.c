/* From bytes to a Paste: decodes them, drops what terminals and loggers added, and squeezes the rest. */
#include "doctor/paste.h"

#include <ctype.h>
#include <string.h>

enum { ESCAPE = 0x1b, NARROWEST_TERMINAL = 16, WIDEST_TERMINAL = 512 };

typedef struct {
    const unsigned char *next, *end;
    int unit_bytes;
    bool is_big_endian;
} Decoder;

/* Errors are mostly ASCII, so the places of the zero bytes give away a wide encoding that has no mark. */
static Decoder start_decoding(const unsigned char *bytes, size_t size) {
    size_t zeros[4] = {0};
    for (size_t i = 0; i < size; i++)
        zeros[i % 4] += !bytes[i];
    size_t even = zeros[0] + zeros[2], odd = zeros[1] + zeros[3];
    Decoder decoder = {bytes, bytes + size, 1};
    bool has_mark = size >= 2 && bytes[0] + bytes[1] == 0xfe + 0xff;
    if (zeros[1] > size / 8 && zeros[2] > size / 8 && (zeros[0] < size / 8 || zeros[3] < size / 8)) {
        decoder.unit_bytes = 4;
        decoder.is_big_endian = zeros[0] > zeros[3];
    } else if (has_mark || even > 4 * odd + size / 16 || odd > 4 * even + size / 16) {
        decoder.unit_bytes = 2;
        decoder.is_big_endian = has_mark ? bytes[0] == 0xfe : even > odd;
    }
    return decoder;
}

/* A byte that begins no UTF-8 sequence stands for itself, as in Latin-1. */
static uint32_t decode_utf8(Decoder *decoder) {
    uint32_t first = *decoder->next++;
    int extra = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : first >= 0xc2;
    uint32_t character = first & (0x3fu >> extra);
    for (int i = 0; i < extra; i++) {
        if (decoder->next + i == decoder->end || (decoder->next[i] & 0xc0) != 0x80)
            return first;
        character = character << 6 | (decoder->next[i] & 0x3f);
    }
    decoder->next += extra;
    return extra ? character : first;
}

static uint32_t decode(Decoder *decoder) {
    if (decoder->unit_bytes == 1)
        return decode_utf8(decoder);
    uint32_t unit = 0;
    for (int i = 0; i < decoder->unit_bytes && decoder->next < decoder->end; i++)
        unit |= (uint32_t)*decoder->next++ << 8 * (decoder->is_big_endian ? decoder->unit_bytes - 1 - i : i);
    return unit;
}

/* Returns 0 for what takes no room, and a space for what has no likeness in ASCII. */
static char to_ascii(uint32_t character) {
    if (character >= 0xff01 && character <= 0xff5e) /* Full-width forms. */
        character -= 0xff01 - '!';
    if (character < 0x80)
        return (char)character;
    if (character == 0xfeff || character == 0xad || character == 0x2060 ||
        (character >= 0x200b && character <= 0x200f))
        return 0;
    if (character == 0x2190 || character == 0x241b) /* How consoles draw an escape. */
        return ESCAPE;
    if (character == 0x2028 || character == 0x2029)
        return '\n';
    return (character >= 0x2010 && character <= 0x2015) || character == 0x2212 ? '-' : ' ';
}

/* Two words matter in any script: a bare "470" means nothing without one, nor a failure without the other. */
static const char *translate_word(Decoder *decoder) {
    static const struct {
        uint32_t word[8];
        const char *english;
    } words[] = {{U"驱动", " driver "},     {U"驅動", " driver "},    {U"ドライバ", " driver "},
                 {U"드라이버", " driver "}, {U"драйвер", " driver "}, {U"Драйвер", " driver "},
                 {U"错误", " fails "},      {U"报错", " fails "},     {U"エラー", " fails "},
                 {U"오류", " fails "},      {U"ошибк", " fails "},    {U"Ошибк", " fails "}};
    for (int i = 0; i < COUNT_OF(words); i++) {
        Decoder ahead = *decoder;
        const uint32_t *letter = words[i].word;
        while (*letter && ahead.next < ahead.end && decode(&ahead) == *letter)
            letter++;
        if (!*letter) {
            *decoder = ahead;
            return words[i].english;
        }
    }
    return NULL;
}

static char *decode_to_ascii(Compiler *compiler, const char *bytes, size_t size) {
    Decoder decoder = start_decoding((const unsigned char *)bytes, size);
    char *ascii = allocate(compiler, 2 * size + 1), *end = ascii;
    while (decoder.next < decoder.end) {
        Decoder before = decoder;
        uint32_t character = decode(&decoder);
        const char *english = character >= 0x400 ? translate_word(&before) : NULL;
        if (english) {
            decoder = before;
            end = stpcpy(end, english);
        } else if ((*end = to_ascii(character))) {
            end++;
        }
    }
    return ascii;
}

static bool starts_with(const char *text, const char *prefix) {
    return *text == *prefix && !strncmp(text, prefix, strlen(prefix));
}

/* Undoes the quoting of HTML, JSON and Markdown, and the ways of writing an escape visibly. */
static void unquote(char *text) {
    static const struct {
        const char *quoted;
        char plain;
    } forms[] = {{"\r\n", '\n'},    {"\r", '\n'},      {"\\r\\n", '\n'}, {"\\n", '\n'},       {"\\\"", '"'},
                 {"\\'", '\''},     {"\\_", '_'},      {"\\\\", '/'},    {"&lt;", '<'},       {"&gt;", '>'},
                 {"&quot;", '"'},   {"&#39;", '\''},   {"&#x27;", '\''}, {"&nbsp;", ' '},     {"<br>", '\n'},
                 {"\\x1b", ESCAPE}, {"\\033", ESCAPE}, {"#033", ESCAPE}, {"\\u001b", ESCAPE}, {"^[", ESCAPE},
                 {"\\", '/'}};
    char *end = text;
    while (*text) {
        int i = strchr("\r\\&<#^", *text) ? 0 : COUNT_OF(forms);
        while (i < COUNT_OF(forms) && !starts_with(text, forms[i].quoted))
            i++;
        *end++ = i < COUNT_OF(forms) ? forms[i].plain : *text;
        text += i < COUNT_OF(forms) ? strlen(forms[i].quoted) : 1;
    }
    *end = '\0';
}

/* The length of the terminal control sequence here, or 0. A colour often loses its escape on the way. */
static size_t control_length(const char *text) {
    if (*text == '[') {
        size_t digits = strspn(text + 1, "0123456789;");
        return digits && text[digits + 1] == 'm' ? digits + 2 : 0;
    }
    if (*text != ESCAPE)
        return 0;
    if (text[1] == ']') { /* A title or a link. */
        size_t length = 2 + strcspn(text + 2, "\a\033\n");
        return length + (text[length] == ESCAPE && text[length + 1] == '/' ? 2 : 0);
    }
    size_t length = 1 + strspn(text + 1, "\n");
    if (text[length] != '[' && text[length] != '(')
        return 1;
    length += 1 + strspn(text + length + 1, "0123456789;:?\n");
    return length + (text[length] != '\0');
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

/* The length of what a mailer or logger put before each line: "> ", "[rank0]: ", "(Worker pid=7) ", a time.
 */
static size_t prefix_length(const char *line) {
    size_t length = 0;
    if (*line == '>' && line[1] && strchr("> ", line[1])) {
        length = 1;
    } else if (starts_with(line, "[rank") || starts_with(line, "[default")) {
        length = strcspn(line, ":\n");
        length = line[length] == ':' ? length + 1 : 0;
    } else if (*line == '(') {
        length = strcspn(line, ")\n");
        length = line[length] == ')' && memmem(line, length, "pid=", 4) ? length + 1 : 0;
    } else if (strspn(line, "0123456789") == 4 && line[4] == '-' && strspn(line, "0123456789-") == 10 &&
               line[10] && strchr("T ", line[10])) {
        length = 11 + strspn(line + 11, "0123456789:.,Z");
    }
    return length + (length && line[length] == ' ');
}

static Gap gap_of(char character) {
    if (character == '-' || character == '_')
        return GAP_HYPHEN;
    return character <= ' ' || strchr("'\"`|*\177", character) ? GAP_SPACE : GAP_NONE;
}

static void widen_gap(Paste *paste, Gap gap) {
    if (gap > paste->gaps[paste->length])
        paste->gaps[paste->length] = (uint8_t)gap;
}

static void squeeze_line(Paste *paste, const char *line, const char *end) {
    for (size_t length; (length = prefix_length(line));)
        line += length;
    for (; line < end; line++) {
        widen_gap(paste, gap_of(*line));
        if (!gap_of(*line))
            paste->text[paste->length++] = (char)tolower(*line);
    }
}

/* Lines that were cut are all as wide as the terminal, so they are the widest, or share their width. */
static Paste squeeze(Compiler *compiler, const char *text) {
    int lines_of_width[WIDEST_TERMINAL] = {0};
    size_t widest = 0, size = strlen(text) + 1;
    for (size_t at = 0, width; at < size; at += width + 1) {
        width = strcspn(text + at, "\n");
        widest = width > widest ? width : widest;
        lines_of_width[width >= NARROWEST_TERMINAL && width < WIDEST_TERMINAL ? width : 0]++;
    }
    lines_of_width[0] = 0;
    Paste paste = {allocate(compiler, size), allocate(compiler, size)};
    for (size_t at = 0, width; at < size; at += width + 1) {
        width = strcspn(text + at, "\n");
        squeeze_line(&paste, text + at, text + at + width);
        bool is_full = width == widest || (width < WIDEST_TERMINAL && lines_of_width[width] > 1);
        widen_gap(&paste, is_full ? GAP_WRAP : GAP_LINE);
    }
    return paste;
}

Paste read_paste(Compiler *compiler, const char *bytes, size_t size) {
    char *text = decode_to_ascii(compiler, bytes, size);
    unquote(text);
    drop_controls(text);
    return squeeze(compiler, text);
}

void read_pasted_facts(Compiler *compiler, const char *bytes, size_t size, Facts *facts) {
    Paste paste = read_paste(compiler, bytes, size);
    read_versions(compiler, &paste, facts);
    read_gpus(compiler, &paste, facts);
    read_symptoms(&paste, facts);
}
