/* A kernel's life, from its source until it is freed. */
#include "launch/kernel.h"

#include "launch/safety.h"

#include <stdlib.h>

uint64_t new_family(void) {
    static _Atomic uint64_t count;
    return ++count;
}

static eft_status fill_kernel(Kernel *kernel, const CompileRequest *request) {
    TRY(lower_request(request, &kernel->lowered));
    TRY(open_safety(kernel));
    return create_variant(kernel, &(Variation){0}, &kernel->plain);
}

eft_status create_kernel_for(Device *device, const CompileRequest *request, Kernel **kernel) {
    *kernel = NULL;
    Kernel *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_FOR_MEMORY();
    made->device = device;
    made->family = new_family();
    init_mutex(&made->lock);
    eft_status status = fill_kernel(made, request);
    if (status == EFT_OK)
        *kernel = made;
    else
        free_kernel(made);
    return status;
}

eft_status create_kernel(Device *device, Options options, SourceReader *read_source, void *context,
                         Kernel **kernel) {
    *kernel = NULL;
    CompileRequest request = {
        .read_source = read_source,
        .context = context,
        .options = options,
        .environment = read_environment(),
    };
    if (options.foreign_capability) {
        const char *refusal = choose_target(options.foreign_capability, 0, &request.target);
        if (refusal)
            return FAIL(EFT_ERROR_ARGUMENT, "%s", refusal);
    } else {
        TRY(device->backend->choose_target(device, &request.environment, &request.target));
    }
    return create_kernel_for(device, &request, kernel);
}

void unload_kernel(Kernel *kernel) {
    const Backend *backend = kernel->device->backend;
    backend->unload(kernel->device, &kernel->plain->module);
    for (Variant *variant = kernel->variants; variant; variant = variant->next)
        backend->unload(kernel->device, &variant->module);
}

void free_kernel(Kernel *kernel) {
    if (!kernel)
        return;
    for (Variant *variant = kernel->variants; variant;) {
        Variant *next = variant->next;
        free_variant(variant);
        variant = next;
    }
    free_variant(kernel->plain);
    close_safety(kernel);
    compiler_free(&kernel->lowered.arena);
    free(kernel);
}
