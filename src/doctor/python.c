/* Runs probe.py in the active Python, as a process of its own, since loading a broken extension can crash. */
#include "doctor/machine.h"

#include "base/os.h"
#include "base/process.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

extern const char doctor_probe[];

Version parse_version(Compiler *compiler, const char *text) {
    char *dot;
    long major = strtol(text, &dot, 10);
    long minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : -1;
    if (major < 0 || major > 9999 || minor < 0)
        return (Version){0};
    return (Version){.number = (int)(100 * major + (minor < 100 ? minor : 99)),
                     .text = copy_text(compiler, text, strcspn(text, " \n"))};
}

/* The environment that is activated, else the one that this program is installed in, else PATH's. */
static Lines list_pythons(Compiler *compiler) {
    Lines pythons = {0};
    const char *prefixes[] = {environment("VIRTUAL_ENV"), environment("CONDA_PREFIX")};
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        if (prefixes[i])
            PUSH(compiler, pythons, format(compiler, "%s/bin/python", prefixes[i]));
    char own[PATH_MAX];
    if (find_own_folder(own))
        PUSH(compiler, pythons, format(compiler, "%s/python3", own));
    PUSH(compiler, pythons, "python3");
    PUSH(compiler, pythons, "python");
    return pythons;
}

/* Returns what the probe printed, or NULL if there is no Python. */
static char *run_probe(Compiler *compiler, const Observations *facts) {
    Text capabilities = {.compiler = compiler};
    append(&capabilities, " ");
    for (int i = 0; i < facts->gpus.count; i++)
        append_format(&capabilities, "%d ", facts->gpus.items[i].sm);
    Lines pythons = list_pythons(compiler);
    for (int i = 0; i < pythons.count; i++) {
        const char *words[] = {pythons.items[i], "-c", doctor_probe, capabilities.bytes, NULL};
        ProgramRun run;
        if (run_program(words, ERRORS_DROPPED, &run))
            continue;
        char *output = format(compiler, "%s", run.output ? run.output : "");
        free(run.output);
        return output;
    }
    return NULL;
}

/* An import's error is read like a pasted one, but is its own evidence. */
static void read_error(Compiler *compiler, const char *error, Observations *facts) {
    read_error_message(compiler, error, facts);
    OBSERVE(compiler, facts, "%s", error);
}

static void read_answer(Compiler *compiler, const char *key, const char *value, Observations *facts) {
    const struct {
        const char *key;
        Version *version;
    } versions[] = {{"torch", &facts->torch},
                    {"torch-cuda", &facts->torch_cuda},
                    {"triton", &facts->triton},
                    {"ptxas", &facts->ptxas}};
    static const struct {
        const char *key;
        Symptom symptom;
    } faults[] = {{"no-binary", SAW_NO_BINARY},   {"no-compiler", SAW_NO_COMPILER},
                  {"no-headers", SAW_NO_HEADERS}, {"no-libcuda", SAW_NO_LIBCUDA},
                  {"bad-cache", SAW_BAD_CACHE},   {"noexec-cache", SAW_UNMAPPED_LAUNCHER}};
    for (int i = 0; i < COUNT_OF(versions); i++)
        if (!strcmp(key, versions[i].key))
            *versions[i].version = parse_version(compiler, value);
    for (int i = 0; i < COUNT_OF(faults); i++)
        if (!strcmp(key, faults[i].key))
            facts->symptoms[faults[i].symptom] = value;
    if (!strcmp(key, "torch-fits"))
        facts->torch_fits_gpus = true;
    else if (!strcmp(key, "noexec-cache"))
        facts->has_noexec_mount = true;
    else if (!strcmp(key, "note"))
        OBSERVE(compiler, facts, "%s", value);
    else if (!strcmp(key, "error"))
        read_error(compiler, value, facts);
}

void read_python_facts(Compiler *compiler, Observations *facts) {
    char *output = run_probe(compiler, facts);
    char *rest = NULL;
    if (!output) {
        OBSERVE(compiler, facts, "no Python was found, so torch and Triton were not checked");
        return;
    }
    const char *step = "starting";
    for (char *key = strtok_r(output, "\n", &rest); key; key = strtok_r(NULL, "\n", &rest)) {
        char *tab = strchr(key, '\t');
        if (!tab)
            continue;
        *tab = '\0';
        step = strcmp(key, "step") ? step : tab + 1;
        read_answer(compiler, key, tab + 1, facts);
    }
    if (strcmp(step, "done") != 0)
        read_error(compiler, format(compiler, "Python crashed or hung while %s", step), facts);
}
