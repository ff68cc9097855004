/* eft doctor: explains this machine, or a text about another. */
#include "doctor/doctor.h"

#include "base/os.h"
#include "cli/cli.h"
#include "cli/files.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *path; /* NULL for this machine. */
    const char *wants_json;
    int status; /* To exit with, wherever the visit ends. */
} Visit;

static void examine(Compiler *compiler, void *context) {
    Visit *visit = context;
    Observations facts = {0};
    if (visit->path) {
        visit->status = EXIT_MISUSE;
        Text text = read_text_file(compiler, visit->path);
        visit->status = EXIT_FAILURE;
        read_pasted_facts(compiler, text.bytes, text.length, &facts);
    } else {
        /* A kernel from the cache would hide a driver that can no longer assemble one. */
        set_environment("EFT_CACHE_DIR", "/dev/null");
        hide_current_folder_from_python(compiler);
        read_machine_facts(compiler, &facts);
    }
    Diagnosis diagnosis = diagnose(compiler, &facts);
    fputs((visit->wants_json ? report_in_json : report_in_words)(compiler, &diagnosis), stdout);
    if (diagnosis.findings.items[0].cause == CAUSE_HEALTHY)
        visit->status = EXIT_SUCCESS;
}

int run_doctor(int count, char **words) {
    Visit visit = {.status = EXIT_FAILURE};
    Option options[] = {{.name = "FILE", .value = &visit.path},
                        {.name = "--json", .value = &visit.wants_json, .is_switch = true},
                        {0}};
    if (parse_options(count, words, options) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    run_reporting(examine, &visit);
    return visit.status;
}
