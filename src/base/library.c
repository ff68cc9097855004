#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

void *open_library(const char *path, const char **obstacle) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *obstacle = library ? NULL : dlerror();
    return library;
}

void *find_loaded_library(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

bool find_symbol(void *library, const char *name, void *place) {
    void *symbol = dlsym(library, name);
    memcpy(place, &symbol, sizeof symbol);
    return symbol;
}

const char *library_of(const void *place) {
    void *function;
    memcpy(&function, place, sizeof function);
    Dl_info owner;
    return dladdr(function, &owner) ? owner.dli_fname : NULL;
}
