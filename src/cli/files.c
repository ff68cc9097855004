#include "cli/files.h"

#include "base/files.h"

#include <errno.h>
#include <iconv.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Input {
    struct Input *next;
    FileStatus status;
    char path[];
} Input;

/* A process runs one command, and these last until it ends. */
static Input *inputs;

static bool is_standard_stream(const char *path) {
    return !strcmp(path, "-");
}

static _Noreturn void fail_to(Compiler *compiler, const char *verb, const char *path, const char *cause) {
    const char *message = format(compiler, "cannot %s %s: %s", verb, path, cause);
    fail_at(compiler, (Span){0}, (Diagnostic){.message = message});
}

void protect_input(Compiler *compiler, const char *path) {
    FileStatus status;
    if (!stat_file(path, &status))
        return;
    Input *input = malloc(sizeof *input + strlen(path) + 1);
    if (!input)
        fail_to(compiler, "read", path, strerror(ENOMEM));
    input->next = inputs;
    input->status = status;
    memcpy(input->path, path, strlen(path) + 1);
    inputs = input;
}

static Text read_bytes(Compiler *compiler, const char *path) {
    const size_t most = (size_t)MAX_TEXT_MIB << 20;
    Text text = {.compiler = compiler};
    append(&text, "");
    FILE *file = is_standard_stream(path) ? stdin : fopen(path, "rb");
    if (!file)
        fail_to(compiler, "read", path, strerror(errno));

    while (text.length <= most && !feof(file) && !ferror(file)) {
        char block[BUFSIZ];
        size_t size = fread(block, 1, sizeof block, file);
        append_bytes(&text, block, size);
    }
    int error = ferror(file) ? errno : 0;
    fclose(file);

    if (error)
        fail_to(compiler, "read", path, strerror(error));
    if (text.length > most)
        fail_to(compiler, "read", path, format(compiler, "it is over %d MiB", MAX_TEXT_MIB));
    return text;
}

typedef struct {
    const char *bytes;
    size_t length;
    const char *encoding;
} ByteOrderMark;

/* That of UTF-32LE begins with that of UTF-16LE, so it comes first. */
static const ByteOrderMark marks[] = {
    {"\xff\xfe\0\0", 4, "UTF-32LE"},
    {"\0\0\xfe\xff", 4, "UTF-32BE"},
    {"\xff\xfe", 2, "UTF-16LE"},
    {"\xfe\xff", 2, "UTF-16BE"},
};

static const char utf8_mark[] = u8"\uFEFF", replacement_character[] = u8"\uFFFD";

static Text convert_to_utf8(Text raw, const ByteOrderMark *mark, const char *path) {
    Compiler *compiler = raw.compiler;
    char *source = raw.bytes + mark->length;
    size_t source_left = raw.length - mark->length;
    size_t room = 2 * source_left;
    Text text = {.compiler = compiler, .bytes = allocate(compiler, room + 1), .capacity = room + 1};
    char *end = text.bytes;

    iconv_t converter = iconv_open("UTF-8", mark->encoding);
    if (converter == (iconv_t)-1)
        fail_to(compiler, "read", path, format(compiler, "this system cannot convert %s", mark->encoding));
    bool is_damaged = iconv(converter, &source, &source_left, &end, &room) == (size_t)-1 && errno != EINVAL;
    iconv_close(converter);

    if (is_damaged) {
        size_t offset = raw.length - source_left;
        fail_to(compiler, "read", path,
                format(compiler, "it begins as %s, but is damaged at byte %zu", mark->encoding, offset));
    }
    text.length = (size_t)(end - text.bytes);
    /* The file was cut off inside a character. That does no harm to a log, but must not shorten a number. */
    if (source_left)
        append(&text, replacement_character);
    return text;
}

Text read_text_file(Compiler *compiler, const char *path) {
    protect_input(compiler, is_standard_stream(path) ? "/dev/stdin" : path);
    Text raw = read_bytes(compiler, path);
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (raw.length >= marks[i].length && !memcmp(raw.bytes, marks[i].bytes, marks[i].length))
            return convert_to_utf8(raw, &marks[i], path);

    size_t mark_length = strlen(utf8_mark);
    if (!strncmp(raw.bytes, utf8_mark, mark_length)) {
        raw.length -= mark_length;
        memmove(raw.bytes, raw.bytes + mark_length, raw.length + 1);
    }
    return raw;
}

static void refuse_input(Compiler *compiler, const char *name, const FileStatus *output) {
    for (const Input *input = inputs; input; input = input->next)
        if (is_same_file(output, &input->status))
            fail_to(compiler, "write", name,
                    format(compiler, "that would overwrite the input %s", input->path));
}

static bool is_python_file(const char *path) {
    const char *suffix = strrchr(path, '.');
    return suffix && !strcmp(suffix, ".py");
}

/* A module is read only when a kernel needs something from it, so not every imported one is among the inputs.
 * The others are known by their name. One that hides behind a hard link keeps its text, since the output
 * becomes a file of its own. */
static void make_way(Compiler *compiler, const char *path) {
    FileStatus output;
    char target[PATH_MAX];
    if (!stat_file(path, &output) || !output.is_regular)
        return;
    refuse_input(compiler, path, &output);
    if (!resolve_path(path, target))
        return;
    if (is_python_file(path) || is_python_file(target))
        fail_to(compiler, "write", path, "that would overwrite a Python file");
    if (output.has_other_names && !remove_file(target))
        fail_to(compiler, "write", path, strerror(errno));
}

static void write_stream(Compiler *compiler, FILE *stream, const char *name, const char *text) {
    if (!stream)
        fail_to(compiler, "write", name, strerror(errno));
    bool is_written = fputs(text, stream) != EOF;
    if (fclose(stream) || !is_written)
        fail_to(compiler, "write", name, strerror(errno));
}

void write_text_file(Compiler *compiler, const char *path, const char *text) {
    if (!is_standard_stream(path)) {
        make_way(compiler, path);
        write_stream(compiler, fopen(path, "w"), path, text);
        return;
    }
    FileStatus output;
    if (stat_standard_output(&output) && output.is_regular)
        refuse_input(compiler, "standard output", &output);
    write_stream(compiler, stdout, "standard output", text);
}
