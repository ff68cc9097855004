/* Where Python would look for a module that a file imports, short of the installed packages. */
#ifndef EFT_FRONT_IMPORTS_H
#define EFT_FRONT_IMPORTS_H

#include "front/front.h"

/* The module that the file at `importer` calls `name`, as in "helpers", "pkg.helpers" or "..helpers". NULL if
 * it is neither beside that file nor in its package. */
const Source *locate_module(Compiler *compiler, FileReader *read, const char *importer, const char *name);

#endif
