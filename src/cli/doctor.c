/* eft doctor: explains this machine, or a text about another. */
#include "doctor/doctor.h"

#include "base/text.h"
#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT_MIB = 64 };

typedef struct {
    const char *path, *wants_json;
    FILE *file; /* NULL for this machine. */
    int status;
} Visit;

static bool read_text(Compiler *compiler, Visit *visit, Facts *facts) {
    Text text = {compiler};
    char block[1 << 16];
    append(&text, "");
    for (size_t size;
         text.length <= MAX_TEXT_MIB << 20 && (size = fread(block, 1, sizeof block, visit->file));)
        append_bytes(&text, block, size);
    if (ferror(visit->file))
        visit->status = report_misuse("cannot read %s: %s", visit->path, strerror(errno));
    else if (text.length > MAX_TEXT_MIB << 20)
        visit->status =
            report_misuse("%s is over %d MiB; pass the part with the error", visit->path, MAX_TEXT_MIB);
    else
        read_pasted_facts(compiler, text.bytes, text.length, facts);
    return visit->status != EXIT_MISUSE;
}

static void examine(Compiler *compiler, void *context) {
    Visit *visit = context;
    Facts facts = {0};
    if (!visit->file) {
        /* A kernel from the cache would hide a driver that can no longer assemble one. */
        setenv("EFT_CACHE_DIR", "/dev/null", true);
        read_machine_facts(compiler, &facts);
    } else if (!read_text(compiler, visit, &facts)) {
        return;
    }
    Diagnosis diagnosis = diagnose(compiler, &facts);
    fputs((visit->wants_json ? report_in_json : report_in_words)(compiler, &diagnosis), stdout);
    visit->status = diagnosis.findings.items[0].cause == CAUSE_HEALTHY ? EXIT_SUCCESS : EXIT_FAILURE;
}

int run_doctor(int count, char **words) {
    Visit visit = {0};
    Option options[] = {{"FILE", &visit.path}, {"--json", &visit.wants_json, .is_switch = true}, {NULL}};
    if (parse_options(count, words, options) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    if (visit.path && !(visit.file = strcmp(visit.path, "-") ? fopen(visit.path, "rb") : stdin))
        return report_misuse("cannot read %s: %s", visit.path, strerror(errno));
    Compiler compiler = {0};
    if (!run_protected(&compiler, examine, &visit))
        visit.status = report_failure("%s", compiler.failure.message);
    compiler_free(&compiler);
    if (visit.file && visit.file != stdin)
        fclose(visit.file);
    return visit.status;
}
