#include "model/model.h"

enum { MOST_COLUMNS = 65536, MOVED_BLOCK = 1024 };

Trunk add_embedding(Plan *plan, const LanguageModel *model, eft_tensor tokens) {
    const eft_model_config *config = &model->config;
    int64_t rows = tokens.shape[0];
    int64_t width = config->embedding.shape[1];
    Trunk trunk;
    trunk.residual = add_rows(plan, config->residual_dtype, rows, width);
    trunk.normed = add_rows(plan, model->dtype, rows, width);
    int columns = block_for(width, 16, MOST_COLUMNS);
    Invocation launch = {
        .kernel = "model.embed", .grid = {rows, 1, 1}, .warps = block_for(columns / 256, 1, 16)};
    LAUNCH(plan, launch, TENSOR(tokens), TENSOR(config->embedding), TENSOR(model->blocks[0].norm_weight),
           REAL(config->eps), TENSOR(trunk.residual), TENSOR(trunk.normed), CONSTANT(width),
           CONSTANT(columns));
    return trunk;
}

void add_to_trunk(Plan *plan, const LanguageModel *model, int index, const MixerOutput *output,
                  const Trunk *trunk) {
    bool is_last = index + 1 == model->config.block_count;
    MixerOutlet outlet = {
        .residual = trunk->residual,
        .norm_weight = is_last ? model->config.norm_weight : model->blocks[index + 1].norm_weight,
        .eps = model->config.eps,
        .y = trunk->normed,
    };
    add_outlet(plan, output, &outlet);
}

void add_move(Plan *plan, eft_tensor source, eft_tensor source_rows, eft_tensor target,
              eft_tensor target_rows) {
    int64_t count = is_present(&source_rows) ? source_rows.shape[0] : target_rows.shape[0];
    int64_t width = source.shape[1];
    Invocation launch = {.kernel = "model.move_rows", .grid = {count, divide_up(width, MOVED_BLOCK), 1}};
    LAUNCH(plan, launch, TENSOR(source), TENSOR(source_rows), TENSOR(target), TENSOR(target_rows),
           CONSTANT(width), CONSTANT(MOVED_BLOCK));
}
