/* The parts of read_pasted_facts. A text is often a whole thread, with several people's machines, advice and
 * source code in it. So each reader only notes what is mentioned and where, and the facts are then taken from
 * the mentions that belong with the first failure. */
#ifndef EFT_DOCTOR_READING_H
#define EFT_DOCTOR_READING_H

#include "doctor/doctor.h"
#include "doctor/paste.h"

typedef enum {
    /* The versions. */
    OF_DRIVER,
    OF_DRIVER_CUDA,
    OF_TORCH,
    OF_TORCH_CUDA,
    OF_TRITON,
    OF_PTXAS,

    OF_GPU,

    /* The failures, the most telling first. */
    OF_SYMPTOM,
    OF_ERROR,
    OF_COMPLAINT,
} Subject;
enum { SUBJECT_COUNT = OF_COMPLAINT + 1 };

typedef struct {
    Subject subject;
    int at;
    Version version;
    Gpu gpu;
    bool is_listed; /* The GPU is in a tool's list of a machine's devices. */
    Symptom symptom;
    const char *evidence; /* For the symptom. */
} Mention;

typedef VECTOR(Mention) Mentions;

static inline bool is_about_setup(const Mention *mention) {
    return mention->subject != OF_SYMPTOM && mention->subject != OF_ERROR && mention->subject != OF_COMPLAINT;
}

/* sentences.c */
bool starts_sentence(Paste *paste, int at);
Excerpt line_around(const Paste *paste, int at);
Excerpt sentence_around(Paste *paste, int at);
void mark_listings(Paste *paste);

/* asides.c. Where nothing fails, a text may well say of its own machine that it works, or ask whether it
 * will. */
void mark_asides(Paste *paste, bool has_failure);
/* Whether what ends here is a bound, as in "535 or newer". */
bool is_bound(Paste *paste, int end);
/* Whether what begins here is ruled out or left behind, as in "not a V100" or "we moved from driver 470". */
bool is_denied(Paste *paste, int start);

static inline bool is_statement(const Paste *paste, int at) {
    return !(paste->marks[at] & (MARK_ASIDE | MARK_LISTING));
}

void find_symptoms(Paste *paste, Mentions *mentions);
void find_trouble(Paste *paste, Mentions *mentions);
void find_versions(Paste *paste, Mentions *mentions);
void find_gpus(Paste *paste, Mentions *mentions);

/* thread.c. Leaves only the mentions and the text that belong with the first failure, and notes in `facts`
 * whether other machines were left out. The mentions are in the order of the text. */
void keep_failing_machine(Paste *paste, Mentions *mentions, Observations *facts);

/* circumstances.c. Reads what sets apart the causes of one symptom. */
void read_circumstances(Paste *paste, Observations *facts);

#endif
