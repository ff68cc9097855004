#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int redirect(posix_spawn_file_actions_t *actions, int output, ErrorStream errors) {
    int error = posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (error)
        return error;
    if (errors == ERRORS_IN_OUTPUT)
        return posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
    return posix_spawn_file_actions_addopen(actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
}

static int spawn(const char *const *words, int output, ErrorStream errors, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = redirect(&actions, output, errors);
    if (!error)
        error = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* It reads to the end even with no memory, so that the writer is never left blocked. */
static char *drain(int pipe_end) {
    char *text = NULL;
    size_t length;
    FILE *collector = open_memstream(&text, &length);
    for (;;) {
        char block[BUFSIZ];
        ssize_t size = read(pipe_end, block, sizeof block);
        if (size < 0 && errno == EINTR)
            continue;
        if (size <= 0)
            break;
        if (collector)
            fwrite(block, 1, (size_t)size, collector);
    }
    if (collector)
        fclose(collector);
    return text;
}

static bool await_success(pid_t child) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

int run_program(const char *const *words, ErrorStream errors, ProgramRun *run) {
    enum { READING, WRITING };
    *run = (ProgramRun){0};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return errno;
    pid_t child = 0;
    int error = spawn(words, ends[WRITING], errors, &child);
    close(ends[WRITING]);
    if (!error) {
        run->output = drain(ends[READING]);
        run->has_succeeded = await_success(child);
    }
    close(ends[READING]);
    return error;
}

void become_program(const char *const *words) {
    execvp(words[0], (char *const *)words);
}

bool find_own_folder(char folder[PATH_MAX]) {
    ssize_t length = readlink("/proc/self/exe", folder, PATH_MAX - 1);
    char *slash = length > 0 ? memrchr(folder, '/', (size_t)length) : NULL;
    if (slash)
        *slash = '\0';
    return slash;
}
