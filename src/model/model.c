/* Making and freeing a model. */
#include "model/model.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_SLOTS = 32768, MAX_TOKENS = 1 << 24 /* Sampling counts them in fp32. */ };

#define Arguments eft_model_config
const Field config_fields[] = {
    TENSOR_FIELD(embedding, "tokens model_width", 0),
    TENSOR_FIELD(norm_weight, "model_width", 0),
    TENSOR_FIELD(head.weight, "choices model_width", MAY_BE_INT8),
    TENSOR_FIELD(head.scales, "choices", OPTIONAL),
    TENSOR_FIELD(head.bias, "choices", OPTIONAL),
    FIELD(eps, FIELD_REAL),
    {0},
};
#undef Arguments

#define Arguments eft_block
const Field block_fields[] = {
    MIXER_FIELDS,
    {.name = "block.norm_weight",
     .offset = offsetof(Arguments, norm_weight),
     .kind = FIELD_TENSOR,
     .axes = "model_width"},
    {0},
};
#undef Arguments

static eft_status check_weight_dtype(const char *name, const eft_linear *linear,
                                     const eft_model_config *config) {
    if (linear->weight.dtype == EFT_INT8 || linear->weight.dtype == config->embedding.dtype)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "%s.weight must have the dtype of the embedding, or int8", name);
}

static bool is_float_or_absent(eft_dtype dtype) {
    return dtype == EFT_ABSENT || dtype == EFT_FLOAT32 || dtype == EFT_FLOAT16 || dtype == EFT_BFLOAT16;
}

static eft_status check_config(const eft_model_config *config) {
    TRY(check_fields(config_fields, config));
    TRY(check_weight_dtype("head", &config->head, config));
    long long choices = config->head.weight.shape[0];
    long long most = clamped(config->embedding.shape[0], 0, MAX_TOKENS);
    if (choices < 1 || choices > most)
        return FAIL(EFT_ERROR_ARGUMENT, "head.weight must have from 1 to %lld rows, but has %lld", most,
                    choices);
    if (config->block_count < 1 || !config->blocks)
        return FAIL(EFT_ERROR_ARGUMENT, "a model needs at least one block");
    if (config->slot_count < 1 || config->slot_count > MAX_SLOTS)
        return FAIL(EFT_ERROR_ARGUMENT, "slot_count must be from 1 to %d, but is %d", MAX_SLOTS,
                    config->slot_count);
    if (!is_float_or_absent(config->state_dtype) || !is_float_or_absent(config->residual_dtype))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "state_dtype and residual_dtype must be float32, float16 or bfloat16");
    return EFT_OK;
}

static eft_status open_block(const eft_model_config *config, const eft_block *given, ModelBlock *block) {
    TRY(check_fields(block_fields, given));
    TRY(check_weight_dtype("in_proj", &given->mixer.in_proj, config));
    TRY(check_weight_dtype("out_proj", &given->mixer.out_proj, config));
    TRY(open_mixer(&given->mixer, &block->mixer));
    block->norm_weight = given->norm_weight;
    if (block->mixer.model_width != config->embedding.shape[1])
        return FAIL(EFT_ERROR_ARGUMENT, "its width is %lld, but the embedding's is %lld",
                    (long long)block->mixer.model_width, (long long)config->embedding.shape[1]);
    return EFT_OK;
}

static eft_status blame_block(eft_status status, int index) {
    char cause[1024];
    snprintf(cause, sizeof cause, "%s", eft_last_error());
    return FAIL(status, "in block %d, %s", index, cause);
}

static eft_status open_model(LanguageModel *model, const eft_model_config *given) {
    eft_model_config *config = &model->config;
    config->blocks = NULL;
    config->state_dtype = config->state_dtype ? config->state_dtype : EFT_FLOAT32;
    config->residual_dtype = config->residual_dtype ? config->residual_dtype : EFT_FLOAT32;
    model->blocks = calloc((size_t)config->block_count, sizeof *model->blocks);
    if (!model->blocks)
        return FAIL_FOR_MEMORY();
    for (int i = 0; i < config->block_count; i++) {
        eft_status status = open_block(config, &given->blocks[i], &model->blocks[i]);
        if (status != EFT_OK)
            return blame_block(status, i);
    }

    Plan plan;
    TRY(open_plan(model->device, config->stream, &plan));
    model->dtype = activation_dtype(&plan, config->embedding.dtype);
    model->generation = plan.generation;
    close_plan(&plan);
    return open_slots(model);
}

eft_status eft_model_create(eft_device *device, const eft_model_config *config, eft_model **made) {
    *made = NULL;
    TRY(check_config(config));
    LanguageModel *model = malloc(sizeof *model);
    if (!model)
        return FAIL_FOR_MEMORY();
    *model = (LanguageModel){.device = device, .config = *config};
    eft_status status = open_model(model, config);
    if (status == EFT_OK)
        *made = model;
    else
        eft_model_free(model);
    return status;
}

void eft_model_free(eft_model *model) {
    if (!model)
        return;
    free_steppers(model);
    void *memories[] = {model->records, model->workspace.start, model->prompts.start, model->rows.start};
    for (int i = 0; i < COUNT_OF(memories); i++)
        if (memories[i])
            model->device->backend->free_after(model->device, NULL, memories[i]);
    free(model->blocks);
    free(model->lengths);
    free(model->is_named);
    free(model);
}
