/* Everything that the stand-in libcuda.so.1 exports: calls for tests, then part of the driver API. */
#ifndef GPUSIM_H
#define GPUSIM_H

#include <stddef.h>
#include <stdint.h>

#define GPUSIM_ERRORS(X)                                                                                  \
    X(ERROR_INVALID_VALUE, 1, "invalid argument")                                                         \
    X(ERROR_OUT_OF_MEMORY, 2, "out of memory")                                                            \
    X(ERROR_NOT_INITIALIZED, 3, "initialization error")                                                   \
    X(ERROR_NO_DEVICE, 100, "no CUDA-capable device is detected")                                         \
    X(ERROR_INVALID_DEVICE, 101, "invalid device ordinal")                                                \
    X(ERROR_INVALID_IMAGE, 200, "device kernel image is invalid")                                         \
    X(ERROR_INVALID_CONTEXT, 201, "invalid device context")                                               \
    X(ERROR_NO_BINARY_FOR_GPU, 209, "no kernel image is available for execution on the device")           \
    X(ERROR_INVALID_PTX, 218, "a PTX JIT compilation failed")                                             \
    X(ERROR_UNSUPPORTED_PTX_VERSION, 222, "the provided PTX was compiled with an unsupported toolchain.") \
    X(ERROR_JIT_COMPILATION_DISABLED, 223, "PTX JIT compilation was disabled")                            \
    X(ERROR_INVALID_HANDLE, 400, "invalid resource handle")                                               \
    X(ERROR_NOT_FOUND, 500, "named symbol not found")                                                     \
    X(ERROR_ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                             \
    X(ERROR_LAUNCH_OUT_OF_RESOURCES, 701, "too many resources requested for launch")                      \
    X(ERROR_LAUNCH_TIMEOUT, 702, "the launch timed out and was terminated")                               \
    X(ERROR_CONTEXT_IS_DESTROYED, 709, "context is destroyed")                                            \
    X(ERROR_MISALIGNED_ADDRESS, 716, "misaligned address")                                                \
    X(ERROR_LAUNCH_FAILED, 719, "unspecified launch failure")                                             \
    X(ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720, "too many blocks in cooperative launch")                   \
    X(ERROR_NOT_SUPPORTED, 801, "operation not supported")                                                \
    X(ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "operation not permitted when stream is capturing")          \
    X(ERROR_STREAM_CAPTURE_INVALIDATED, 901, "operation failed due to a previous error during capture")   \
    X(ERROR_STREAM_CAPTURE_MERGE, 902, "operation would merge separate captures")                         \
    X(ERROR_STREAM_CAPTURE_UNJOINED, 904, "capturing stream has unjoined work")                           \
    X(ERROR_STREAM_CAPTURE_ISOLATION, 905, "dependency created on uncaptured work in another stream")     \
    X(ERROR_STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would depend on a capturing stream")         \
    X(SUCCESS, 0, "no error")
#define GPUSIM_AS_ENUMERATOR(name, code, text) CUDA_##name = (code),
typedef enum { GPUSIM_ERRORS(GPUSIM_AS_ENUMERATOR) } CUresult;

typedef uint64_t CUdeviceptr;
typedef struct Device *CUcontext;
typedef struct Link *CUlinkState;
typedef struct Module *CUmodule;
typedef struct Function *CUfunction;
typedef struct Stream *CUstream;
typedef struct Event *CUevent;
typedef struct Graph *CUgraph; /* An executable one too. */

typedef struct {
    int id;
    _Alignas(8) int value[16];
} CUlaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], dynamic_shared;
    CUstream stream;
    const CUlaunchAttribute *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

#pragma GCC visibility push(default)

/* Presents host memory as memory of a device. Ranges may overlap, and each needs its own unregister. */
CUresult gpusim_register(void *address, size_t bytes, int device);
CUresult gpusim_unregister(void *address);
/* The latest report, or "" if there has been none since the last reset. */
const char *gpusim_last_report(void);
/* Clears the report and every device's sticky fault. */
void gpusim_reset(void);
/* Whether streams and events put the latest work on `later` after all the work so far on `earlier`. */
int gpusim_follows(CUstream later, CUstream earlier);
/* How often the host has waited for a context, a stream or an event. */
int gpusim_host_waits(void);
/* Between these, work is held to the rules of stream capture, and is counted instead of run. */
CUresult gpusim_begin_capture(CUstream stream);
CUresult gpusim_end_capture(CUstream stream, int *node_count);

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult error, const char **name);
CUresult cuGetErrorString(CUresult error, const char **text);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(int *device, int ordinal);
CUresult cuDeviceGetName(char *name, int size, int device);
CUresult cuDeviceGetAttribute(int *value, int attribute, int device);
CUresult cuDeviceTotalMem_v2(size_t *bytes, int device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device);
CUresult cuDevicePrimaryCtxRelease(int device);
CUresult cuDevicePrimaryCtxRelease_v2(int device);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetDevice(int *device);
CUresult cuCtxSynchronize(void);

CUresult cuLinkCreate_v2(unsigned option_count, int *options, void **values, CUlinkState *link);
CUresult cuLinkAddData_v2(CUlinkState link, int kind, void *data, size_t size, const char *name,
                          unsigned option_count, int *options, void **values);
CUresult cuLinkComplete(CUlinkState link, void **cubin, size_t *size);
CUresult cuLinkDestroy(CUlinkState link);
CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned option_count, int *options,
                            void **values);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuModuleUnload(CUmodule module);
CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function);
CUresult cuFuncSetAttribute(CUfunction function, int attribute, int value);
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared);
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_shared,
                        CUstream stream, void **parameters, void **extra);
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra);
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z,
                                   unsigned dynamic_shared, CUstream stream, void **parameters);

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemAllocHost_v2(void **address, size_t bytes);
CUresult cuMemFreeHost(void *address);
CUresult cuMemGetInfo_v2(size_t *available, size_t *total);
CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr address);
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes);
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes);
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count);
CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count);
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream);
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream);
CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address);
CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr address);

/* `map` is 128 bytes, aligned to 64. */
CUresult cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                                int interleave, int swizzle, int promotion, int fill);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamIsCapturing(CUstream stream, int *capture_status);
CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuGraphInstantiate(CUgraph *executable, CUgraph graph, void **bad_node, char *log, size_t log_bytes);
CUresult cuGraphLaunch(CUgraph executable, CUstream stream);
CUresult cuGraphDestroy(CUgraph graph);
CUresult cuGraphExecDestroy(CUgraph executable);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventDestroy_v2(CUevent event);

#pragma GCC visibility pop

#endif
