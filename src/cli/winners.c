/* `eft cache export` and `eft cache import`, which carry the tuner's winners from one machine to another.
 * After a heading, each line of their file is a race's key and the index of its winner. */
#include "cli/cli.h"
#include "cli/files.h"
#include "compile/cache.h"

#include <stdlib.h>
#include <string.h>

#define HEADING "eft winners 1"
#define BLANKS " \t"

enum { MAX_INDEX_DIGITS = 9 };

typedef struct {
    Digest key;
    int index;
    int replaced; /* What the cache held before the import, or -1. */
} Winner;

typedef VECTOR(Winner) Winners;

static void append_winner(const Digest *key, int index, void *text) {
    append_format(text, "%s %d\n", key->text, index);
}

static void protect_entry(const char *path, void *compiler) {
    protect_input(compiler, path);
}

void export_winners(Compiler *compiler, void *path) {
    Text text = {.compiler = compiler};
    append(&text, HEADING "\n");
    visit_cached_winners(append_winner, &text);
    visit_cache_files(protect_entry, compiler);
    write_text_file(compiler, path, text.bytes);
}

typedef struct {
    Compiler *compiler;
    const char *path;
    const char *next, *end;
    int line_number;
} Reader;

static _Noreturn void reject_line(const Reader *reader, const char *cause) {
    const char *message = format(reader->compiler, "%s:%d: %s", reader->path, reader->line_number, cause);
    const char *hint = "nothing was imported; use a file that `eft cache export` wrote";
    fail_at(reader->compiler, (Span){0}, (Diagnostic){.message = message, .hint = hint});
}

/* Gives the line without its end, and without blanks on either side. */
static const char *take_line(Reader *reader) {
    const char *start = reader->next + strspn(reader->next, BLANKS);
    const char *end = start + strcspn(start, "\r\n");
    reader->line_number++;
    if (end < reader->end && !*end)
        reject_line(reader, "this line has a NUL byte, as in UTF-16 without a byte-order mark");
    reader->next = end + (strncmp(end, "\r\n", 2) ? 1 : 2);
    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    return copy_text(reader->compiler, start, (size_t)(end - start));
}

static Winner parse_winner(const Reader *reader, const char *line) {
    size_t key_length = strcspn(line, BLANKS);
    if (key_length != DIGEST_LENGTH || strspn(line, "0123456789abcdef") != DIGEST_LENGTH)
        reject_line(reader, "this line does not begin with a key of 64 lower-case hexadecimal digits");

    const char *index = line + key_length + strspn(line + key_length, BLANKS);
    size_t digits = strspn(index, "0123456789");
    if (!digits || digits > MAX_INDEX_DIGITS || index[digits])
        reject_line(reader, "the key is not followed by the index of a config, and nothing else");

    Winner winner = {.index = (int)strtol(index, NULL, 10)};
    memcpy(winner.key.text, line, DIGEST_LENGTH);
    return winner;
}

/* The heading may come again, as when several exports are joined. */
static Winners read_winners(Compiler *compiler, const char *path) {
    Text text = read_text_file(compiler, path);
    Reader reader = {.compiler = compiler, .path = path, .next = text.bytes, .end = text.bytes + text.length};
    Winners winners = {0};
    bool has_heading = false;
    while (reader.next <= reader.end) {
        const char *line = take_line(&reader);
        if (!*line)
            continue;
        if (!strcmp(line, HEADING))
            has_heading = true;
        else if (has_heading)
            PUSH(compiler, winners, parse_winner(&reader, line));
        else
            break;
    }
    if (!has_heading)
        reject_line(&reader, "the file does not begin with the heading '" HEADING "'");
    return winners;
}

/* Backwards, since a key may come twice. */
static void take_back(const Winner *winners, int count) {
    for (int i = count - 1; i >= 0; i--)
        if (winners[i].replaced >= 0)
            write_cached_winner(&winners[i].key, winners[i].replaced);
        else
            remove_cached_winner(&winners[i].key);
}

void import_winners(Compiler *compiler, void *path) {
    Winners winners = read_winners(compiler, path);
    for (int i = 0; i < winners.count; i++) {
        Winner *winner = &winners.items[i];
        winner->replaced = read_cached_winner(&winner->key);
        if (write_cached_winner(&winner->key, winner->index))
            continue;
        take_back(winners.items, i);
        fail_at(compiler, (Span){0},
                (Diagnostic){.message = "cannot write to the cache, so nothing was imported",
                             .hint = "`eft cache` shows its folder"});
    }
}
