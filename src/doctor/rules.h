/* From facts to findings. An error comes first, read in the light of the versions, which can confirm its
 * usual cause, point to another, or rule it out. Then come the failures that the versions alone foretell.
 *
 * Every rule names the fact that decides its finding, and asks for that fact where it is missing. */
#ifndef EFT_DOCTOR_RULES_H
#define EFT_DOCTOR_RULES_H

#include "doctor/findings.h"

/* Gives a finding with no explanation where it does not apply. */
typedef Finding Rule(const Setup *setup);

/* Each list ends at a NULL, and has the most telling rule first. */
extern Rule *const error_rules[];
/* Their symptoms follow from many of the above, so they apply only when none of those did. */
extern Rule *const last_resorts[];
/* These need no error. */
extern Rule *const forecasts[];

/* Whether a failure that no rule explains could come from a GPU that is out of Triton's range. */
bool could_be_gpus_age(const Setup *setup);

#endif
