/* Which driver and GPUs to be, read from the environment; errors, contexts and handles. */
#include "driver.h"

#include <pthread.h>
#include <stdio.h>

enum { MAX_DEVICES = 16, MAX_CONTEXT_DEPTH = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool is_configured, is_initialized;
    CUresult init_status;
    int version, device_count;
    Device devices[MAX_DEVICES];
    Handle *handles;
    char report[MESSAGE_SIZE];
} driver;

static _Thread_local struct {
    Device *stack[MAX_CONTEXT_DEPTH];
    int depth;
} contexts;

static Device describe_device(int ordinal, int sm) {
    /* From each sm upwards: shared KiB for a block and a processor; resident threads and blocks. */
    static const int limits[][5] = {
        {50, 48, 64, 2048, 32},   {70, 96, 96, 2048, 32},   {75, 64, 64, 1024, 16},
        {80, 163, 164, 2048, 32}, {86, 99, 100, 1536, 16},  {87, 163, 164, 1536, 16},
        {88, 99, 100, 1536, 24},  {90, 227, 228, 2048, 32}, {120, 99, 100, 1536, 24}};
    size_t row = sizeof limits / sizeof *limits - 1;
    while (row > 0 && limits[row][0] > sm)
        row--;
    return (Device){.ordinal = ordinal,
                    .sm = sm,
                    .shared_per_block = limits[row][1] << 10,
                    .shared_per_processor = limits[row][2] << 10,
                    .threads_per_processor = limits[row][3],
                    .blocks_per_processor = limits[row][4]};
}

static bool read_version(const char *text) {
    char *end;
    long major = strtol(text, &end, 10);
    long minor = *end == '.' ? strtol(end + 1, &end, 10) : 0;
    if (*end || major < 9 || major > 99 || minor < 0 || minor > 9)
        return false;
    driver.version = (int)(major * 1000 + minor * 10);
    return true;
}

static bool read_devices(const char *text) {
    for (char *end; *text; text = end + (*end == ',')) {
        if (strncmp(text, "sm_", 3) != 0 || driver.device_count == MAX_DEVICES)
            return false;
        long sm = strtol(text + 3, &end, 10);
        if (sm < 30 || sm > 999)
            return false;
        driver.devices[driver.device_count] = describe_device(driver.device_count, (int)sm);
        driver.device_count++;
    }
    return true;
}

static void configure(void) {
    const char *version = getenv("GPUSIM_DRIVER");
    const char *devices = getenv("GPUSIM_DEVICES");
    driver.is_configured = true;
    if (!read_version(version && *version ? version : "13.0") || !read_devices(devices ? devices : "sm_80")) {
        fputs("gpusim: GPUSIM_DRIVER must look like 12.4, and GPUSIM_DEVICES like sm_70,sm_86\n", stderr);
        driver.init_status = CUDA_ERROR_INVALID_VALUE;
    } else if (driver.device_count == 0) {
        driver.init_status = CUDA_ERROR_NO_DEVICE;
    }
}

void lock_driver(void) {
    pthread_mutex_lock(&lock);
    if (!driver.is_configured)
        configure();
}

CUresult unlock_driver(CUresult status) {
    pthread_mutex_unlock(&lock);
    return status;
}

int driver_isa(void) {
    int major = driver.version / 1000;
    int minor = driver.version % 1000 / 10;
    if (major <= 10)
        return (major == 10 ? 63 : 60) + minor;
    return (major - 4) * 10 + minor - (major == 12 && minor >= 6); /* CUDA 12.6 brought no new ISA. */
}

Device *current_device(void) {
    return contexts.depth ? contexts.stack[contexts.depth - 1] : NULL;
}
Device *device_at(int ordinal) {
    return ordinal >= 0 && ordinal < driver.device_count ? &driver.devices[ordinal] : NULL;
}

static CUresult enter_driver(void) {
    lock_driver();
    return driver.is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static CUresult enter_device(int ordinal) {
    CUresult status = enter_driver();
    return status || device_at(ordinal) ? status : CUDA_ERROR_INVALID_DEVICE;
}

CUresult enter_context(void) {
    CUresult status = enter_driver();
    const Device *device = current_device();
    if (status || !device)
        return status ? status : CUDA_ERROR_INVALID_CONTEXT;
    return device->retain_count ? device->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void record_fault(CUresult status, const char *report) {
    current_device()->fault = status;
    snprintf(driver.report, sizeof driver.report, "%s", report);
    fprintf(stderr, "gpusim: %s\n", report);
}

const char *gpusim_last_report(void) {
    static _Thread_local char copy[MESSAGE_SIZE];
    lock_driver();
    memcpy(copy, driver.report, sizeof copy);
    unlock_driver(CUDA_SUCCESS);
    return copy;
}

void gpusim_reset(void) {
    lock_driver();
    driver.report[0] = '\0';
    for (int i = 0; i < driver.device_count; i++)
        driver.devices[i].fault = CUDA_SUCCESS;
    unlock_driver(CUDA_SUCCESS);
}

void *create_handle(HandleKind kind, size_t size) {
    Handle *handle = must_have(calloc(1, size));
    *handle = (Handle){.next = driver.handles, .kind = kind, .device = current_device()};
    driver.handles = handle;
    return handle;
}

static Handle **find_handle(const void *object, HandleKind kind) {
    for (Handle **link = &driver.handles; *link; link = &(*link)->next)
        if (*link == object && (*link)->kind == kind)
            return link;
    return NULL;
}

bool is_handle(const void *object, HandleKind kind) {
    return find_handle(object, kind) != NULL;
}

CUresult destroy_handle(void *object, HandleKind kind) {
    Handle **link = find_handle(object, kind);
    if (!link)
        return CUDA_ERROR_INVALID_HANDLE;
    *link = (*link)->next;
    free(object);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    lock_driver();
    CUresult status = flags ? CUDA_ERROR_INVALID_VALUE : driver.init_status;
    driver.is_initialized |= status == CUDA_SUCCESS;
    return unlock_driver(status);
}

CUresult cuDriverGetVersion(int *version) {
    lock_driver();
    *version = driver.version;
    return unlock_driver(CUDA_SUCCESS);
}

static CUresult describe_error(CUresult error, const char **description, bool by_name) {
#define AS_CASE(name, code, text) \
    case code: *description = by_name ? "CUDA_" #name : (text); return CUDA_SUCCESS;
    switch (error) { GPUSIM_ERRORS(AS_CASE) }
    *description = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    return describe_error(error, name, true);
}
CUresult cuGetErrorString(CUresult error, const char **text) {
    return describe_error(error, text, false);
}

CUresult cuDeviceGetCount(int *count) {
    CUresult status = enter_driver();
    if (!status)
        *count = driver.device_count;
    return unlock_driver(status);
}

CUresult cuDeviceGet(int *device, int ordinal) {
    CUresult status = enter_device(ordinal);
    if (!status)
        *device = ordinal;
    return unlock_driver(status);
}

CUresult cuDeviceGetName(char *name, int size, int device) {
    CUresult status = enter_device(device);
    const char *product = getenv("GPUSIM_NAME");
    if (!status && size > 0 && product)
        snprintf(name, (size_t)size, "%s", product);
    else if (!status && size > 0)
        snprintf(name, (size_t)size, "gpusim sm_%d", device_at(device)->sm);
    return unlock_driver(status);
}

static CUresult get_device_attribute(int *value, int attribute, const Device *device) {
    const int values[][2] = {
        {1, MAX_THREADS},
        {2, MAX_THREADS},
        {3, MAX_THREADS},
        {4, 64}, /* Threads in a block, then by axis. */
        {5, INT32_MAX},
        {6, 65535},
        {7, 65535}, /* Blocks in a grid, by axis. */
        {8, DEFAULT_SHARED},
        {81, device->shared_per_processor},
        {97, device->shared_per_block},
        {111, device->sm >= 80 ? 1024 : 0}, /* Shared bytes reserved in each block. */
        {10, LANES},
        {12, REGISTER_FILE},
        {82, REGISTER_FILE},
        {13, 1000000},
        {36, 1000000},
        {37, 256}, /* Clocks in kHz; the bus in bits. */
        {16, MULTIPROCESSORS},
        {38, 1 << 20}, /* Few processors and a small L2 keep tests short. */
        {39, device->threads_per_processor},
        {106, device->blocks_per_processor},
        {17, 0},
        {18, 0},
        {20, 0},
        {41, 1}, /* Watchdog, integrated, compute mode, unified addresses. */
        {33, device->ordinal + 1},
        {34, 0},
        {50, 0}, /* PCI bus, device and domain. */
        {75, device->sm / 10},
        {76, device->sm % 10},
    };
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        if (values[i][0] == attribute) {
            *value = values[i][1];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
    CUresult status = enter_device(device);
    return unlock_driver(status ? status : get_device_attribute(value, attribute, device_at(device)));
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = DEVICE_MEMORY;
    return unlock_driver(enter_device(device));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    CUresult status = enter_device(device);
    if (!status) {
        *context = device_at(device);
        (*context)->retain_count++;
    }
    return unlock_driver(status);
}

CUresult cuDevicePrimaryCtxRelease_v2(int device) {
    CUresult status = enter_device(device);
    if (!status && device_at(device)->retain_count == 0)
        status = CUDA_ERROR_INVALID_CONTEXT;
    if (!status && --device_at(device)->retain_count == 0)
        device_at(device)->fault = CUDA_SUCCESS;
    return unlock_driver(status);
}

CUresult cuDevicePrimaryCtxRelease(int device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current_device();
    return unlock_driver(enter_driver());
}

static CUresult push_context(CUcontext context, bool replaces) {
    for (int i = 0; i < driver.device_count; i++) {
        if (context == &driver.devices[i] && contexts.depth < MAX_CONTEXT_DEPTH) {
            contexts.depth += !replaces || contexts.depth == 0;
            contexts.stack[contexts.depth - 1] = context;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    CUresult status = enter_driver();
    if (!context)
        contexts.depth -= contexts.depth > 0;
    return unlock_driver(status || !context ? status : push_context(context, true));
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    CUresult status = enter_driver();
    return unlock_driver(status ? status : push_context(context, false));
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    if (context)
        *context = current_device();
    if (!contexts.depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    contexts.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(int *device) {
    if (!contexts.depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = current_device()->ordinal;
    return CUDA_SUCCESS;
}
