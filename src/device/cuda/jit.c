/* The library behind the driver's JIT also exports the PTX Compiler API. That runs on many threads at once,
 * as the driver's linker does, but takes its input for a whole program rather than relocatable code. It then
 * makes just what ptxas would, with up to a third fewer registers.
 *
 * The library keeps a record for each thread that calls it. Older ones free that twice if the thread ends
 * while the process does, as torch's threads for backward passes do. So they see only threads of their own.
 */
#include "device/cuda/assembler.h"

#include "base/files.h"
#include "base/library.h"
#include "base/os.h"
#include "base/sync.h"
#include "base/threads.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_RELEASE_SAFE_AT_EXIT = 12090 }; /* That of R550, which is 12.4, is not. */

typedef struct {
    int (*measure)(void *compiler, size_t *size);
    int (*copy)(void *compiler, void *bytes);
} Output;

/* Written once. Each call gives 0 for success. */
static struct {
    int (*create)(void **compiler, size_t length, const char *ptx);
    int (*compile)(void *compiler, int count, const char *const *options);
    int (*destroy)(void **compiler);
    Output cubin, info_log, error_log;
    char path[PATH_MAX];
    char obstacle[256]; /* Why it is not open. */
    bool is_open, is_chosen;
    Assembler assembler;
} jit;

/* Only the library beside the driver is sure to make code that this driver loads. */
static void find_path(void) {
    const char *chosen = environment("EFT_LIBJIT");
    if (chosen) {
        jit.is_chosen = true;
        snprintf(jit.path, sizeof jit.path, "%s", chosen);
        return;
    }
    const char *driver_path = library_of(&driver.cuInit);
    const char *slash = driver_path ? strrchr(driver_path, '/') : NULL;
    if (slash)
        snprintf(jit.path, sizeof jit.path, "%.*s/libnvidia-ptxjitcompiler.so.1", (int)(slash - driver_path),
                 driver_path);
}

static bool find_calls(void *library) {
    /* A fault is explained as well as can be without these two. */
    find_symbol(library, "nvPTXCompilerGetErrorLogSize", &jit.error_log.measure);
    find_symbol(library, "nvPTXCompilerGetErrorLog", &jit.error_log.copy);
    return find_symbol(library, "nvPTXCompilerCreate", &jit.create) &&
           find_symbol(library, "nvPTXCompilerCompile", &jit.compile) &&
           find_symbol(library, "nvPTXCompilerGetCompiledProgramSize", &jit.cubin.measure) &&
           find_symbol(library, "nvPTXCompilerGetCompiledProgram", &jit.cubin.copy) &&
           find_symbol(library, "nvPTXCompilerGetInfoLogSize", &jit.info_log.measure) &&
           find_symbol(library, "nvPTXCompilerGetInfoLog", &jit.info_log.copy) &&
           find_symbol(library, "nvPTXCompilerDestroy", &jit.destroy);
}

/* The libraries of CUDA 11.0 and earlier give the version of their interface, which is 1.0. */
static int ask_release(void *library) {
    int (*get_version)(unsigned *major, unsigned *minor);
    unsigned major = 0;
    unsigned minor = 0;
    if (!find_symbol(library, "nvPTXCompilerGetVersion", &get_version) || get_version(&major, &minor))
        return UNKNOWN_RELEASE;
    return major > 1 ? (int)(1000 * major + 10 * minor) : UNKNOWN_RELEASE;
}

/* Machines with the same driver may share a cache, so the file's path and age do not count. */
static Assembler describe(int release) {
    FileStatus file;
    bool has_file = jit.is_open && stat_file(jit.path, &file);
    const int64_t marks[] = {release, has_file ? file.bytes : 0};
    Hasher hasher = start_digest();
    add_to_digest(&hasher, marks, sizeof marks);
    Assembler assembler = {.release = release, .cuda_version = release, .identity = finish_digest(&hasher)};
    if (release != UNKNOWN_RELEASE)
        return assembler;
    if (jit.is_chosen) {
        assembler.cuda_version = isas[0].cuda_version;
    } else {
        assembler.cuda_version = driver.version;
        assembler.release = driver.version;
    }
    return assembler;
}

static void *load(void *unused) {
    (void)unused;
    find_path();
    const char *obstacle = "it was not found";
    void *library = *jit.path ? open_library(jit.path, &obstacle) : NULL;
    snprintf(jit.obstacle, sizeof jit.obstacle, "%s", library ? "it lacks the PTX Compiler API" : obstacle);
    jit.is_open = library && find_calls(library);
    jit.assembler = describe(jit.is_open ? ask_release(library) : UNKNOWN_RELEASE);
    if (!jit.is_chosen && environment_flag("CUDA_DISABLE_PTX_JIT"))
        jit.is_open = false;
    return NULL;
}

static void open_once(void) {
    run_on_own_thread(load, NULL);
}

static void open_jit(void) {
    static Once opening = NOT_YET;
    run_once(&opening, open_once);
}

eft_status identify_jit(Assembler *assembler) {
    open_jit();
    if (jit.is_chosen && !jit.is_open)
        return FAIL(EFT_ERROR_DEVICE, "cannot open the JIT library that EFT_LIBJIT names: %s", jit.obstacle);
    *assembler = jit.assembler;
    return EFT_OK;
}

bool has_jit(void) {
    open_jit();
    return jit.is_open;
}

bool is_jit_chosen(void) {
    open_jit();
    return jit.is_chosen;
}

/* With a NUL after it, for the caller to free. NULL on any failure. */
static char *read_output(void *compiler, Output output, size_t *size) {
    if (!output.measure || !output.copy || output.measure(compiler, size))
        return NULL;
    char *bytes = calloc(*size + 1, 1);
    if (bytes && output.copy(compiler, bytes)) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

static int number_in(const char *log, const char *before) {
    const char *place = log ? strstr(log, before) : NULL;
    return place ? (int)strtol(place + strlen(before), NULL, 10) : 0;
}

/* The caller frees `cubin`. */
typedef struct {
    char *cubin;
    size_t size;
    int registers, spilled_bytes;
} Assembly;

typedef struct {
    const char *ptx;
    char architecture[64];
    Assembly assembly;
    char *log; /* For the caller to free. */
} Order;

static void *fill_order(void *context) {
    Order *order = context;
    Assembly *assembly = &order->assembly;
    const char *const options[] = {order->architecture, "--verbose"};
    void *compiler;
    if (jit.create(&compiler, strlen(order->ptx), order->ptx))
        return NULL;
    size_t log_size;
    if (!jit.compile(compiler, COUNT_OF(options), options))
        assembly->cubin = read_output(compiler, jit.cubin, &assembly->size);
    order->log = read_output(compiler, assembly->cubin ? jit.info_log : jit.error_log, &log_size);
    jit.destroy(&compiler);
    return NULL;
}

/* Where it leaves no cubin, the thread's last error says why. */
static Assembly assemble(const Device *gpu, const GpuProgram *program, const char *ptx) {
    Order order = {.ptx = ptx};
    snprintf(order.architecture, sizeof order.architecture, "--gpu-name=%s",
             architecture_for(gpu, &program->ptx).name);
    if (jit.assembler.release < FIRST_RELEASE_SAFE_AT_EXIT) /* So is an unknown one. */
        run_on_own_thread(fill_order, &order);
    else
        fill_order(&order);
    Assembly assembly = order.assembly;
    char *log = order.log;
    if (!assembly.cubin)
        set_last_error("%s cannot assemble %s:\n%s", jit.path, program->entry, log ? log : "");
    assembly.registers = number_in(log, "Used ");
    assembly.spilled_bytes = number_in(log, "stack frame, ");
    free(log);
    return assembly;
}

/* Has the assembler use the registers that leave room for this many programs at once. That takes a directive,
 * since the libraries of R535 and earlier refuse the option of the same name. */
static Assembly assemble_for_residents(const Device *gpu, const GpuProgram *program, int residents) {
    char directives[64];
    snprintf(directives, sizeof directives, ".reqntid %d\n.minnctapersm %d\n", program->threads, residents);
    char *ptx = replace_reqntid(&program->ptx, directives);
    if (!ptx)
        return (Assembly){0};
    Assembly assembly = assemble(gpu, program, ptx);
    free(ptx);
    return assembly;
}

enum { FULL_REGISTERS = 32, NEXT_REGISTERS = 40, MOST_RESIDENTS = 32 };
enum { SHARED_BYTES_THAT_FIT_TWICE = 16384 };

/* How many programs to ask the assembler to make room for, where its own choice is poor; else 0. */
static int choose_residents(const GpuProgram *program, int registers) {
    /* A multiprocessor is full of threads that have 32 registers, and to get down to that the assembler
     * issues loads one at a time. Where it just fails it has paid for nothing, since registers come in
     * eights. */
    int residents = REGISTER_FILE / NEXT_REGISTERS / program->threads;
    if (registers > FULL_REGISTERS && registers < NEXT_REGISTERS && residents <= MOST_RESIDENTS)
        return residents;
    /* A program that is alone leaves the multiprocessor idle at each of its barriers. */
    int half = REGISTER_FILE / 2 / program->threads;
    bool is_just_alone = registers > half && registers <= half + half / 4;
    return is_just_alone && program->shared_bytes <= SHARED_BYTES_THAT_FIT_TWICE ? 2 : 0;
}

static Assembly assemble_best(const Device *gpu, const GpuProgram *program) {
    Assembly first = assemble(gpu, program, program->ptx.text);
    int residents = choose_residents(program, first.registers);
    if (!residents)
        return first;
    Assembly second = assemble_for_residents(gpu, program, residents);
    bool is_better = second.cubin && !second.spilled_bytes;
    free(is_better ? first.cubin : second.cubin);
    return is_better ? second : first;
}

eft_status assemble_with_jit(const Device *gpu, const GpuProgram *program, Binary *binary, bool *spills) {
    if (!has_jit())
        return EFT_ERROR_DEVICE;
    Assembly assembly = assemble_best(gpu, program);
    if (!assembly.cubin)
        return EFT_ERROR_ASSEMBLER;
    *spills = assembly.spilled_bytes > 0;
    bool is_packed = pack_binary(program, assembly.cubin, assembly.size, binary);
    free(assembly.cubin);
    return is_packed ? EFT_OK : FAIL_FOR_MEMORY();
}
