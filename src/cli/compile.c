/* `eft compile`: one kernel of a Python file to PTX or tile IR. The file is read, never run. */
#include "base/bits.h"
#include "cli/cli.h"
#include "cli/files.h"
#include "gpu/gpu.h"
#include "ir/text.h"
#include "opt/opt.h"
#include "runtime/signature.h"
#include "safety/guards.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_WARPS = 32, MAX_STAGES = 16 };

typedef struct {
    Source file;
    const char *kernel, *signature, *output_path;
    bool emits_ir;
    GpuOptions gpu;
} Job;

/* Reads a number of up to three digits and moves past it; -1 if there is none. */
static int take_number(const char **text) {
    int number = 0, digits = 0;
    for (; digits < 3 && isdigit((unsigned char)**text); digits++)
        number = 10 * number + *(*text)++ - '0';
    return digits ? number : -1;
}

static int parse_count(const char *text) {
    int number = take_number(&text);
    return *text ? -1 : number;
}

/* 86 for sm_86. A suffix, as in sm_90a, adds nothing: the back end writes one where it needs it. */
static int parse_capability(const char *text) {
    if (strncmp(text, "sm_", 3) != 0)
        return -1;
    text += 3;
    int capability = take_number(&text);
    return !*text || !strcmp(text, "a") || !strcmp(text, "f") ? capability : -1;
}

/* 12040 for 12.4. */
static int parse_cuda_version(const char *text) {
    int major = take_number(&text), minor = *text == '.' ? parse_count(text + 1) : -1;
    return major > 0 && major < 100 && minor >= 0 && minor < 100 ? 1000 * major + 10 * minor : -1;
}

static int parse_target(const char *name, const char *driver, Target *target) {
    int capability = parse_capability(name), version = driver ? parse_cuda_version(driver) : 0;
    if (capability < 0)
        return report_misuse("--target is a compute capability such as sm_80, not '%s'", name);
    if (version < 0)
        return report_misuse("--driver is the CUDA version that nvidia-smi shows, such as 12.4, not '%s'",
                             driver);
    const char *refusal = choose_target(capability, version, target);
    return refusal ? report_misuse("%s", refusal) : EXIT_SUCCESS;
}

static int parse_job(int count, char **words, Job *job) {
    const char *target = NULL, *driver = NULL, *warps = "4", *stages = "3", *emit = "ptx";
    const Option options[] = {
        {"FILE.py", &job->file.path, true},
        {"KERNEL", &job->kernel, true},
        {"--signature", &job->signature, true},
        {"--target", &target},
        {"--driver", &driver},
        {"--num-warps", &warps},
        {"--num-stages", &stages},
        {"--emit", &emit},
        {"-o", &job->output_path},
        {NULL},
    };
    if (parse_options(count, words, options) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    job->emits_ir = !strcmp(emit, "ir");
    job->gpu = (GpuOptions){.num_warps = parse_count(warps), .num_stages = parse_count(stages)};
    if (!job->emits_ir && strcmp(emit, "ptx") != 0)
        return report_misuse("--emit is ir or ptx, not '%s'", emit);
    if (job->gpu.num_warps < 1 || job->gpu.num_warps > MAX_WARPS || !is_power_of_two(job->gpu.num_warps))
        return report_misuse("--num-warps is a power of two up to %d, not '%s'", MAX_WARPS, warps);
    if (job->gpu.num_stages < 0 || job->gpu.num_stages > MAX_STAGES)
        return report_misuse("--num-stages is a number up to %d, not '%s'", MAX_STAGES, stages);
    if (!target)
        return job->emits_ir ? EXIT_SUCCESS : report_misuse("--target is missing");
    return parse_target(target, driver, &job->gpu.target);
}

static const char *read_text(Compiler *compiler, const char *path) {
    Text text = read_text_file(compiler, path);
    if (strlen(text.bytes) != text.length)
        fail_at(compiler, (Span){0},
                (Diagnostic){.message = format(compiler, "cannot read %s: it is not a text file", path)});
    return text.bytes;
}

static const Source *read_import(Compiler *compiler, const char *path) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode))
        return NULL;
    Source *source = NEW(compiler, Source);
    *source = (Source){path, read_text(compiler, path), 1};
    return source;
}

/* Standard output may be carrying the PTX. */
static void print_to_stderr(Host *host, const char *line) {
    (void)host;
    fprintf(stderr, "%s\n", line);
}

static Function *lower(Compiler *compiler, Job *job) {
    job->file.text = read_text(compiler, job->file.path);
    Host *host = open_file_host(compiler, &job->file, read_import);
    host->print = print_to_stderr;
    Datum kernel = find_file_function(host, job->kernel);
    Datum signature = parse_signature(compiler, job->signature, host, kernel);
    return lower_kernel(compiler, &(FrontRequest){host, kernel, signature.items, signature.count,
                                                  getenv("TRITON_F32_DEFAULT"), job->gpu.target.sm});
}

static const char *translate(Compiler *compiler, Job *job) {
    Function *function = lower(compiler, job);
    trap_on_assertions(function);
    remove_reports(function);
    optimize(function);
    if (job->emits_ir)
        return print_function(function);
    GpuProgram program = compile_for_gpu(function, &job->gpu);
    return format(compiler, "// eft %s: entry=%s threads=%d dynamic_shared_bytes=%d\n%s", EFT_PROGRAM_VERSION,
                  program.entry, program.threads, program.shared_bytes, program.ptx);
}

static void compile(Compiler *compiler, void *context) {
    Job *job = context;
    write_text_file(compiler, job->output_path, translate(compiler, job));
}

int run_compile(int count, char **words) {
    Job job = {.file.first_line = 1, .output_path = "-"};
    if (parse_job(count, words, &job) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    return run_reporting(compile, &job);
}
