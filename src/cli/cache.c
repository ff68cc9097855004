/* eft cache: shows or clears the disk cache, or passes on to winners.c. */
#include "compile/cache.h"

#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int show(const char *folder, CacheUsage usage) {
    printf("folder   %s\nkernels  %lld\nwinners  %lld\nsize     %.1f MiB\n", folder, (long long)usage.kernels,
           (long long)usage.winners, (double)usage.bytes / (1 << 20));
    return EXIT_SUCCESS;
}

static int clear(const char *folder) {
    CacheUsage left = trim_cache(0);
    return left.bytes ? report_failure("cannot remove every entry of %s", folder) : show(folder, left);
}

int run_cache(int count, char **words) {
    const char *action = NULL;
    const char *path = NULL;
    if (parse_options(
            count, words,
            (Option[]){{.name = "ACTION", .value = &action}, {.name = "FILE", .value = &path}, {0}}) !=
        EXIT_SUCCESS)
        return EXIT_MISUSE;
    bool is_export = action && !strcmp(action, "export");
    bool is_import = action && !strcmp(action, "import");
    bool is_clear = action && !strcmp(action, "clear");
    if (action && !is_export && !is_import && !is_clear)
        return report_misuse("unexpected argument '%s'", action);
    if (is_clear && path)
        return report_misuse("unexpected argument '%s'", path);
    if ((is_export || is_import) && !path)
        return report_misuse("FILE is missing");

    char folder[PATH_MAX];
    if (!find_cache_folder(folder))
        return report_failure(
            "there is no cache, since none of EFT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
    if (path)
        return run_reporting(is_export ? export_winners : import_winners, (void *)path);
    return is_clear ? clear(folder) : show(folder, trim_cache(INT64_MAX));
}
