/* The CPU runs a program's plan on the calling thread and the pool, so nothing is ever queued. */
#include "device/cpu/cpu_device.h"

#include "base/os.h"
#include "base/sync.h"
#include "base/threads.h"

#include <stdlib.h>
#include <string.h>

enum { MEMORY_ALIGNMENT = 256 };

/* Compiling for given sizes takes about this long. */
static const double LONG_LAUNCH_NANOSECONDS = 1e6;

/* The interface gives every call its device and its stream, and the CPU needs neither. */
#define UNUSED __attribute__((unused))

static eft_status succeed(UNUSED Device *cpu) {
    return EFT_OK;
}

static eft_status choose_cpu_target(UNUSED const Device *cpu, UNUSED const Environment *environment,
                                    Target *target) {
    *target = (Target){0};
    return EFT_OK;
}

/* Programs. */

static eft_status build(UNUSED Device *cpu, Module *module) {
    return generate_program(module->program);
}

static eft_status load(UNUSED Device *cpu, UNUSED Module *module) {
    return EFT_OK;
}

static void unload(UNUSED Device *cpu, UNUSED Module *module) {}

static CpuLaunch describe_launch(const Program *program, const Launch *launch) {
    return (CpuLaunch){
        .arguments = launch->arguments,
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .trusts_arguments = launch->trusts_arguments,
        .max_threads = program->options.cpu_threads,
        .is_cooperative = program->options.is_cooperative,
        .finds_races = launch->finds_races,
        .is_interrupted = launch->is_interrupted,
    };
}

static bool wants_fixed_sizes(const Module *module, const Launch *launch) {
    const Program *program = module->program;
    if (!program->is_size)
        return false;
    CpuLaunch work = describe_launch(program, launch);
    return guess_nanoseconds(program->cpu, &work) >= LONG_LAUNCH_NANOSECONDS;
}

static bool bind(UNUSED Device *cpu, UNUSED const Module *module, UNUSED const Launch *launch,
                 UNUSED HiddenArguments *hidden) {
    return true;
}

static eft_status check_residency(const Program *program, const uint32_t *grid) {
    int capacity = count_resident_programs(program->cpu);
    if ((double)grid[0] * grid[1] * grid[2] <= capacity)
        return EFT_OK;
    return FAIL(EFT_ERROR_RESOURCES,
                "the cooperative grid of %s is too large: the CPU holds %d of its programs at once\n"
                "hint: launch fewer, and loop over the work",
                program->lowered->name, capacity);
}

static eft_status run(UNUSED Device *cpu, const Module *module, const Launch *launch,
                      UNUSED HiddenArguments *hidden) {
    const Program *program = module->program;
    if (program->options.is_cooperative)
        TRY(check_residency(program, launch->grid));
    CpuLaunch work = describe_launch(program, launch);
    char *message = NULL;
    if (run_cpu_program(program->cpu, &work, &message))
        return EFT_OK;
    eft_status status = message ? FAIL(EFT_ERROR_FAULT, "%s", message) : FAIL_FOR_MEMORY();
    free(message);
    return status;
}

/* Memory. */

static eft_status allocate_memory(UNUSED Device *cpu, size_t bytes, void **memory) {
    return posix_memalign(memory, MEMORY_ALIGNMENT, bytes) ? FAIL_FOR_MEMORY() : EFT_OK;
}

static void free_memory(UNUSED Device *cpu, void *memory) {
    free(memory);
}

static void free_after(UNUSED Device *cpu, UNUSED Stream stream, void *memory) {
    free(memory);
}

static eft_status take_pinned_bytes(UNUSED Device *cpu, size_t count, volatile uint8_t **bytes) {
    *bytes = calloc(count, 1);
    return *bytes ? EFT_OK : FAIL_FOR_MEMORY();
}

static bool reaches(UNUSED Device *cpu, UNUSED uint64_t address) {
    return true;
}

static bool find_allocation(UNUSED Device *cpu, UNUSED uint64_t address, UNUSED uint64_t *start,
                            UNUSED uint64_t *end) {
    return false;
}

static eft_status copy_memory(UNUSED Device *cpu, UNUSED Stream stream, Copy copy) {
    memmove(copy.to, copy.from, copy.bytes);
    return EFT_OK;
}

static eft_status clear_memory(UNUSED Device *cpu, UNUSED Stream stream, void *memory, size_t bytes) {
    memset(memory, 0, bytes);
    return EFT_OK;
}

/* Streams and time. */

static eft_status wait_for_stream(UNUSED Device *cpu, UNUSED Stream stream) {
    return EFT_OK;
}

static eft_status order_streams(UNUSED Device *cpu, UNUSED Stream earlier, UNUSED Stream later) {
    return EFT_OK;
}

static bool is_stream_capturing(UNUSED Device *cpu, UNUSED Stream stream) {
    return false;
}

static eft_status record_nothing(UNUSED Device *cpu, UNUSED Recorded *work, UNUSED void *context,
                                 Graph *graph) {
    *graph = NULL;
    return EFT_OK;
}

static eft_status open_mark(UNUSED Device *cpu, UNUSED Mark *mark) {
    return EFT_OK;
}

static void close_mark(UNUSED Device *cpu, UNUSED Mark *mark) {}

static eft_status set_mark(UNUSED Device *cpu, UNUSED Stream stream, Mark *mark) {
    mark->milliseconds = now_in_milliseconds();
    return EFT_OK;
}

static eft_status time_between(UNUSED Device *cpu, const Mark *first, const Mark *second,
                               double *milliseconds) {
    *milliseconds = second->milliseconds - first->milliseconds;
    return EFT_OK;
}

static const Backend backend = {
    .open = succeed,
    .choose_target = choose_cpu_target,
    .build = build,
    .load = load,
    .unload = unload,
    .wants_fixed_sizes = wants_fixed_sizes,
    .bind = bind,
    .launch = run,
    .allocate = allocate_memory,
    .free = free_memory,
    .free_after = free_after,
    .take_pinned_bytes = take_pinned_bytes,
    .reaches = reaches,
    .find_allocation = find_allocation,
    .copy = copy_memory,
    .clear = clear_memory,
    .wait_for_stream = wait_for_stream,
    .wait_for_all = succeed,
    .order_streams = order_streams,
    .is_capturing = is_stream_capturing,
    .record = record_nothing,
    .open_mark = open_mark,
    .close_mark = close_mark,
    .set_mark = set_mark,
    .time_between = time_between,
};

/* A list of configs is written for GPUs, and one launch here can take seconds, so it is not quick to time. */
static Device the_cpu = {
    .backend = &backend,
    .index = CPU_INDEX,
    .name = "CPU",
    .max_grid_height = INT32_MAX,
    .resident_programs = 1,
    .tile_elements = 4096,
    .threads_per_multiprocessor = 2048,
    .warp_size = 32,
    .registers = 65536,
    .shared_bytes = 99 * 1024,
};

static void count_cores(void) {
    the_cpu.multiprocessors = thread_count();
}

Device *open_cpu(void) {
    static Once counting = NOT_YET;
    run_once(&counting, count_cores);
    return &the_cpu;
}
