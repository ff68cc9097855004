/* From a program to a running kernel: assembling, loading and launching. */
#include "device/cuda/assembler.h"
#include "device/cuda/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of CUfunction_attribute. */
enum { FUNCTION_MAX_THREADS = 0, FUNCTION_LOCAL_BYTES = 3, FUNCTION_REGISTERS = 4, FUNCTION_MAX_SHARED = 8 };
enum { SHARED_BYTES_WITHOUT_ASKING = 48 * 1024, THREADS_THAT_ALWAYS_FIT = 256 };

static eft_status prepare_entry(Module *module) {
    const char *action = "load a kernel";
    const GpuProgram *code = &module->binary.program;
    int max_threads;
    TRY(check_driver(driver.cuModuleGetFunction(&module->entry, module->handle, code->entry), action));
    TRY(check_driver(driver.cuFuncGetAttribute(&module->registers, FUNCTION_REGISTERS, module->entry),
                     action));
    TRY(check_driver(driver.cuFuncGetAttribute(&module->local_bytes, FUNCTION_LOCAL_BYTES, module->entry),
                     action));
    TRY(check_driver(driver.cuFuncGetAttribute(&max_threads, FUNCTION_MAX_THREADS, module->entry), action));
    if (code->threads > max_threads)
        return FAIL(
            EFT_ERROR_RESOURCES,
            "%s has %d threads, but at %d registers each only %d fit\nhint: lower num_warps or maxnreg",
            module->program->lowered->name, code->threads, module->registers, max_threads);
    if (code->shared_bytes <= SHARED_BYTES_WITHOUT_ASKING)
        return EFT_OK;
    return check_driver(driver.cuFuncSetAttribute(module->entry, FUNCTION_MAX_SHARED, code->shared_bytes),
                        "reserve shared memory");
}

static void dump_resources(const Module *module) {
    const GpuProgram *code = &module->binary.program;
    char text[128];
    snprintf(text, sizeof text, "threads %d\nregisters %d\nspilled_bytes %d\nshared_bytes %d\n",
             code->threads, module->registers, module->local_bytes, code->shared_bytes);
    dump_program(module->program, "resources", text);
}

static eft_status load_in_context(Module *module) {
    CudaModule handle;
    TRY(check_driver(driver.cuModuleLoadData(&handle, module->binary.cubin), "load a kernel"));
    module->handle = handle;
    eft_status status = prepare_entry(module);
    if (status == EFT_OK) {
        dump_resources(module);
        return EFT_OK;
    }
    driver.cuModuleUnload(handle);
    module->handle = NULL;
    return status;
}

/* Building may have loaded it already, to see whether its threads fit. */
eft_status cuda_load(Device *gpu, Module *module) {
    if (module->handle)
        return EFT_OK;
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    eft_status status = load_in_context(module);
    leave_gpu(was_pushed);
    return status;
}

void cuda_unload(Device *gpu, Module *module) {
    bool was_pushed;
    if (!module->handle || enter_gpu(gpu, &was_pushed) != EFT_OK)
        return;
    driver.cuModuleUnload(module->handle);
    module->handle = NULL;
    leave_gpu(was_pushed);
}

/* Told the number of threads, the linker's assembler spends every register that one program could have, and
 * fewer programs run at once. So it is told only if the threads do not fit otherwise. */
static eft_status link_sparingly(Module *module) {
    const GpuProgram *code = &module->program->gpu;
    char *untold = replace_reqntid(&code->ptx, "");
    eft_status status = untold ? assemble_with_linker(code, untold, &module->binary) : FAIL_FOR_MEMORY();
    free(untold);
    if (status != EFT_OK || code->threads <= THREADS_THAT_ALWAYS_FIT || load_in_context(module) == EFT_OK)
        return status;
    free(module->binary.storage);
    module->binary = (Binary){0};
    return assemble_with_linker(code, code->ptx.text, &module->binary);
}

/* The driver takes PTX in the place of a cubin too, and assembles it as a whole program when it is loaded. */
static eft_status leave_to_loading(Module *module) {
    const GpuProgram *code = &module->program->gpu;
    bool is_packed = pack_binary(code, code->ptx.text, strlen(code->ptx.text) + 1, &module->binary);
    return is_packed ? EFT_OK : FAIL_FOR_MEMORY();
}

static const Inst *find_inline_ptx(const Module *module) {
    return find_op(module->program->lowered->function->body, OP_INLINE_PTX);
}

/* Where the assembler refuses a kernel, that is the likeliest cause. */
static eft_status blame_inline_ptx(const Module *module, eft_status status) {
    const Inst *inst = status == EFT_ERROR_ASSEMBLER ? find_inline_ptx(module) : NULL;
    if (!inst)
        return status;
    char *message = describe_diagnostic(
        inst->span, (Diagnostic){.message = "the assembler refuses this kernel, which has inline PTX",
                                 .hint = "check that each instruction is valid for this GPU and driver"});
    status = message ? FAIL(status, "%s\n%s", message, eft_last_error()) : FAIL_FOR_MEMORY();
    free(message);
    return status;
}

static eft_status assemble_with_driver(Device *gpu, Module *module) {
    if (module->program->gpu.ptx.moves_registers)
        return leave_to_loading(module);
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    eft_status status = link_sparingly(module);
    leave_gpu(was_pushed);
    return status;
}

/* Only the JIT library tells. */
typedef enum { SPILLS_UNKNOWN, SPILLS_NOTHING, SPILLS } Spilling;

static eft_status assemble(Device *gpu, Module *module, Spilling *spilling) {
    const GpuProgram *code = &module->program->gpu;
    const char *ptxas = module->program->lowered->environment.ptxas;
    *spilling = SPILLS_UNKNOWN;
    if (ptxas)
        return assemble_with_ptxas(ptxas, gpu, code, &module->binary);
    bool spills;
    eft_status status = assemble_with_jit(gpu, code, &module->binary, &spills);
    if (status == EFT_OK)
        *spilling = spills ? SPILLS : SPILLS_NOTHING;
    if (status == EFT_OK || is_jit_chosen() || (status == EFT_ERROR_ASSEMBLER && find_inline_ptx(module)))
        return status;
    return assemble_with_driver(gpu, module);
}

/* A kernel that cannot be loaded now may be later, so it counts as spilling. Its error can wait till then. */
static bool spills_when_loaded(Device *gpu, Module *module) {
    return cuda_load(gpu, module) != EFT_OK || module->local_bytes > 0;
}

static eft_status assemble_safely(Device *gpu, Module *module) {
    bool has_bug = module->program->lowered->target.workarounds & SPILL_BUGS;
    if (has_bug && assemble_speculatively(gpu, module->program, &module->binary))
        return EFT_OK;
    Spilling spilling;
    TRY(assemble(gpu, module, &spilling));
    if (!has_bug || spilling == SPILLS_NOTHING)
        return EFT_OK;
    if (spilling == SPILLS_UNKNOWN && !spills_when_loaded(gpu, module))
        return EFT_OK;
    bool is_changed;
    TRY(generate_for_spills(module->program, &is_changed));
    if (!is_changed)
        return EFT_OK;

    cuda_unload(gpu, module);
    free(module->binary.storage);
    module->binary = (Binary){0};
    return assemble(gpu, module, &spilling);
}

/* A kernel from the cache would leave nothing to dump. */
eft_status cuda_build(Device *gpu, Module *module) {
    Program *program = module->program;
    bool is_dumped = program->lowered->environment.dump_folder;
    module->is_from_disk = !is_dumped && read_cached_binary(&program->key, &module->binary);
    if (!module->is_from_disk) {
        TRY(generate_program(program));
        TRY(blame_inline_ptx(module, assemble_safely(gpu, module)));
        write_cached_binary(&program->key, &module->binary);
    }
    shrink_program(program);
    return EFT_OK;
}

static eft_status launch_early(Device *gpu, const Module *module, const Launch *launch, void **parameters) {
    enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
    static const CudaLaunchAttribute is_early = {.id = PROGRAMMATIC_STREAM_SERIALIZATION, .value.flag = 1};
    const GpuProgram *code = &module->binary.program;
    CudaLaunch described = {
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .block = {(unsigned)code->threads, 1, 1},
        .shared_bytes = (unsigned)code->shared_bytes,
        .stream = launch->stream,
        .attributes = &is_early,
        .attribute_count = 1,
    };
    eft_status status;
    CALL_ON_GPU(status, gpu, cuLaunchKernelEx(&described, module->entry, parameters, NULL),
                "launch a kernel");
    return status;
}

eft_status cuda_launch(Device *gpu, const Module *module, const Launch *launch, HiddenArguments *hidden) {
    const GpuProgram *code = &module->binary.program;
    /* The driver reads as many bytes of each as it needs, and every host of a GPU is little-endian. */
    void *parameters[MAX_ARGUMENTS + MAX_TENSOR_MAPS];
    for (int i = 0; i < launch->argument_count; i++)
        parameters[i] = (void *)&launch->arguments[i].bits;
    for (int i = 0; i < code->tensor_maps.count; i++)
        parameters[launch->argument_count + i] = hidden->maps[i];

    const uint32_t *grid = launch->grid;
    unsigned threads = (unsigned)code->threads;
    unsigned shared_bytes = (unsigned)code->shared_bytes;
    eft_status status;
    if (module->program->options.is_cooperative)
        CALL_ON_GPU(status, gpu,
                    cuLaunchCooperativeKernel(module->entry, grid[0], grid[1], grid[2], threads, 1, 1,
                                              shared_bytes, launch->stream, parameters),
                    "launch a cooperative grid");
    else if (module->program->lowered->waits_for_grid && driver.cuLaunchKernelEx)
        status = launch_early(gpu, module, launch, parameters);
    else
        CALL_ON_GPU(status, gpu,
                    cuLaunchKernel(module->entry, grid[0], grid[1], grid[2], threads, 1, 1, shared_bytes,
                                   launch->stream, parameters, NULL),
                    "launch a kernel");
    return status;
}
