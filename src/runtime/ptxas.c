/* The program that EFT_PTXAS names. It may be a script that takes only `-arch A -o OUT IN`. */
#include "runtime/assembler.h"

#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef char Path[PATH_MAX + sizeof "/kernel.cubin"];

/* The files of one run, in a folder of their own. */
typedef struct {
    char folder[PATH_MAX];
    Path input, output, log;
} Scratch;

/* What a run left. The caller frees both; either may be NULL. */
typedef struct {
    char *cubin, *log;
    size_t cubin_size;
} Outcome;

static eft_status open_scratch(Scratch *scratch) {
    const char *home = environment("TMPDIR");
    if (snprintf(scratch->folder, PATH_MAX, "%s/eft-XXXXXX", home ? home : "/tmp") >= PATH_MAX ||
        !mkdtemp(scratch->folder))
        return FAIL(EFT_ERROR_DEVICE, "cannot make %s\nhint: set TMPDIR to a folder that can be written",
                    scratch->folder);
    snprintf(scratch->input, sizeof(Path), "%s/kernel.ptx", scratch->folder);
    snprintf(scratch->output, sizeof(Path), "%s/kernel.cubin", scratch->folder);
    snprintf(scratch->log, sizeof(Path), "%s/kernel.log", scratch->folder);
    return EFT_OK;
}

static void close_scratch(const Scratch *scratch) {
    unlink(scratch->input);
    unlink(scratch->output);
    unlink(scratch->log);
    rmdir(scratch->folder);
}

/* Returns an errno. The program gets no input, since the user's is not for it to take. */
static int spawn(const char *const *words, const char *log, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!error)
        error = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static eft_status run_program(const char *const *words, const Scratch *scratch, Outcome *outcome) {
    pid_t child = 0;
    int error = spawn(words, scratch->log, &child);
    if (error)
        return FAIL(EFT_ERROR_DEVICE, "cannot run %s, which EFT_PTXAS names: %s", words[0], strerror(error));
    int wait_status = 0;
    while (waitpid(child, &wait_status, 0) < 0 && errno == EINTR)
        continue;
    size_t log_size;
    outcome->log = read_file(scratch->log, &log_size);
    if (wait_status == 0)
        outcome->cubin = read_file(scratch->output, &outcome->cubin_size);
    return EFT_OK;
}

/* PTX that the program refuses is no failure, but leaves no cubin. */
static eft_status assemble(const char *ptxas, const Device *gpu, const char *ptx, Outcome *outcome) {
    *outcome = (Outcome){0};
    Scratch scratch;
    TRY(open_scratch(&scratch));
    Architecture architecture = architecture_for(gpu, ptx);
    const char *const words[] = {ptxas,         "-arch", architecture.name, "-o", scratch.output,
                                 scratch.input, NULL};
    eft_status status = replace_file(scratch.input, &(Piece){ptx, strlen(ptx)}, 1)
                            ? run_program(words, &scratch, outcome)
                            : FAIL(EFT_ERROR_DEVICE,
                                   "cannot write %s\nhint: set TMPDIR to a folder with room", scratch.input);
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
    TRY(assemble(ptxas, gpu, program->ptx, &outcome));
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
    Scratch scratch;
    TRY(open_scratch(&scratch));
    Outcome outcome = {0};
    eft_status status = run_program((const char *[]){ptxas, "--version", NULL}, &scratch, &outcome);
    close_scratch(&scratch);
    assembler->release = outcome.log ? parse_release(outcome.log) : UNKNOWN_RELEASE;
    if (assembler->release != UNKNOWN_RELEASE)
        add_to_digest(identity, outcome.log, strlen(outcome.log));
    free_outcome(&outcome);
    return status;
}

/* A cubin names the assembler that made it, which tells apart those that one script stands for. */
static eft_status try_ptx_version(const char *ptxas, const Device *gpu, int version, Hasher *identity,
                                  bool *is_taken) {
    char ptx[128];
    snprintf(ptx, sizeof ptx,
             ".version %d.%d\n.target sm_50\n.address_size 64\n.visible .entry probe()\n{\n\tret;\n}\n",
             version / 10, version % 10);
    Outcome outcome;
    TRY(assemble(ptxas, gpu, ptx, &outcome));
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
    struct stat file;
    if (strchr(path, '/') && !stat(path, &file)) {
        const int64_t marks[] = {(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec,
                                 file.st_ctim.tv_nsec};
        add_to_digest(&hasher, marks, sizeof marks);
    }
    return finish_digest(&hasher);
}

/* The answer lasts for the process and no longer: what a script runs may depend on its environment. */
eft_status identify_ptxas(const char *ptxas, const Device *gpu, Assembler *assembler) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Digest known_file;
    static Assembler known;
    TRY(check_not_forked());
    Digest file = describe_file(ptxas);
    eft_status status = EFT_OK;
    pthread_mutex_lock(&lock);
    if (strcmp(file.text, known_file.text) != 0) {
        status = examine(ptxas, gpu, &file, &known);
        known_file = status == EFT_OK ? file : (Digest){{0}};
    }
    *assembler = known;
    pthread_mutex_unlock(&lock);
    return status;
}
