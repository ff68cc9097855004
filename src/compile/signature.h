/* A signature, as eft_compile and `eft compile` take it, as arguments for the front end. docs/command.md has
 * the grammar. */
#ifndef EFT_COMPILE_SIGNATURE_H
#define EFT_COMPILE_SIGNATURE_H

#include "front/front.h"

/* A tuple with one item for each parameter of `kernel`, which is a function of `file_host`. */
Datum parse_signature(Compiler *compiler, const char *text, Host *file_host, Datum kernel);

#endif
