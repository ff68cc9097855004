#include "graphs.h"

struct Graph {
    Handle handle;
    Launch *launches;
    int count;
};

void run_launch(const Launch *launch) {
    char report[MESSAGE_SIZE];
    CUresult outcome = run_kernel(launch, report);
    if (outcome)
        record_fault(outcome, report);
}

CUgraph create_graph(void) {
    return create_handle(HANDLE_GRAPH, sizeof(struct Graph));
}

void add_node(CUgraph graph, const Launch *launch) {
    size_t bytes = launch->kernel->parameter_bytes;
    graph->launches = must_have(realloc(graph->launches, (size_t)(graph->count + 1) * sizeof *launch));
    Launch *node = &graph->launches[graph->count++];
    *node = *launch;
    node->parameters = memcpy(must_have(malloc(bytes + 1)), launch->parameters, bytes);
}

int count_launches(CUgraph graph) {
    return graph ? graph->count : 0;
}

static CUresult instantiate(CUgraph *executable, CUgraph graph) {
    if (!is_handle(graph, HANDLE_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    *executable = create_graph();
    for (int i = 0; i < graph->count; i++)
        add_node(*executable, &graph->launches[i]);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraph *executable, CUgraph graph, void **bad_node, char *log,
                            size_t log_bytes) {
    if (bad_node || log || log_bytes)
        return CUDA_ERROR_NOT_SUPPORTED;
    IN_CONTEXT(instantiate(executable, graph));
}

static CUresult replay(CUgraph graph, CUstream stream) {
    if (!is_handle(graph, HANDLE_GRAPH) || graph->handle.device != current_device())
        return CUDA_ERROR_INVALID_VALUE;
    CUresult status = queue_work(stream);
    if (status || is_captured(stream))
        return status;
    for (int i = 0; i < graph->count && !current_device()->fault; i++)
        run_launch(&graph->launches[i]);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraph executable, CUstream stream) {
    IN_CONTEXT(replay(executable, stream));
}

CUresult cuGraphDestroy(CUgraph graph) {
    lock_driver();
    if (is_handle(graph, HANDLE_GRAPH)) {
        for (int i = 0; i < graph->count; i++)
            free((void *)graph->launches[i].parameters);
        free(graph->launches);
    }
    return unlock_driver(destroy_handle(graph, HANDLE_GRAPH));
}

CUresult cuGraphExecDestroy(CUgraph executable) {
    return cuGraphDestroy(executable);
}
