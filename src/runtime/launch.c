/* From PTX to a running kernel: assembling, loading and launching. */
#include "runtime/monitor.h"
#include "runtime/safety.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { JIT_ERROR_LOG = 5, JIT_ERROR_LOG_SIZE = 6, JIT_INPUT_PTX = 1 };
enum { FUNCTION_MAX_THREADS = 0, FUNCTION_LOCAL_BYTES = 3, FUNCTION_REGISTERS = 4, FUNCTION_MAX_SHARED = 8 };
enum { SHARED_BYTES_WITHOUT_ASKING = 48 * 1024, THREADS_THAT_ALWAYS_FIT = 256 };

/* cuModuleLoadData would assemble PTX too, but under a lock; the linker runs on many threads at once. */
static eft_status link_ptx(const GpuProgram *program, const char *ptx, Binary *binary) {
    char log[4096] = "", action[sizeof log + 256];
    int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE};
    void *values[] = {log, (void *)(sizeof log - 1)}, *cubin = NULL;
    size_t size = 0;
    CudaLinker linker;
    TRY(check_driver(driver.cuLinkCreate(COUNT_OF(options), options, values, &linker),
                     "start the driver's assembler"));
    CudaResult result =
        driver.cuLinkAddData(linker, JIT_INPUT_PTX, ptx, strlen(ptx) + 1, program->entry, 0, NULL, NULL);
    if (!result)
        result = driver.cuLinkComplete(linker, &cubin, &size);
    bool is_packed = !result && pack_binary(program, cubin, size, binary);
    driver.cuLinkDestroy(linker);
    if (!result)
        return is_packed ? EFT_OK : FAIL_FOR_MEMORY();
    snprintf(action, sizeof action, *log ? "assemble %.200s (%s)" : "assemble %.200s%s", program->entry, log);
    return check_driver(result, action);
}

/* Told the number of threads, the linker's assembler spends every register that one program could have, and
 * fewer programs run at once. So it is told only if the threads do not fit otherwise. */
eft_status assemble_with_driver(Kernel *kernel) {
    const GpuProgram *program = &kernel->draft;
    eft_status status = assemble_with_jit(kernel->device, program, &kernel->binary);
    if (status == EFT_OK || is_jit_chosen())
        return status;
    char *untold = strdup(program->ptx), *directive = untold ? strstr(untold, "\n.reqntid") : NULL;
    if (directive)
        directive[1] = directive[2] = '/';
    status = untold ? link_ptx(program, untold, &kernel->binary) : FAIL_FOR_MEMORY();
    free(untold);
    if (status != EFT_OK || program->threads <= THREADS_THAT_ALWAYS_FIT || load_binary(kernel) == EFT_OK)
        return status;
    free(kernel->binary.storage);
    kernel->binary = (Binary){0};
    return link_ptx(program, program->ptx, &kernel->binary);
}

static eft_status prepare_entry(Kernel *kernel) {
    const char *action = "load a kernel";
    const GpuProgram *program = &kernel->binary.program;
    int max_threads;
    TRY(check_driver(driver.cuModuleGetFunction(&kernel->entry, kernel->module, program->entry), action));
    TRY(check_driver(driver.cuFuncGetAttribute(&kernel->registers, FUNCTION_REGISTERS, kernel->entry),
                     action));
    TRY(check_driver(driver.cuFuncGetAttribute(&kernel->local_bytes, FUNCTION_LOCAL_BYTES, kernel->entry),
                     action));
    TRY(check_driver(driver.cuFuncGetAttribute(&max_threads, FUNCTION_MAX_THREADS, kernel->entry), action));
    if (program->threads > max_threads)
        return FAIL(
            EFT_ERROR_RESOURCES,
            "%s has %d threads, but at %d registers each only %d fit\nhint: lower num_warps or maxnreg",
            kernel->name, program->threads, kernel->registers, max_threads);
    if (program->shared_bytes <= SHARED_BYTES_WITHOUT_ASKING)
        return EFT_OK;
    return check_driver(driver.cuFuncSetAttribute(kernel->entry, FUNCTION_MAX_SHARED, program->shared_bytes),
                        "reserve shared memory");
}

eft_status load_binary(Kernel *kernel) {
    if (kernel->module)
        return EFT_OK;
    bool was_pushed;
    TRY(enter_gpu(kernel->device, &was_pushed));
    eft_status status =
        check_driver(driver.cuModuleLoadData(&kernel->module, kernel->binary.cubin), "load a kernel");
    if (status == EFT_OK && (status = prepare_entry(kernel)) != EFT_OK)
        driver.cuModuleUnload(kernel->module);
    kernel->module = status == EFT_OK ? kernel->module : NULL;
    leave_gpu(was_pushed);
    return status;
}

static eft_status launch_cooperatively(const Kernel *kernel, CudaStream stream, const uint32_t *grid,
                                       void **parameters) {
    const GpuProgram *program = &kernel->binary.program;
    eft_status status;
    CALL_ON_GPU(status, kernel->device,
                cuLaunchCooperativeKernel(kernel->entry, grid[0], grid[1], grid[2],
                                          (unsigned)program->threads, 1, 1, (unsigned)program->shared_bytes,
                                          stream, parameters),
                "launch a cooperative grid");
    return status;
}

eft_status launch_on_gpu(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    const uint32_t *grid = launch->grid;
    if (grid[1] > MAX_GRID_HEIGHT || grid[2] > MAX_GRID_HEIGHT)
        return launch_in_slices(kernel, stream, launch);
    TRY(load_kernel(kernel));
    uint64_t overlapping = find_overlapping(kernel, launch->arguments);
    if (overlapping)
        return launch_cautiously(kernel, (Caution){.overlapping = overlapping}, stream, launch);
    EncodedMap maps[MAX_TENSOR_MAPS];
    if (!encode_tensor_maps(kernel, launch->arguments, maps))
        return launch_cautiously(kernel, (Caution){.avoids_tensor_maps = true}, stream, launch);
    /* The driver reads as many bytes of each as it needs, and every host of a GPU is little-endian. */
    void *parameters[MAX_ARGUMENTS + MAX_TENSOR_MAPS];
    for (int i = 0; i < kernel->slot_count; i++)
        parameters[i] = (void *)&launch->arguments[i].bits;
    const GpuProgram *program = &kernel->binary.program;
    for (int i = 0; i < program->tensor_maps.count; i++)
        parameters[kernel->slot_count + i] = &maps[i];
    if (kernel->options.is_cooperative)
        return launch_cooperatively(kernel, stream, grid, parameters);
    eft_status status;
    CALL_ON_GPU(status, kernel->device,
                cuLaunchKernel(kernel->entry, grid[0], grid[1], grid[2], (unsigned)program->threads, 1, 1,
                               (unsigned)program->shared_bytes, stream, parameters, NULL),
                "launch a kernel");
    return status;
}

static eft_status launch_on_cpu(Kernel *kernel, CpuLaunch launch) {
    TRY(load_kernel(kernel));
    const CpuProgram *program = choose_cpu_program(kernel, &launch);
    launch.is_cooperative = kernel->options.is_cooperative;
    int capacity = count_resident_programs(program);
    if (launch.is_cooperative && (double)launch.grid[0] * launch.grid[1] * launch.grid[2] > capacity)
        return FAIL(EFT_ERROR_RESOURCES,
                    "the cooperative grid of %s is too large: the CPU holds %d of its programs at once\n"
                    "hint: launch fewer, and loop over the work",
                    kernel->name, capacity);
    char *message = NULL;
    if (run_cpu_program(program, &launch, &message))
        return EFT_OK;
    eft_status status = message ? FAIL(EFT_ERROR_FAULT, "%s", message) : FAIL_FOR_MEMORY();
    free(message);
    return status;
}

eft_status launch_unmonitored(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    const uint32_t *grid = launch->grid;
    if ((grid[0] | grid[1] | grid[2]) > INT32_MAX)
        return FAIL(EFT_ERROR_ARGUMENT, "the grid of %s has an extent of 2^31 or more", kernel->name);
    if (!grid[0] || !grid[1] || !grid[2])
        return load_kernel(kernel);
    if (!is_gpu(kernel->device))
        return launch_on_cpu(kernel, *launch);
    return kernel->safety ? launch_safely(kernel, stream, launch) : launch_on_gpu(kernel, stream, launch);
}
