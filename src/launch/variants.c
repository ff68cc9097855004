/* A kernel's table of variants, and each one's way from open to loaded. The table only grows, at its head, so
 * it is read without a lock. */
#include "launch/kernel.h"

#include <stdlib.h>
#include <string.h>

void free_variant(Variant *variant) {
    if (!variant)
        return;
    compiler_free(&variant->program.arena);
    free(variant->module.binary.storage);
    free(variant->failure_message);
    free((void *)variant->passed);
    free(variant);
}

static eft_status open_variant(Variant *variant, const Lowered *lowered, Variation variation) {
    if (variation.sizes)
        variation.sizes =
            memcpy(variant->sizes, variation.sizes, (size_t)variation.size_count * sizeof(uint64_t));
    TRY(open_program(lowered, &variation, &variant->program));
    const LogWriter *writer = variant->program.log_writer;
    if (!writer || !writer->is_probe)
        return EFT_OK;
    variant->passed = calloc(REMEMBERED_PROBES, sizeof *variant->passed);
    return variant->passed ? EFT_OK : FAIL_FOR_MEMORY();
}

eft_status create_variant(Kernel *kernel, const Variation *variation, Variant **variant) {
    Variant *made = calloc(1, sizeof *made + (size_t)variation->size_count * sizeof(uint64_t));
    if (!made)
        return FAIL_FOR_MEMORY();
    made->device = kernel->device;
    made->module.program = &made->program;
    init_mutex(&made->lock);
    eft_status status = open_variant(made, &kernel->lowered, *variation);
    if (status == EFT_OK)
        *variant = made;
    else
        free_variant(made);
    return status;
}

Variant *search_variants(Kernel *kernel, const Variation *variation) {
    if (is_same_variation(&kernel->plain->program.variation, variation))
        return kernel->plain;
    for (Variant *variant = kernel->variants; variant; variant = variant->next)
        if (is_same_variation(&variant->program.variation, variation))
            return variant;
    return NULL;
}

/* Under the kernel's lock. Another thread may have been first. */
static eft_status add_variant(Kernel *kernel, const Variation *variation, Variant **variant) {
    *variant = search_variants(kernel, variation);
    if (*variant)
        return EFT_OK;
    TRY(create_variant(kernel, variation, variant));
    (*variant)->next = kernel->variants;
    kernel->variants = *variant;
    return EFT_OK;
}

/* The device is opened before any lock is taken, since a forked child may have inherited one that is held. */
eft_status find_variant(Kernel *kernel, const Variation *variation, Variant **variant) {
    *variant = search_variants(kernel, variation);
    if (*variant)
        return EFT_OK;
    TRY(kernel->device->backend->open(kernel->device));
    lock_mutex(&kernel->lock);
    eft_status status = add_variant(kernel, variation, variant);
    unlock_mutex(&kernel->lock);
    return status;
}

static void note_failure(Variant *variant, eft_status status) {
    variant->failure = status;
    variant->failure_message = strdup(eft_last_error());
    shrink_program(&variant->program);
    variant->state = VARIANT_FAILED;
}

eft_status generate_variant(Variant *variant) {
    lock_mutex(&variant->lock);
    eft_status status = generate_program(&variant->program);
    unlock_mutex(&variant->lock);
    return status;
}

int count_instructions(Variant *variant) {
    lock_mutex(&variant->lock);
    int count = variant->module.binary.program.ptx.instruction_count;
    if (variant->state == VARIANT_OPEN) {
        eft_status status = generate_program(&variant->program);
        if (status == EFT_OK)
            count = variant->program.gpu.ptx.instruction_count;
        else
            note_failure(variant, status);
    }
    unlock_mutex(&variant->lock);
    return count;
}

static void build_if_open(Variant *variant) {
    lock_mutex(&variant->lock);
    if (variant->state == VARIANT_OPEN) {
        eft_status status = variant->device->backend->build(variant->device, &variant->module);
        if (status == EFT_OK)
            variant->state = VARIANT_BUILT;
        else
            note_failure(variant, status);
    }
    unlock_mutex(&variant->lock);
}

/* A device that cannot be opened is no failure of the variant's: a full GPU may have room later. */
eft_status build_variant(Variant *variant) {
    if (variant->state == VARIANT_OPEN) {
        TRY(variant->device->backend->open(variant->device));
        build_if_open(variant);
    }
    if (variant->state != VARIANT_FAILED)
        return EFT_OK;
    return variant->failure_message ? FAIL(variant->failure, "%s", variant->failure_message)
                                    : FAIL_FOR_MEMORY();
}

eft_status load_variant(Variant *variant) {
    if (variant->state == VARIANT_LOADED)
        return EFT_OK;
    TRY(build_variant(variant));
    Device *device = variant->device;
    TRY(device->backend->open(device));
    lock_mutex(&variant->lock);
    eft_status status =
        variant->state == VARIANT_LOADED ? EFT_OK : device->backend->load(device, &variant->module);
    if (status == EFT_OK)
        variant->state = VARIANT_LOADED;
    unlock_mutex(&variant->lock);
    return status;
}
