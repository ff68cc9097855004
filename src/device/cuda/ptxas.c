/* The program that EFT_PTXAS names. It may be a script that takes only `-arch A -o OUT IN`. */
#include "device/cuda/assembler.h"

#include "base/files.h"
#include "base/process.h"
#include "base/sync.h"

#include <stdlib.h>
#include <string.h>

typedef char Path[PATH_MAX + sizeof "/kernel.cubin"];

/* The files of one run, in a folder of their own. */
typedef struct {
    char folder[PATH_MAX];
    Path input, output;
} Scratch;

/* What a run left. The caller frees both; either may be NULL. */
typedef struct {
    char *cubin, *log;
    size_t cubin_size;
} Outcome;

static eft_status open_scratch(Scratch *scratch) {
    if (!make_temporary_folder(scratch->folder))
        return FAIL(EFT_ERROR_DEVICE, "cannot make %s\nhint: set TMPDIR to a folder that can be written",
                    scratch->folder);
    snprintf(scratch->input, sizeof(Path), "%s/kernel.ptx", scratch->folder);
    snprintf(scratch->output, sizeof(Path), "%s/kernel.cubin", scratch->folder);
    return EFT_OK;
}

static void close_scratch(const Scratch *scratch) {
    remove_file(scratch->input);
    remove_file(scratch->output);
    remove_folder(scratch->folder);
}

static eft_status run_ptxas(const char *const *words, ProgramRun *run) {
    int error = run_program(words, ERRORS_IN_OUTPUT, run);
    if (error)
        return FAIL(EFT_ERROR_DEVICE, "cannot run %s, which EFT_PTXAS names: %s", words[0], strerror(error));
    return EFT_OK;
}

static eft_status assemble_in(const Scratch *scratch, const char *ptxas, const Device *gpu, const Ptx *ptx,
                              Outcome *outcome) {
    if (!replace_file(scratch->input, &(Piece){ptx->text, strlen(ptx->text)}, 1))
        return FAIL(EFT_ERROR_DEVICE, "cannot write %s\nhint: set TMPDIR to a folder with room",
                    scratch->input);
    Architecture architecture = architecture_for(gpu, ptx);
    const char *const words[] = {ptxas,          "-arch", architecture.name, "-o", scratch->output,
                                 scratch->input, NULL};
    ProgramRun run;
    TRY(run_ptxas(words, &run));
    outcome->log = run.output;
    if (run.has_succeeded)
        outcome->cubin = read_file(scratch->output, &outcome->cubin_size);
    return EFT_OK;
}

/* PTX that the program refuses is no failure, but leaves no cubin. */
static eft_status assemble(const char *ptxas, const Device *gpu, const Ptx *ptx, Outcome *outcome) {
    *outcome = (Outcome){0};
    Scratch scratch;
    TRY(open_scratch(&scratch));
    eft_status status = assemble_in(&scratch, ptxas, gpu, ptx, outcome);
    close_scratch(&scratch);
    return status;
}

static void free_outcome(Outcome *outcome) {
    free(outcome->cubin);
    free(outcome->log);
}

eft_status assemble_with_ptxas(const char *ptxas, const Device *gpu, const GpuProgram *program,
                               Binary *binary) {
    Outcome outcome;
    TRY(assemble(ptxas, gpu, &program->ptx, &outcome));
    eft_status status = EFT_OK;
    if (!outcome.cubin)
        status = FAIL(EFT_ERROR_ASSEMBLER, "%s, which EFT_PTXAS names, cannot assemble %s:\n%s", ptxas,
                      program->entry, outcome.log ? outcome.log : "");
    else if (!pack_binary(program, outcome.cubin, outcome.cubin_size, binary))
        status = FAIL_FOR_MEMORY();
    free_outcome(&outcome);
    return status;
}

/* From "Cuda compilation tools, release 12.9, V12.9.86". */
static int parse_release(const char *banner) {
    static const char label[] = "Cuda compilation tools, release ";
    const char *place = strstr(banner, label);
    if (!place)
        return UNKNOWN_RELEASE;
    char *end;
    long major = strtol(place + strlen(label), &end, 10);
    long minor = *end == '.' ? strtol(end + 1, NULL, 10) : -1;
    if (major < 1 || major > 99 || minor < 0 || minor > 99)
        return UNKNOWN_RELEASE;
    return (int)(1000 * major + 10 * minor);
}

static eft_status ask_release(const char *ptxas, Assembler *assembler, Hasher *identity) {
    ProgramRun run;
    TRY(run_ptxas((const char *[]){ptxas, "--version", NULL}, &run));
    assembler->release = run.output ? parse_release(run.output) : UNKNOWN_RELEASE;
    if (assembler->release != UNKNOWN_RELEASE)
        add_to_digest(identity, run.output, strlen(run.output));
    free(run.output);
    return EFT_OK;
}

/* A cubin names the assembler that made it, which tells apart those that one script stands for. */
static eft_status try_ptx_version(const char *ptxas, const Device *gpu, int version, Hasher *identity,
                                  bool *is_taken) {
    char ptx[128];
    snprintf(ptx, sizeof ptx,
             ".version %d.%d\n.target sm_50\n.address_size 64\n.visible .entry probe()\n{\n\tret;\n}\n",
             version / 10, version % 10);
    Outcome outcome;
    TRY(assemble(ptxas, gpu, &(Ptx){.text = ptx}, &outcome));
    *is_taken = outcome.cubin != NULL;
    if (outcome.cubin)
        add_to_digest(identity, outcome.cubin, outcome.cubin_size);
    free_outcome(&outcome);
    return EFT_OK;
}

/* Goes back from the driver's own ISA. A program that takes none is left to explain itself on a kernel. */
static eft_status probe_isa(const char *ptxas, const Device *gpu, Assembler *assembler, Hasher *identity) {
    assembler->cuda_version = driver.version;
    for (int i = isa_count - 1; i >= 0; i--) {
        bool is_taken = false;
        if (isas[i].cuda_version <= driver.version)
            TRY(try_ptx_version(ptxas, gpu, isas[i].ptx_version, identity, &is_taken));
        if (is_taken) {
            assembler->cuda_version = isas[i].cuda_version;
            break;
        }
    }
    return EFT_OK;
}

static eft_status examine(const char *ptxas, const Device *gpu, const Digest *file, Assembler *assembler) {
    Hasher identity = start_digest();
    add_to_digest(&identity, file->text, DIGEST_LENGTH);
    TRY(ask_release(ptxas, assembler, &identity));
    assembler->cuda_version = assembler->release;
    if (assembler->release == UNKNOWN_RELEASE)
        TRY(probe_isa(ptxas, gpu, assembler, &identity));
    assembler->identity = finish_digest(&identity);
    return EFT_OK;
}

/* Changes when the file is replaced. A name that is left for PATH to find has only its banner to go by. */
static Digest describe_file(const char *path) {
    Hasher hasher = start_digest();
    add_to_digest(&hasher, path, strlen(path) + 1);
    FileStatus file;
    if (strchr(path, '/') && stat_file(path, &file)) {
        const int64_t marks[] = {(int64_t)file.inode, file.bytes, file.changed_nanoseconds};
        add_to_digest(&hasher, marks, sizeof marks);
    }
    return finish_digest(&hasher);
}

/* The answer lasts for the process and no longer: what a script runs may depend on its environment. */
eft_status identify_ptxas(const char *ptxas, const Device *gpu, Assembler *assembler) {
    static Mutex lock = UNLOCKED;
    static Digest known_file;
    static Assembler known;
    TRY(check_not_forked());
    Digest file = describe_file(ptxas);
    eft_status status = EFT_OK;
    lock_mutex(&lock);
    if (strcmp(file.text, known_file.text) != 0) {
        status = examine(ptxas, gpu, &file, &known);
        known_file = status == EFT_OK ? file : (Digest){0};
    }
    *assembler = known;
    unlock_mutex(&lock);
    return status;
}
