/* Decodes from a small Mamba2 language model, with no Python. It reads a prompt once, forks it, and continues
 * the copies side by side.
 *
 *     eft_generate [DEVICE]
 *
 * The weights are random. A real program would take them from a checkpoint. */
#include <eft.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 100, WIDTH = 32, DEPTH = 2, HEADS = 4, HEAD_SIZE = 16, STATE_SIZE = 16, CONV_WIDTH = 4 };
enum { INNER = HEADS * HEAD_SIZE, CHANNELS = INNER + 2 * STATE_SIZE };
enum { SLOTS = 3, STEPS = 12, MOST_WEIGHTS = 32 };

static eft_device *device;
static void *weights[MOST_WEIGHTS];
static int weight_count;

static void check(eft_status status) {
    if (status == EFT_OK)
        return;
    fprintf(stderr, "%s\n", eft_last_error());
    exit(EXIT_FAILURE);
}

/* From -0.5 to 0.5. */
static float draw_number(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 24) - 0.5f;
}

static eft_tensor make_weight(int rank, const int64_t *shape, float mean) {
    size_t count = (size_t)(rank == 2 ? shape[0] * shape[1] : shape[0]);
    float *numbers = malloc(count * sizeof *numbers);
    if (!numbers)
        exit(EXIT_FAILURE);
    for (size_t i = 0; i < count; i++)
        numbers[i] = mean + draw_number();
    void **memory = &weights[weight_count++];
    check(eft_allocate(device, count * sizeof *numbers, memory));
    check(eft_copy_to_device(device, *memory, numbers, count * sizeof *numbers));
    free(numbers);
    return eft_dense(*memory, EFT_FLOAT32, rank, shape);
}

static eft_tensor make_matrix(int64_t rows, int64_t columns) {
    return make_weight(2, (int64_t[]){rows, columns}, 0);
}

static eft_tensor make_vector(int64_t size, float mean) {
    return make_weight(1, &size, mean);
}

static eft_block make_block(void) {
    eft_block block = {.mixer = {.groups = 1, .eps = 1e-5}};
    eft_mixer *mixer = &block.mixer;
    block.norm_weight = make_vector(WIDTH, 1);
    mixer->in_proj.weight = make_matrix(INNER + CHANNELS + HEADS, WIDTH);
    mixer->conv_weight = make_matrix(CHANNELS, CONV_WIDTH);
    mixer->dt_bias = make_vector(HEADS, -2);
    mixer->A_log = make_vector(HEADS, 0);
    mixer->D = make_vector(HEADS, 1);
    mixer->norm_weight = make_vector(INNER, 1);
    mixer->out_proj.weight = make_matrix(WIDTH, INNER);
    return block;
}

static eft_model *make_model(void) {
    eft_block blocks[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        blocks[i] = make_block();
    eft_model_config config = {.blocks = blocks, .block_count = DEPTH, .eps = 1e-5, .slot_count = SLOTS};
    config.embedding = make_matrix(TOKENS, WIDTH);
    config.norm_weight = make_vector(WIDTH, 1);
    config.head.weight = config.embedding;
    eft_model *model;
    check(eft_model_create(device, &config, &model));
    return model;
}

static void print_tokens(const char *label, const int32_t *tokens) {
    printf("%s:", label);
    for (int step = 0; step < STEPS; step++)
        printf(" %d", tokens[step]);
    printf("\n");
}

int main(int count, char **words) {
    check(eft_device_get(count > 1 ? words[1] : NULL, &device));
    eft_model *model = make_model();

    const int32_t prompt[] = {7, 3, 41, 9, 12};
    check(eft_prefill(model, &(eft_prompt){.slot = 0, .tokens = prompt, .token_count = 5}, 1));
    check(eft_slot_fork(model, 1, 0));
    check(eft_slot_fork(model, 2, 0));

    const eft_sampling sequences[] = {{.slot = 0}, {.slot = 1, .temperature = 2, .top_p = 0.9, .seed = 1}};
    int32_t together[2][STEPS];
    check(eft_decode(
        model,
        &(eft_decoding){.sequences = sequences, .sequence_count = 2, .steps = STEPS, .tokens = *together}));
    print_tokens("greedy", together[0]);
    print_tokens("sampled", together[1]);

    /* A sequence does not depend on its neighbours, or on how its steps are cut into calls. */
    int32_t alone[STEPS];
    eft_sampling sampling = sequences[1];
    sampling.slot = 2;
    for (int step = 0; step < STEPS; step++)
        check(eft_decode(
            model, &(eft_decoding){
                       .sequences = &sampling, .sequence_count = 1, .steps = 1, .tokens = &alone[step]}));
    print_tokens("alone", alone);

    eft_model_free(model);
    for (int i = 0; i < weight_count; i++)
        eft_free(device, weights[i]);
    int differs = memcmp(alone, together[1], sizeof alone) != 0;
    puts(differs ? "FAILED" : "ok");
    return differs;
}
