/* Linking, loading and launching. A "cubin" here is checked PTX behind a line that names its GPU. */
#include "graphs.h"

#include <stdio.h>

#define CUBIN_MAGIC "\177gpusim cubin sm_"
#define DEFAULT_BUDGET 200000000U

enum { JIT_INFO_LOG = 3, JIT_INFO_LOG_SIZE, JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE, JIT_INPUT_PTX = 1 };

/* As in the real driver, the caller's array of option values must outlive the link. */
typedef struct {
    char *buffer;
    size_t capacity;
    void **used;
} Log;

struct Link {
    Handle handle;
    Log errors;
    char *cubin;
};

struct Module {
    Handle handle;
    Program program;
    CUfunction *functions; /* One for each kernel. */
};

struct Function {
    Handle handle;
    Kernel *kernel;
};

static Log find_log(unsigned count, const int *options, void **values, int buffer_option) {
    Log log = {0};
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == buffer_option) {
            log.buffer = values[i];
        } else if (options[i] == buffer_option + 1) {
            log.used = &values[i];
            log.capacity = (unsigned)(uintptr_t)values[i];
        }
    }
    if (log.buffer && log.capacity)
        log.buffer[0] = '\0';
    return log;
}

static Log open_logs(unsigned count, const int *options, void **values) {
    find_log(count, options, values, JIT_INFO_LOG);
    return find_log(count, options, values, JIT_ERROR_LOG);
}

/* Runs without the lock, so that threads assemble in parallel. With no log to write, errors go to stderr. */
static CUresult assemble(Program *program, const char *text, size_t length, const Device *device,
                         Log errors) {
    char message[MESSAGE_SIZE];
    CUresult status = parse_program(program, text, length, device->sm, driver_isa(), message);
    if (status && errors.buffer && errors.capacity) {
        snprintf(errors.buffer, errors.capacity, "%s", message);
        *errors.used = (void *)(uintptr_t)strlen(errors.buffer);
    } else if (status) {
        fprintf(stderr, "gpusim: %s\n", message);
    }
    return status;
}

CUresult cuLinkCreate_v2(unsigned option_count, int *options, void **values, CUlinkState *link) {
    CUresult status = enter_context();
    if (!status) {
        *link = create_handle(HANDLE_LINK, sizeof **link);
        (*link)->errors = open_logs(option_count, options, values);
    }
    return unlock_driver(status);
}

static CUresult check_link(CUlinkState link) {
    lock_driver();
    return unlock_driver(is_handle(link, HANDLE_LINK) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE);
}

CUresult cuLinkAddData_v2(CUlinkState link, int kind, void *data, size_t size, const char *name,
                          unsigned option_count, int *options, void **values) {
    (void)name;
    if (check_link(link))
        return CUDA_ERROR_INVALID_HANDLE;
    if (kind != JIT_INPUT_PTX || link->cubin)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (getenv("CUDA_DISABLE_PTX_JIT"))
        return CUDA_ERROR_JIT_COMPILATION_DISABLED;
    Log errors = open_logs(option_count, options, values);
    Program program;
    CUresult status =
        assemble(&program, data, size, link->handle.device, errors.buffer ? errors : link->errors);
    if (status)
        return status;
    size_t capacity = sizeof CUBIN_MAGIC + 16 + strlen(program.text);
    link->cubin = must_have(malloc(capacity));
    snprintf(link->cubin, capacity, CUBIN_MAGIC "%d\n%s", link->handle.device->sm, program.text);
    free_program(&program);
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState link, void **cubin, size_t *size) {
    if (check_link(link))
        return CUDA_ERROR_INVALID_HANDLE;
    if (!link->cubin)
        return CUDA_ERROR_INVALID_VALUE;
    *cubin = link->cubin;
    if (size)
        *size = strlen(link->cubin) + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link) {
    lock_driver();
    if (is_handle(link, HANDLE_LINK))
        free(link->cubin);
    return unlock_driver(destroy_handle(link, HANDLE_LINK));
}

/* Finds the PTX in an image. A cubin runs only within its major capability, on an equal or higher minor. */
static CUresult unwrap_image(const char **text) {
    if (!*text)
        return CUDA_ERROR_INVALID_VALUE;
    if (strncmp(*text, CUBIN_MAGIC, strlen(CUBIN_MAGIC)) != 0)
        return strstr(*text, ".version") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
    char *end;
    long sm = strtol(*text + strlen(CUBIN_MAGIC), &end, 10);
    if (*end != '\n')
        return CUDA_ERROR_INVALID_IMAGE;
    *text = end + 1;
    return sm / 10 == current_device()->sm / 10 && sm <= current_device()->sm ? CUDA_SUCCESS
                                                                              : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static CUmodule create_module(const Program *program) {
    CUmodule module = create_handle(HANDLE_MODULE, sizeof *module);
    module->program = *program;
    module->functions = must_have(calloc(program->kernels.count + 1, sizeof(CUfunction)));
    for (size_t i = 0; i < program->kernels.count; i++) {
        program->kernels.items[i].program = &module->program;
        module->functions[i] = create_handle(HANDLE_FUNCTION, sizeof(struct Function));
        module->functions[i]->kernel = &program->kernels.items[i];
    }
    return module;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned option_count, int *options,
                            void **values) {
    const char *text = image;
    Program program;
    CUresult status = enter_context();
    status = unlock_driver(status ? status : unwrap_image(&text));
    if (!status)
        status = assemble(&program, text, strlen(text), current_device(),
                          open_logs(option_count, options, values));
    if (status)
        return status;
    lock_driver();
    *module = create_module(&program);
    return unlock_driver(CUDA_SUCCESS);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    lock_driver();
    if (!is_handle(module, HANDLE_MODULE))
        return unlock_driver(CUDA_ERROR_INVALID_HANDLE);
    for (size_t i = 0; i < module->program.kernels.count; i++) {
        if (strcmp(module->program.kernels.items[i].name, name) == 0) {
            *function = module->functions[i];
            return unlock_driver(CUDA_SUCCESS);
        }
    }
    return unlock_driver(CUDA_ERROR_NOT_FOUND);
}

CUresult cuModuleUnload(CUmodule module) {
    lock_driver();
    if (is_handle(module, HANDLE_MODULE)) {
        for (size_t i = 0; i < module->program.kernels.count; i++)
            destroy_handle(module->functions[i], HANDLE_FUNCTION);
        free(module->functions);
        free_program(&module->program);
    }
    return unlock_driver(destroy_handle(module, HANDLE_MODULE));
}

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}
static uint32_t thread_limit(const Kernel *kernel) {
    return kernel->max_threads ? smaller(kernel->max_threads, MAX_THREADS) : MAX_THREADS;
}

static uint32_t register_limit(const Kernel *kernel) {
    uint32_t limit = smaller(REGISTER_FILE / thread_limit(kernel) / 8 * 8, 255);
    return kernel->max_registers ? smaller(kernel->max_registers, limit) : limit;
}

/* An estimate from the rows in use, within the bounds that ptxas would keep to. */
static uint32_t estimate_registers(const Kernel *kernel) {
    return smaller(kernel->slot_count, register_limit(kernel));
}

static int pretended_spills(void) {
    const char *bytes = getenv("GPUSIM_SPILLED_BYTES");
    return bytes ? (int)strtol(bytes, NULL, 10) : 0;
}

// clang-format off
enum {
    MAX_THREADS_PER_BLOCK, STATIC_SHARED, CONSTANT_BYTES, LOCAL_BYTES, REGISTERS, PTX_VERSION, BINARY_VERSION,
    MAX_DYNAMIC_SHARED = 8, SHARED_CARVEOUT
};
// clang-format on

static CUresult get_function_attribute(int *value, int attribute, CUfunction function) {
    if (!is_handle(function, HANDLE_FUNCTION))
        return CUDA_ERROR_INVALID_HANDLE;
    const Kernel *kernel = function->kernel;
    switch (attribute) {
    case MAX_THREADS_PER_BLOCK: *value = (int)thread_limit(kernel); break;
    case STATIC_SHARED: *value = (int)kernel->static_shared; break;
    case CONSTANT_BYTES: *value = 0; break;
    case LOCAL_BYTES: *value = pretended_spills(); break;
    case REGISTERS: *value = (int)estimate_registers(kernel); break;
    case PTX_VERSION: *value = kernel->program->target; break;
    case BINARY_VERSION: *value = function->handle.device->sm; break;
    case MAX_DYNAMIC_SHARED: *value = (int)kernel->dynamic_shared_limit; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
    lock_driver();
    return unlock_driver(get_function_attribute(value, attribute, function));
}

CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value) {
    lock_driver();
    if (!is_handle(function, HANDLE_FUNCTION))
        return unlock_driver(CUDA_ERROR_INVALID_HANDLE);
    int room = function->handle.device->shared_per_block - (int)function->kernel->static_shared;
    if (attribute != MAX_DYNAMIC_SHARED || value < 0 || value > room)
        return unlock_driver(attribute == SHARED_CARVEOUT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    function->kernel->dynamic_shared_limit = (uint32_t)value;
    return unlock_driver(CUDA_SUCCESS);
}

static CUresult count_resident_blocks(int *blocks, CUfunction function, int threads, size_t dynamic_shared) {
    if (!is_handle(function, HANDLE_FUNCTION))
        return CUDA_ERROR_INVALID_HANDLE;
    if (threads <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    const Device *device = function->handle.device;
    const Kernel *kernel = function->kernel;
    *blocks = 0;
    if ((uint32_t)threads > thread_limit(kernel) || dynamic_shared > kernel->dynamic_shared_limit)
        return CUDA_SUCCESS;
    uint32_t lanes = ((uint32_t)threads + LANES - 1) / LANES * LANES;
    uint32_t shared = kernel->static_shared + (uint32_t)dynamic_shared + (device->sm >= 80 ? 1024 : 0);
    uint32_t count =
        smaller((uint32_t)device->blocks_per_processor, (uint32_t)device->threads_per_processor / lanes);
    count = smaller(count, REGISTER_FILE / (lanes * estimate_registers(kernel)));
    *blocks = (int)(shared ? smaller(count, (uint32_t)device->shared_per_processor / shared) : count);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared) {
    IN_CONTEXT(count_resident_blocks(blocks, function, threads, dynamic_shared));
}

static bool is_valid_shape(const Launch *launch) {
    static const uint32_t grid_limit[3] = {INT32_MAX, 65535, 65535};
    static const uint32_t block_limit[3] = {MAX_THREADS, MAX_THREADS, 64};
    const uint32_t *block = launch->block;
    const uint32_t *required = launch->kernel->required_block;
    for (int axis = 0; axis < 3; axis++)
        if (!launch->grid[axis] || launch->grid[axis] > grid_limit[axis] || !block[axis] ||
            block[axis] > block_limit[axis] || (required[axis] && required[axis] != block[axis]))
            return false;
    return block[0] * block[1] * block[2] <= thread_limit(launch->kernel) &&
           launch->dynamic_shared <= launch->kernel->dynamic_shared_limit;
}

static CUresult pack_parameters(uint8_t *packed, const Kernel *kernel, void **parameters, void **extra) {
    enum { BUFFER_POINTER = 1, BUFFER_SIZE };
    if (parameters && extra)
        return CUDA_ERROR_INVALID_VALUE;
    if (parameters) {
        for (size_t i = 0; i < kernel->parameters.count; i++)
            memcpy(packed + kernel->parameters.items[i].offset, parameters[i],
                   kernel->parameters.items[i].size);
        return CUDA_SUCCESS;
    }
    const void *buffer = NULL;
    size_t size = 0;
    for (; extra && extra[0]; extra += 2) {
        if ((uintptr_t)extra[0] == BUFFER_POINTER)
            buffer = extra[1];
        else if ((uintptr_t)extra[0] == BUFFER_SIZE)
            size = *(const size_t *)extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (size > kernel->parameter_bytes) /* Even the padding at the end of a C struct is too much. */
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (size < kernel->parameter_bytes || (size && !buffer))
        return CUDA_ERROR_INVALID_VALUE;
    if (size)
        memcpy(packed, buffer, size);
    return CUDA_SUCCESS;
}

static bool fits_at_once(CUfunction function, const Launch *launch) {
    const uint32_t *grid = launch->grid;
    const uint32_t *block = launch->block;
    int resident = 0;
    count_resident_blocks(&resident, function, (int)(block[0] * block[1] * block[2]), launch->dynamic_shared);
    return (uint64_t)grid[0] * grid[1] * grid[2] <= (uint64_t)resident * MULTIPROCESSORS;
}

static CUresult launch_function(CUfunction function, Launch *launch, CUstream stream, void **parameters,
                                void **extra) {
    if (!is_handle(function, HANDLE_FUNCTION) || function->handle.device != current_device() ||
        check_stream(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    const char *budget = getenv("GPUSIM_BUDGET");
    launch->budget = budget && *budget ? strtoull(budget, NULL, 10) : DEFAULT_BUDGET;
    const char *fences = getenv("GPUSIM_FENCES");
    launch->checks_fences = !fences || strcmp(fences, "0") != 0;
    launch->checks_copy_fences = !fences || strcmp(fences, "stores") != 0;
    launch->kernel = function->kernel;
    launch->registers = register_limit(function->kernel);
    launch->device = current_device()->ordinal;
    if (!is_valid_shape(launch))
        return CUDA_ERROR_INVALID_VALUE;
    if (launch->is_cooperative && !fits_at_once(function, launch))
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    CUresult queued = queue_work(stream);
    if (queued)
        return queued;
    uint8_t *packed = must_have(calloc(1, launch->kernel->parameter_bytes + 1));
    launch->parameters = packed;
    CUresult status = pack_parameters(packed, launch->kernel, parameters, extra);
    if (!status && !is_captured(stream))
        run_launch(launch);
    else if (!status && graph_of(stream))
        add_node(graph_of(stream), launch);
    free(packed);
    return status;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
    for (unsigned i = 0; i < config->attribute_count; i++)
        if (config->attributes[i].id != PROGRAMMATIC_STREAM_SERIALIZATION)
            return CUDA_ERROR_NOT_SUPPORTED;
    const unsigned *grid = config->grid;
    const unsigned *block = config->block;
    return cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                          config->dynamic_shared, config->stream, parameters, extra);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_shared,
                        CUstream stream, void **parameters, void **extra) {
    Launch launch = {.grid = {grid_x, grid_y, grid_z},
                     .block = {block_x, block_y, block_z},
                     .dynamic_shared = dynamic_shared};
    IN_CONTEXT(launch_function(function, &launch, stream, parameters, extra));
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned dynamic_shared, CUstream stream, void **parameters) {
    Launch launch = {.grid = {grid_x, grid_y, grid_z},
                     .block = {block_x, block_y, block_z},
                     .dynamic_shared = dynamic_shared,
                     .is_cooperative = true};
    IN_CONTEXT(launch_function(function, &launch, stream, parameters, NULL));
}
