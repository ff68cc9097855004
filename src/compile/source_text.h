/* A kernel that is named in the text of a Python file, with a signature for its arguments. */
#ifndef EFT_COMPILE_SOURCE_TEXT_H
#define EFT_COMPILE_SOURCE_TEXT_H

#include "compile/compile.h"

typedef struct {
    Source file;
    const char *kernel;
    const char *signature;
    FileReader *read_import;                     /* May be NULL, and then no import is followed. */
    void (*print)(Host *host, const char *line); /* For tl.static_print; may be NULL. */
    bool has_natural_integers;                   /* No integer argument is negative. */
} SourceText;

/* Its context is a SourceText. */
SourceReader read_source_text;

#endif
