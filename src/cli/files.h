/* The files that a command line names. A failure unwinds, with a message that names the file. */
#ifndef EFT_CLI_FILES_H
#define EFT_CLI_FILES_H

#include "base/text.h"

enum { MAX_TEXT_MIB = 64 };

/* Gives UTF-8 without a byte-order mark. A file that has no mark is taken as it is, so the text may hold any
 * bytes, NULs included. "-" is standard input. */
Text read_text_file(Compiler *compiler, const char *path);

/* "-" is standard output. Refuses to overwrite one of the command's inputs, or any Python file. */
void write_text_file(Compiler *compiler, const char *path, const char *text);

/* Makes write_text_file refuse this file under every name. read_text_file does so for what it reads. */
void protect_input(Compiler *compiler, const char *path);

#endif
