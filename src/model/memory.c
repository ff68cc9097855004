#include "model/model.h"

#include <stdlib.h>

eft_status reserve(LanguageModel *model, Reservation *reservation, size_t bytes) {
    if (bytes <= reservation->bytes)
        return EFT_OK;
    Device *device = model->device;
    if (reservation->start)
        device->backend->free_after(device, model->config.stream, reservation->start);
    *reservation = (Reservation){0};
    void *start;
    TRY(device->backend->allocate(device, bytes, &start));
    *reservation = (Reservation){.start = start, .bytes = bytes};
    return EFT_OK;
}

eft_status reserve_workspace(LanguageModel *model, const Plan *plan) {
    if (plan->workspace_bytes > model->workspace.bytes)
        free_steppers(model);
    return reserve(model, &model->workspace, plan->workspace_bytes);
}

void free_steppers(LanguageModel *model) {
    while (model->steppers) {
        Stepper *stepper = model->steppers;
        model->steppers = stepper->next;
        if (stepper->graph)
            model->device->backend->free_graph(model->device, stepper->graph);
        close_plan(&stepper->plan);
        free(stepper);
    }
}

eft_status finish_call(LanguageModel *model, eft_status status) {
    eft_status waited = model->device->backend->wait_for_stream(model->device, model->config.stream);
    return waited == EFT_OK ? status : waited;
}
