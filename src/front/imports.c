#include "front/imports.h"

#include <string.h>

enum { MAX_PACKAGE_DEPTH = 32 };

/* A folder is empty or ends in a slash, so that a name can follow it. */
static const char *folder_of(Compiler *compiler, const char *path, size_t length) {
    while (length && path[length - 1] != '/')
        length--;
    return copy_text(compiler, path, length);
}

static const char *parent_of(Compiler *compiler, const char *folder) {
    size_t length = strlen(folder);
    bool is_named = length > 1 && folder[length - 2] != '.';
    return is_named ? folder_of(compiler, folder, length - 1) : format(compiler, "%s../", folder);
}

static const Source *read_module(Compiler *compiler, FileReader *read, const char *folder, const char *name) {
    char *path = copy_text(compiler, name, strlen(name));
    for (char *dot = strchr(path, '.'); dot; dot = strchr(dot, '.'))
        *dot = '/';
    const Source *package =
        read(compiler, format(compiler, "%s%s%s__init__.py", folder, path, *path ? "/" : ""));
    return package || !*path ? package : read(compiler, format(compiler, "%s%s.py", folder, path));
}

const Source *locate_module(Compiler *compiler, FileReader *read, const char *importer, const char *name) {
    const char *home = folder_of(compiler, importer, strlen(importer));
    const char *folder = home;
    if (*name == '.') {
        while (*++name == '.')
            folder = parent_of(compiler, folder);
        return read_module(compiler, read, folder, name);
    }
    for (int depth = 0; depth < MAX_PACKAGE_DEPTH && read_module(compiler, read, folder, ""); depth++)
        folder = parent_of(compiler, folder);
    const Source *found = read_module(compiler, read, folder, name);
    return found || folder == home ? found : read_module(compiler, read, home, name);
}
