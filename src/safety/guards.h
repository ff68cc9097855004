/* Rewrites a kernel for a launch whose goals were not all proved. */
#ifndef EFT_SAFETY_GUARDS_H
#define EFT_SAFETY_GUARDS_H

#include "safety/model.h"

/* What the code does about one goal. Each does all that those before it do. */
typedef enum {
    GUARD_NONE,
    /* An access leaves out the elements that are outside its storage, and a load gives 0 for them. No
     * assumption is made. */
    GUARD_QUIET,
    /* The host is told too. A load then goes on, while a store or an assertion ends the launch. */
    GUARD_ALARM,
} Guard;

typedef struct {
    const Model *model;
    const uint8_t *guards; /* By goal. */
    int alignment;         /* A power of two that divides both ends of each storage that is guarded. */
} Guarding;

/* `function` is the one that the model was made from, or a copy. It gets more parameters: the start and the
 * size in bytes of each storage that find_guarded_pointers lists, then the address of a byte for each alarm,
 * in order. */
void add_guards(Function *function, const Guarding *guarding, bool guards_assertions);
/* Clears the flags in ASSUMPTIONS, for code that runs with no proof of them. */
void drop_assumptions(Function *function);
/* Writes them to `parameters`, which has room for all the model's pointers, and returns how many there are.
 */
int find_guarded_pointers(const Guarding *guarding, int *parameters);

/* For code that is launched by others: a failed assertion only ends the launch. */
void trap_on_assertions(Function *function);

#endif
