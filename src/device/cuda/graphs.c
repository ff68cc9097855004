/* CUDA graphs. */
#include "device/cuda/backend.h"

enum { STREAM_NON_BLOCKING = 1 };

static const char recording[] = "record a CUDA graph";

/* In the relaxed mode, neither the work nor any other thread is kept from loading code or allocating. */
static eft_status capture(CudaStream stream, Recorded *work, void *context, Graph *graph) {
    TRY(check_driver(driver.cuStreamBeginCapture(stream, CAPTURE_MODE_RELAXED), recording));
    eft_status status = work(context, stream);
    CudaGraph captured = NULL;
    CudaResult result = driver.cuStreamEndCapture(stream, &captured);
    if (status == EFT_OK && !result)
        result = driver.cuGraphInstantiate(graph, captured, NULL, NULL, 0);
    if (captured)
        driver.cuGraphDestroy(captured);
    return status == EFT_OK ? check_driver(result, recording) : status;
}

/* The default stream cannot be captured, so the work gets one of its own. */
eft_status cuda_record(Device *gpu, Recorded *work, void *context, Graph *graph) {
    *graph = NULL;
    bool was_pushed;
    TRY(enter_gpu(gpu, &was_pushed));
    CudaStream stream;
    eft_status status = check_driver(driver.cuStreamCreate(&stream, STREAM_NON_BLOCKING), recording);
    if (status == EFT_OK) {
        status = capture(stream, work, context, graph);
        driver.cuStreamDestroy(stream);
    }
    leave_gpu(was_pushed);
    return status;
}

eft_status cuda_replay(Device *gpu, Stream stream, Graph graph) {
    eft_status status;
    CALL_ON_GPU(status, gpu, cuGraphLaunch(graph, stream), "launch a CUDA graph");
    return status;
}

void cuda_free_graph(Device *gpu, Graph graph) {
    bool was_pushed;
    if (enter_gpu(gpu, &was_pushed) != EFT_OK)
        return;
    driver.cuGraphExecDestroy(graph);
    leave_gpu(was_pushed);
}
