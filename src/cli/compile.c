/* `eft compile`: one kernel of a Python file to PTX or tile IR. The file is read, never run. */
#include "base/files.h"
#include "cli/cli.h"
#include "cli/files.h"
#include "compile/source_text.h"
#include "ir/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WARPS = 32, MAX_STAGES = 16 };

typedef struct {
    SourceText text;
    CompileRequest request;
    const char *output_path;
    bool emits_ir;
    Lowered lowered;
    Program program;
    int status; /* To exit with. */
} Job;

/* Reads a number of up to three digits and moves past it; -1 if there is none. */
static int take_number(const char **text) {
    int number = 0;
    int digits = 0;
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
    int major = take_number(&text);
    int minor = *text == '.' ? parse_count(text + 1) : -1;
    return major > 0 && major < 100 && minor >= 0 && minor < 100 ? 1000 * major + 10 * minor : -1;
}

/* Self-contained PTX may meet any later assembler, and so keeps every workaround. */
static int parse_target(const char *name, const char *driver, CompileRequest *request) {
    int capability = parse_capability(name);
    int version = driver ? parse_cuda_version(driver) : 0;
    if (capability < 0)
        return report_misuse("--target is a compute capability such as sm_80, not '%s'", name);
    if (version < 0)
        return report_misuse("--driver is the CUDA version that nvidia-smi shows, such as 12.4, not '%s'",
                             driver);
    const char *refusal = choose_target(capability, version, &request->target);
    if (refusal)
        return report_misuse("%s", refusal);
    if (!request->options.is_self_contained)
        request->target.workarounds =
            choose_workarounds(version ? version : isas[isa_count - 1].cuda_version, capability);
    return EXIT_SUCCESS;
}

static int parse_counts(const char *warps, const char *stages, Options *options) {
    options->num_warps = parse_count(warps);
    options->num_stages = parse_count(stages);
    if (options->num_warps < 1 || options->num_warps > MAX_WARPS || !is_power_of_two(options->num_warps))
        return report_misuse("--num-warps is a power of two up to %d, not '%s'", MAX_WARPS, warps);
    if (options->num_stages < 0 || options->num_stages > MAX_STAGES)
        return report_misuse("--num-stages is a number up to %d, not '%s'", MAX_STAGES, stages);
    return EXIT_SUCCESS;
}

static int parse_job(int count, char **words, Job *job) {
    const char *target = NULL;
    const char *driver = NULL;
    const char *as_launched = NULL;
    const char *warps = "4";
    const char *stages = "3";
    const char *emit = "ptx";
    const Option options[] = {
        {.name = "FILE.py", .value = &job->text.file.path, .is_required = true},
        {.name = "KERNEL", .value = &job->text.kernel, .is_required = true},
        {.name = "--signature", .value = &job->text.signature, .is_required = true},
        {.name = "--target", .value = &target},
        {.name = "--driver", .value = &driver},
        {.name = "--num-warps", .value = &warps},
        {.name = "--num-stages", .value = &stages},
        {.name = "--emit", .value = &emit},
        {.name = "--as-launched", .value = &as_launched, .is_switch = true},
        {.name = "-o", .value = &job->output_path},
        {0},
    };
    if (parse_options(count, words, options) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    job->emits_ir = !strcmp(emit, "ir");
    if (!job->emits_ir && strcmp(emit, "ptx") != 0)
        return report_misuse("--emit is ir or ptx, not '%s'", emit);
    job->request.options.is_self_contained = !as_launched;
    job->text.has_natural_integers = as_launched;
    if (parse_counts(warps, stages, &job->request.options) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    if (!target)
        return job->emits_ir ? EXIT_SUCCESS : report_misuse("--target is missing");
    return parse_target(target, driver, &job->request);
}

static const char *read_text(Compiler *compiler, const char *path) {
    Text text = read_text_file(compiler, path);
    if (strlen(text.bytes) != text.length)
        fail_at(compiler, (Span){0},
                (Diagnostic){.message = format(compiler, "cannot read %s: it is not a text file", path)});
    return text.bytes;
}

static const Source *read_import(Compiler *compiler, const char *path) {
    FileStatus status;
    if (!stat_file(path, &status) || !status.is_regular)
        return NULL;
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = path, .text = read_text(compiler, path), .first_line = 1};
    return source;
}

/* Standard output may be carrying the PTX. */
static void print_to_stderr(Host *host, const char *line) {
    (void)host;
    fprintf(stderr, "%s\n", line);
}

static eft_status translate(Job *job) {
    TRY(lower_request(&job->request, &job->lowered));
    TRY(open_program(&job->lowered, &(Variation){0}, &job->program));
    if (job->emits_ir)
        return optimize_program(&job->program);
    TRY(generate_program(&job->program));
    /* Others assemble it, with a release that is not known here, so a guess must stand for the spills. */
    bool expects_spills = job->request.options.is_self_contained && job->program.gpu.ptx.may_spill;
    bool is_changed;
    return expects_spills ? generate_for_spills(&job->program, &is_changed) : EFT_OK;
}

static const char *describe_ptx(Compiler *compiler, const Job *job) {
    const GpuProgram *program = &job->program.gpu;
    Text text = {.compiler = compiler};
    append_format(&text, "// eft %s: entry=%s threads=%d dynamic_shared_bytes=%d", eft_version(),
                  program->entry, program->threads, program->shared_bytes);
    if (!job->request.options.is_self_contained)
        append_format(&text, " tensor_maps=%d", program->tensor_maps.count);
    append(&text, "\n");
    append(&text, program->ptx.text);
    return text.bytes;
}

static void compile(Compiler *compiler, void *context) {
    Job *job = context;
    job->text.file.text = read_text(compiler, job->text.file.path);
    if (translate(job) != EFT_OK) {
        const char *message = eft_last_error();
        fprintf(stderr, "%s%s\n", strstr(message, ": error: ") ? "" : "eft: ", message);
        job->status = EXIT_FAILURE;
        return;
    }
    if (!job->emits_ir) {
        write_text_file(compiler, job->output_path, describe_ptx(compiler, job));
        return;
    }
    Function *function = job->program.function;
    function->compiler = compiler;
    write_text_file(compiler, job->output_path, print_function(function));
}

int run_compile(int count, char **words) {
    Job job = {
        .text = {.file.first_line = 1, .read_import = read_import, .print = print_to_stderr},
        .request = {.read_source = read_source_text, .context = &job.text, .environment = read_environment()},
        .output_path = "-",
    };
    if (parse_job(count, words, &job) != EXIT_SUCCESS)
        return EXIT_MISUSE;
    int status = run_reporting(compile, &job);
    compiler_free(&job.program.arena);
    compiler_free(&job.lowered.arena);
    return status == EXIT_SUCCESS ? job.status : status;
}
