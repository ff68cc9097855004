/* Other programs. `words` is a program's name or path, then its arguments, then NULL; no shell sees them. */
#ifndef EFT_BASE_PROCESS_H
#define EFT_BASE_PROCESS_H

#include <limits.h>
#include <stdbool.h>

typedef struct {
    char *output; /* For the caller to free. NULL if there was no memory for it. */
    bool has_succeeded;
} ProgramRun;

typedef enum { ERRORS_DROPPED, ERRORS_IN_OUTPUT } ErrorStream;

/* Runs a program to its end. It gets no input, since the user's is not for it to take. Returns 0, or the
 * errno that kept it from starting. */
int run_program(const char *const *words, ErrorStream errors, ProgramRun *run);
/* Replaces this process, and returns only if it cannot. */
void become_program(const char *const *words);

/* The folder that this process's own program is in. */
bool find_own_folder(char folder[PATH_MAX]);

#endif
