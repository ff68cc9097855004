/* NVIDIA's driver, opened at first use. These are all the calls that eft makes; CUDA 10.2 has those in the
 * table. */
#ifndef EFT_DEVICE_CUDA_DRIVER_H
#define EFT_DEVICE_CUDA_DRIVER_H

#include "base/status.h"

typedef int CudaResult;
typedef uint64_t CudaAddress;
typedef void *CudaContext, *CudaModule, *CudaFunction, *CudaStream, *CudaEvent, *CudaLinker;
typedef void *CudaGraph, *CudaGraphExecutable;

enum { CAPTURE_MODE_RELAXED = 2 }; /* Of CUstreamCaptureMode. */

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct {
    int id;
    union {
        _Alignas(8) char room[64];
        int flag;
    } value;
} CudaLaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    CudaStream stream;
    const CudaLaunchAttribute *attributes;
    unsigned attribute_count;
} CudaLaunch;

/* clang-format off */
/*    name                    symbol's suffix  parameters */
#define EFT_DRIVER_CALLS(X)                                                                                   \
    X(cuInit,                   "",    (unsigned flags))                                                      \
    X(cuDriverGetVersion,       "",    (int *version))                                                        \
    X(cuGetErrorString,         "",    (CudaResult error, const char **text))                                 \
    X(cuDeviceGetCount,         "",    (int *count))                                                          \
    X(cuDeviceGet,              "",    (int *device, int index))                                              \
    X(cuDeviceGetName,          "",    (char *name, int capacity, int device))                                \
    X(cuDeviceGetAttribute,     "",    (int *value, int attribute, int device))                               \
    X(cuDevicePrimaryCtxRetain, "",    (CudaContext *context, int device))                                    \
    X(cuCtxGetCurrent,          "",    (CudaContext *context))                                                \
    X(cuCtxPushCurrent,         "_v2", (CudaContext context))                                                 \
    X(cuCtxPopCurrent,          "_v2", (CudaContext *context))                                                \
    X(cuCtxSynchronize,         "",    (void))                                                                \
    X(cuPointerGetAttribute,    "",    (void *value, int attribute, CudaAddress address))                     \
    X(cuMemAlloc,               "_v2", (CudaAddress *address, size_t bytes))                                  \
    X(cuMemAllocHost,           "_v2", (void **address, size_t bytes))                                        \
    X(cuThreadExchangeStreamCaptureMode, "", (int *mode))                                                     \
    X(cuMemFree,                "_v2", (CudaAddress address))                                                 \
    X(cuMemcpyHtoDAsync,        "_v2", (CudaAddress to, const void *from, size_t bytes, CudaStream stream))   \
    X(cuMemcpyDtoHAsync,        "_v2", (void *to, CudaAddress from, size_t bytes, CudaStream stream))         \
    X(cuMemcpyDtoDAsync,        "_v2", (CudaAddress to, CudaAddress from, size_t bytes, CudaStream stream))   \
    X(cuMemsetD8Async,          "",    (CudaAddress to, unsigned char byte, size_t count, CudaStream stream)) \
    X(cuLinkCreate,             "_v2", (unsigned count, int *options, void **values, CudaLinker *linker))     \
    X(cuLinkAddData,            "_v2", (CudaLinker linker, int kind, const void *data, size_t size,           \
                                        const char *name, unsigned count, int *options, void **values))       \
    X(cuLinkComplete,           "",    (CudaLinker linker, void **cubin, size_t *size))                       \
    X(cuLinkDestroy,            "",    (CudaLinker linker))                                                   \
    X(cuModuleLoadData,         "",    (CudaModule *module, const void *image))                               \
    X(cuModuleGetFunction,      "",    (CudaFunction *function, CudaModule module, const char *name))         \
    X(cuModuleUnload,           "",    (CudaModule module))                                                   \
    X(cuFuncGetAttribute,       "",    (int *value, int attribute, CudaFunction function))                    \
    X(cuFuncSetAttribute,       "",    (CudaFunction function, int attribute, int value))                     \
    X(cuLaunchKernel,           "",    (CudaFunction function, unsigned grid_x, unsigned grid_y,              \
                                        unsigned grid_z, unsigned block_x, unsigned block_y,                  \
                                        unsigned block_z, unsigned shared_bytes, CudaStream stream,           \
                                        void **parameters, void **extra))                                     \
    X(cuLaunchCooperativeKernel, "",   (CudaFunction function, unsigned grid_x, unsigned grid_y,              \
                                        unsigned grid_z, unsigned block_x, unsigned block_y,                  \
                                        unsigned block_z, unsigned shared_bytes, CudaStream stream,           \
                                        void **parameters))                                                   \
    X(cuStreamCreate,           "",    (CudaStream *stream, unsigned flags))                                  \
    X(cuStreamDestroy,          "_v2", (CudaStream stream))                                                   \
    X(cuStreamBeginCapture,     "_v2", (CudaStream stream, int mode))                                         \
    X(cuStreamEndCapture,       "",    (CudaStream stream, CudaGraph *graph))                                 \
    X(cuGraphInstantiate,       "",    (CudaGraphExecutable *executable, CudaGraph graph, void **bad_node,    \
                                        char *log, size_t log_bytes))                                         \
    X(cuGraphLaunch,            "",    (CudaGraphExecutable executable, CudaStream stream))                   \
    X(cuGraphDestroy,           "",    (CudaGraph graph))                                                     \
    X(cuGraphExecDestroy,       "",    (CudaGraphExecutable executable))                                      \
    X(cuStreamSynchronize,      "",    (CudaStream stream))                                                   \
    X(cuStreamIsCapturing,      "",    (CudaStream stream, int *status))                                      \
    X(cuStreamWaitEvent,        "",    (CudaStream stream, CudaEvent event, unsigned flags))                  \
    X(cuEventCreate,            "",    (CudaEvent *event, unsigned flags))                                    \
    X(cuEventRecord,            "",    (CudaEvent event, CudaStream stream))                                  \
    X(cuEventSynchronize,       "",    (CudaEvent event))                                                     \
    X(cuEventElapsedTime,       "",    (float *milliseconds, CudaEvent start, CudaEvent stop))                \
    X(cuEventDestroy,           "_v2", (CudaEvent event))
/* clang-format on */

#define AS_MEMBER(name, suffix, parameters) \
    CudaResult(*name) parameters; // NOLINT(bugprone-macro-parentheses)
typedef struct {
    EFT_DRIVER_CALLS(AS_MEMBER)
    /* From CUDA 12.0 on; else they may be NULL. */
    CudaResult (*cuLaunchKernelEx)(const CudaLaunch *launch, CudaFunction function, void **parameters,
                                   void **extra);
    CudaResult (*cuTensorMapEncodeTiled)(void *map, int type, uint32_t rank, void *base,
                                         const uint64_t *extents, const uint64_t *strides,
                                         const uint32_t *box, const uint32_t *steps, int interleave,
                                         int swizzle, int promotion, int fill);
    int version; /* 12040 for CUDA 12.4. */
    int gpu_count;
} Driver;

/* Written once, by the first open_driver. Its calls may be made once that has found a GPU. */
extern Driver driver;

/* Where there is no driver or no GPU it succeeds, leaving gpu_count at 0. It fails, every time, where there
 * is a driver that does not work. */
eft_status open_driver(void);

/* Fails in a process forked from one that had opened the driver, where any driver call could hang. */
eft_status check_not_forked(void);

/* EFT_OK for a call that succeeded. Otherwise the message begins "cannot " and `action`. */
eft_status check_driver(CudaResult result, const char *action);

#endif
