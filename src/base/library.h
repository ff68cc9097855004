/* Shared libraries that are opened at run time. None is ever closed. */
#ifndef EFT_BASE_LIBRARY_H
#define EFT_BASE_LIBRARY_H

#include <stdbool.h>

/* NULL on failure, and `*obstacle` then says why until this thread's next call. */
void *open_library(const char *path, const char **obstacle);
/* NULL unless the process has already loaded it. */
void *find_loaded_library(const char *name);

/* Sets the function pointer at `place` to what the library exports by that name, or to NULL. */
bool find_symbol(void *library, const char *name, void *place);
/* The path of the library that the function pointer at `place` points into, or NULL. */
const char *library_of(const void *place);

#endif
