/* Any text gets a diagnosis, and its JSON is ASCII. */
#include "target.h"

#include "doctor/doctor.h"

static void try_input(Compiler *compiler, Input *input) {
    input->may_fail = false;
    Observations facts = {0};
    read_pasted_facts(compiler, input->bytes, input->size, &facts);
    Diagnosis diagnosis = diagnose(compiler, &facts);
    REQUIRE(diagnosis.findings.count && !strstr(report_in_words(compiler, &diagnosis), "(null)"));
    for (const char *next = report_in_json(compiler, &diagnosis); *next; next++)
        REQUIRE(*next == '\n' || (*next >= ' ' && *next <= '~'));
}
