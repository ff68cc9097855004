/* Assembles with the program that EFT_PTXAS names, for machines whose driver has no JIT. */
#include "runtime/kernel.h"

#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUT, OUTPUT, LOG, FILE_COUNT };
typedef char Path[PATH_MAX + sizeof "/kernel.cubin"];

static eft_status run_program(char *const *words, const char *log, bool *has_succeeded) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions))
        return FAIL_FOR_MEMORY();
    pid_t child = 0;
    int error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600),
        outcome = 0;
    error = error ? error : posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    error = error ? error : posix_spawnp(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return FAIL(EFT_ERROR_DEVICE, "cannot run %s, which EFT_PTXAS names: %s", words[0], strerror(error));
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;
    *has_succeeded = outcome == 0;
    return EFT_OK;
}

static eft_status assemble_files(const Kernel *kernel, const GpuProgram *program, Path *files,
                                 Binary *binary) {
    if (!replace_file(files[INPUT], &(Piece){program->ptx, strlen(program->ptx)}, 1))
        return FAIL(EFT_ERROR_DEVICE, "cannot write %s\nhint: set TMPDIR to a folder with room",
                    files[INPUT]);
    Architecture architecture = architecture_for(kernel->device, program);
    char *const words[] = {kernel->ptxas, "-arch", architecture.name, "-o", files[OUTPUT],
                           files[INPUT],  NULL};
    bool has_succeeded;
    TRY(run_program(words, files[LOG], &has_succeeded));
    size_t size;
    char *cubin = has_succeeded ? read_file(files[OUTPUT], &size) : NULL,
         *log = cubin ? NULL : read_file(files[LOG], &size);
    eft_status status = EFT_OK;
    if (!cubin)
        status = FAIL(EFT_ERROR_ASSEMBLER, "%s, which EFT_PTXAS names, cannot assemble %s:\n%s",
                      kernel->ptxas, kernel->name, log ? log : "");
    else if (!pack_binary(program, cubin, size, binary))
        status = FAIL_FOR_MEMORY();
    free(cubin);
    free(log);
    return status;
}

eft_status assemble_with_ptxas(const Kernel *kernel, const GpuProgram *program, Binary *binary) {
    static const char *const suffixes[FILE_COUNT] = {"ptx", "cubin", "log"};
    const char *scratch = environment("TMPDIR");
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/eft-XXXXXX", scratch ? scratch : "/tmp") >= PATH_MAX ||
        !mkdtemp(folder))
        return FAIL(EFT_ERROR_DEVICE, "cannot make %s\nhint: set TMPDIR to a folder that can be written",
                    folder);
    Path files[FILE_COUNT];
    for (int i = 0; i < FILE_COUNT; i++)
        snprintf(files[i], sizeof files[i], "%s/kernel.%.5s", folder, suffixes[i]);
    eft_status status = assemble_files(kernel, program, files, binary);
    for (int i = 0; i < FILE_COUNT; i++)
        unlink(files[i]);
    rmdir(folder);
    return status;
}
