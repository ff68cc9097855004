/* eft cache: shows or clears the disk cache, and carries the tuner's winners from one machine to another. */
#include "runtime/cache.h"

#include "base/os.h"
#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each line after this one is a race's key, a space and the index of its winner. */
static const char heading[] = "eft winners 1\n";

static int show(const char *folder, CacheUsage usage) {
    printf("folder   %s\nkernels  %lld\nwinners  %lld\nsize     %.1f MiB\n", folder, (long long)usage.kernels,
           (long long)usage.winners, (double)usage.bytes / (1 << 20));
    return EXIT_SUCCESS;
}

static int clear(const char *folder) {
    CacheUsage left = trim_cache(0);
    return left.bytes ? report_failure("cannot remove every entry of %s", folder) : show(folder, left);
}

static void write_line(const Digest *key, int winner, void *file) {
    fprintf(file, "%s %d\n", key->text, winner);
}

static int export_winners(const char *path) {
    FILE *file = fopen(path, "w");
    if (file) {
        fputs(heading, file);
        visit_cached_winners(write_line, file);
        bool has_failed = ferror(file);
        if (!fclose(file) && !has_failed)
            return EXIT_SUCCESS;
    }
    return report_failure("cannot write %s: %s", path, strerror(errno));
}

/* Returns the next line, or NULL if this one is malformed. */
static const char *read_line(const char *line, Digest *key, int *winner) {
    if (strspn(line, "0123456789abcdef") != DIGEST_LENGTH || line[DIGEST_LENGTH] != ' ')
        return NULL;
    const char *number = line + DIGEST_LENGTH + 1;
    size_t digits = strspn(number, "0123456789");
    *key = (Digest){{0}};
    memcpy(key->text, line, DIGEST_LENGTH);
    *winner = (int)strtol(number, NULL, 10);
    return digits >= 1 && digits <= 9 && number[digits] == '\n' ? number + digits + 1 : NULL;
}

static int import_text(const char *path, const char *text) {
    Digest key;
    int winner;
    const char *first = strncmp(text, heading, strlen(heading)) ? NULL : text + strlen(heading),
               *line = first;
    while (line && *line)
        line = read_line(line, &key, &winner);
    if (!line)
        return report_failure("%s is not what `eft cache export` writes", path);
    for (line = first; *line && (line = read_line(line, &key, &winner));)
        if (!write_cached_winner(&key, winner))
            return report_failure("cannot write to the cache");
    return EXIT_SUCCESS;
}

static int import_winners(const char *path) {
    size_t size;
    char *text = read_file(path, &size);
    int status = text ? import_text(path, text) : report_failure("cannot read %s", path);
    free(text);
    return status;
}

int run_cache(int count, char **words) {
    const char *action = NULL, *path = NULL;
    int status = parse_options(count, words, (Option[]){{"ACTION", &action}, {"FILE", &path}, {NULL}});
    char folder[PATH_MAX];
    if (status != EXIT_SUCCESS)
        return status;
    bool is_export = action && !strcmp(action, "export"), is_import = action && !strcmp(action, "import");
    if (action && !is_export && !is_import && strcmp(action, "clear") != 0)
        return report_misuse("unexpected argument '%s'", action);
    if ((is_export || is_import) != (path != NULL))
        return path ? report_misuse("unexpected argument '%s'", path) : report_misuse("FILE is missing");
    if (!find_cache_folder(folder))
        return report_failure(
            "there is no cache, since none of EFT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
    if (path)
        return is_export ? export_winners(path) : import_winners(path);
    return action ? clear(folder) : show(folder, trim_cache(INT64_MAX));
}
