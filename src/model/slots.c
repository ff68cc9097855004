/* The layout of a slot's record, and what can be done to one as a whole. */
#include "model/model.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

enum { RECORD_ALIGNMENT = 256 };

/* What precedes a saved record. */
typedef struct {
    uint64_t fingerprint;
    int64_t length;
} Header;

/* Gives a tensor the next place in the record. Its address is only an offset, and its axis of slots has no
 * stride, until the record is complete. */
static eft_tensor add_to_record(LanguageModel *model, eft_dtype dtype, int rank, const int64_t *shape) {
    eft_tensor tensor = eft_dense((void *)model->record_bytes, dtype, rank, shape);
    int64_t bytes = count_elements(&tensor) * dtype_bytes(dtype_of(&tensor));
    model->record_bytes += (size_t)divide_up(bytes, RECORD_ALIGNMENT) * RECORD_ALIGNMENT;
    const uint64_t layout[] = {model->fingerprint, dtype, hash_bytes(shape, (size_t)rank * sizeof *shape)};
    model->fingerprint = hash_bytes(layout, sizeof layout);
    return insert_axis(tensor, 0, model->config.slot_count);
}

static void place_in_records(const LanguageModel *model, eft_tensor *tensor) {
    tensor->data = model->records + (uintptr_t)tensor->data;
    tensor->strides[0] = (int64_t)model->record_bytes / dtype_bytes(dtype_of(tensor));
}

static void lay_out_record(LanguageModel *model) {
    for (int i = 0; i < model->config.block_count; i++) {
        const Mixer *mixer = &model->blocks[i].mixer;
        MixerStates *states = &model->blocks[i].states;
        const int64_t inputs[] = {mixer->channels, mixer->conv_width - 1};
        const int64_t state[] = {mixer->heads, mixer->head_size, mixer->state_size};
        states->conv_state = add_to_record(model, model->dtype, COUNT_OF(inputs), inputs);
        states->state = add_to_record(model, model->config.state_dtype, COUNT_OF(state), state);
    }
    model->hidden = add_to_record(model, model->dtype, 1, &model->config.embedding.shape[1]);
}

eft_status open_slots(LanguageModel *model) {
    size_t count = (size_t)model->config.slot_count;
    model->lengths = calloc(count, sizeof *model->lengths);
    model->is_named = calloc(count, sizeof *model->is_named);
    if (!model->lengths || !model->is_named)
        return FAIL_FOR_MEMORY();
    lay_out_record(model);
    Device *device = model->device;
    void *records;
    TRY(device->backend->allocate(device, count * model->record_bytes, &records));
    model->records = records;
    for (int i = 0; i < model->config.block_count; i++) {
        place_in_records(model, &model->blocks[i].states.conv_state);
        place_in_records(model, &model->blocks[i].states.state);
    }
    place_in_records(model, &model->hidden);
    return finish_call(
        model, device->backend->clear(device, model->config.stream, records, count * model->record_bytes));
}

eft_status check_slot(const LanguageModel *model, int slot) {
    if (slot >= 0 && slot < model->config.slot_count)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "there is no slot %d: the model has %d", slot, model->config.slot_count);
}

void forget_names(LanguageModel *model) {
    memset(model->is_named, 0, (size_t)model->config.slot_count * sizeof *model->is_named);
}

eft_status name_slot(LanguageModel *model, int slot) {
    TRY(check_slot(model, slot));
    if (model->is_named[slot])
        return FAIL(EFT_ERROR_ARGUMENT, "slot %d is named twice in one call", slot);
    model->is_named[slot] = true;
    return EFT_OK;
}

static char *record_of(const LanguageModel *model, int slot) {
    return model->records + (size_t)slot * model->record_bytes;
}

static eft_status copy_record(LanguageModel *model, CopyDirection direction, void *to, const void *from) {
    Copy copy = {.direction = direction, .to = to, .from = from, .bytes = model->record_bytes};
    return finish_call(model, model->device->backend->copy(model->device, model->config.stream, copy));
}

eft_status eft_slot_clear(eft_model *model, int slot) {
    TRY(check_slot(model, slot));
    model->lengths[slot] = 0;
    Device *device = model->device;
    return finish_call(model, device->backend->clear(device, model->config.stream, record_of(model, slot),
                                                     model->record_bytes));
}

eft_status eft_slot_fork(eft_model *model, int to, int from) {
    TRY(check_slot(model, to));
    TRY(check_slot(model, from));
    model->lengths[to] = model->lengths[from];
    return to == from ? EFT_OK
                      : copy_record(model, COPY_ON_DEVICE, record_of(model, to), record_of(model, from));
}

size_t eft_slot_bytes(const eft_model *model) {
    return sizeof(Header) + model->record_bytes;
}

static eft_status check_saved_size(const LanguageModel *model, size_t bytes) {
    if (bytes == eft_slot_bytes(model))
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "a slot of this model is saved in %zu bytes, and not in %zu",
                eft_slot_bytes(model), bytes);
}

eft_status eft_slot_save(eft_model *model, int slot, void *saved, size_t bytes) {
    TRY(check_slot(model, slot));
    TRY(check_saved_size(model, bytes));
    Header header = {.fingerprint = model->fingerprint, .length = model->lengths[slot]};
    memcpy(saved, &header, sizeof header);
    return copy_record(model, COPY_FROM_DEVICE, (char *)saved + sizeof header, record_of(model, slot));
}

eft_status eft_slot_restore(eft_model *model, int slot, const void *saved, size_t bytes) {
    TRY(check_slot(model, slot));
    TRY(check_saved_size(model, bytes));
    Header header;
    memcpy(&header, saved, sizeof header);
    if (header.fingerprint != model->fingerprint || header.length < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "this was not saved from a slot of the same shapes and dtypes");
    model->lengths[slot] = header.length;
    return copy_record(model, COPY_TO_DEVICE, record_of(model, slot), (const char *)saved + sizeof header);
}
