/* A Mamba2 layer with random weights reads a prompt at once, then decodes a token at a time. Its outputs are
 * checked against those of reading all the tokens at once.
 *
 *     eft_mamba2 [DEVICE]        cpu, cuda or cuda:N; the best device by default
 */
#include <eft.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PROMPT = 100, TOKENS = 120, MODEL = 64, HEADS = 4, HEAD_SIZE = 32, STATE_SIZE = 16, WIDTH = 4 };
/* The input projection gives each token z, then the convolution's channels x, B and C, then dt. */
enum { INNER = HEADS * HEAD_SIZE, CHANNELS = INNER + 2 * STATE_SIZE, PROJECTED = INNER + CHANNELS + HEADS };

static eft_call call;
static void *allocations[32];
static int allocation_count;

static void check(eft_status status) {
    if (status != EFT_OK) {
        (void)fprintf(stderr, "eft_mamba2: %s\n", eft_last_error());
        exit(EXIT_FAILURE);
    }
}

/* A rehearsal tells how much workspace a call needs. A real program would rehearse its largest call once. */
static void grow_workspace(void) {
    if (call.workspace_needed <= call.workspace_bytes)
        return;
    check(eft_synchronize(call.device));
    eft_free(call.device, call.workspace);
    check(eft_allocate(call.device, call.workspace_needed, &call.workspace));
    call.workspace_bytes = call.workspace_needed;
}

#define RUN(name, ...)                                    \
    do {                                                  \
        eft_##name##_arguments arguments = {__VA_ARGS__}; \
        call.is_rehearsal = 1;                            \
        check(eft_##name(&call, &arguments));             \
        grow_workspace();                                 \
        call.is_rehearsal = 0;                            \
        check(eft_##name(&call, &arguments));             \
    } while (0)

#define SHAPE(...) (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((int64_t[]){__VA_ARGS__})

/* A dense fp32 tensor of numbers between `least` and `most`. */
static eft_tensor uniform(float least, float most, int rank, const int64_t *shape) {
    static float numbers[TOKENS * PROJECTED];
    static uint32_t seed = 1;
    eft_tensor tensor = eft_dense(NULL, EFT_FLOAT32, rank, shape);
    size_t count = (size_t)(shape[0] * tensor.strides[0]);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        numbers[i] = least + (most - least) * (float)(seed >> 8) / (1 << 24);
    }
    check(eft_allocate(call.device, count * sizeof(float), &tensor.data));
    check(eft_copy_to_device(call.device, tensor.data, numbers, count * sizeof(float)));
    allocations[allocation_count++] = tensor.data;
    return tensor;
}

/* Tensors take any strides, so each operator gets a view and nothing is copied. This one is of a matrix, from
 * [row, column] on: its axis `token_axis` goes down the rows, and the other axes divide up the columns. */
static eft_tensor view(eft_tensor matrix, int row, int column, int token_axis, int rank,
                       const int64_t *shape) {
    eft_tensor tensor =
        eft_dense((float *)matrix.data + row * matrix.strides[0] + column, EFT_FLOAT32, rank, shape);
    for (int axis = 0; axis < token_axis; axis++)
        tensor.strides[axis] /= shape[token_axis];
    tensor.strides[token_axis] = matrix.strides[0];
    return tensor;
}

typedef struct {
    eft_tensor in_weight, conv_weight, conv_bias, dt_bias, A, D, norm_weight, out_weight;
    eft_tensor projected, convolved, scanned, normal; /* Room for what passes between the operators. */
} Layer;

/* All that a sequence leaves behind, however long it is. */
typedef struct {
    eft_tensor conv, ssm;
} State;

static void prefill(const Layer *layer, const State *state, int count) {
    RUN(conv1d, .x = view(layer->projected, 0, INNER, 2, SHAPE(1, CHANNELS, count)),
        .weight = layer->conv_weight, .bias = layer->conv_bias, .silu = 1,
        .y = view(layer->convolved, 0, 0, 2, SHAPE(1, CHANNELS, count)));
    eft_scan_inputs inputs = {
        .x = view(layer->convolved, 0, 0, 1, SHAPE(1, count, HEADS, HEAD_SIZE)),
        .B = view(layer->convolved, 0, INNER, 1, SHAPE(1, count, 1, STATE_SIZE)),
        .C = view(layer->convolved, 0, INNER + STATE_SIZE, 1, SHAPE(1, count, 1, STATE_SIZE)),
        .dt = view(layer->projected, 0, INNER + CHANNELS, 1, SHAPE(1, count, HEADS)),
        .A = layer->A,
        .D = layer->D,
        .dt_bias = layer->dt_bias,
        .dt_softplus = 1,
    };
    RUN(chunk_scan, inputs, .y = view(layer->scanned, 0, 0, 1, SHAPE(1, count, HEADS, HEAD_SIZE)),
        .final_states = state->ssm);
    /* The convolution's state is its latest inputs. This shifts them in, and its output is not needed. */
    int kept = count < WIDTH - 1 ? count : WIDTH - 1;
    RUN(conv1d_update, .x = view(layer->projected, count - kept, INNER, 2, SHAPE(1, CHANNELS, kept)),
        .conv_state = state->conv, .weight = layer->conv_weight,
        .y = view(layer->convolved, 0, 0, 2, SHAPE(1, CHANNELS, kept)));
}

static void decode(const Layer *layer, const State *state) {
    RUN(conv1d_update, .x = view(layer->projected, 0, INNER, 2, SHAPE(1, CHANNELS, 1)),
        .conv_state = state->conv, .weight = layer->conv_weight, .bias = layer->conv_bias, .silu = 1,
        .y = view(layer->convolved, 0, 0, 2, SHAPE(1, CHANNELS, 1)));
    RUN(state_update, .x = view(layer->convolved, 0, 0, 0, SHAPE(1, HEADS, HEAD_SIZE)),
        .B = view(layer->convolved, 0, INNER, 0, SHAPE(1, 1, STATE_SIZE)),
        .C = view(layer->convolved, 0, INNER + STATE_SIZE, 0, SHAPE(1, 1, STATE_SIZE)),
        .dt = view(layer->projected, 0, INNER + CHANNELS, 0, SHAPE(1, HEADS)), .state = state->ssm,
        .A = layer->A, .D = layer->D, .dt_bias = layer->dt_bias, .dt_softplus = 1,
        .y = view(layer->scanned, 0, 0, 0, SHAPE(1, HEADS, HEAD_SIZE)));
}

/* Takes `count` rows of `in` from `first` on, which are a whole prompt or else one later token. */
static void advance(const Layer *layer, const State *state, eft_tensor in, eft_tensor out, int first,
                    int count) {
    eft_tensor normal = view(layer->normal, 0, 0, 0, SHAPE(count, INNER));
    RUN(matmul, .a = view(in, first, 0, 0, SHAPE(count, MODEL)), .b = layer->in_weight,
        .c = view(layer->projected, 0, 0, 0, SHAPE(count, PROJECTED)));
    if (first == 0)
        prefill(layer, state, count);
    else
        decode(layer, state);
    RUN(gated_norm, .x = view(layer->scanned, 0, 0, 0, SHAPE(count, INNER)),
        .z = view(layer->projected, 0, 0, 0, SHAPE(count, INNER)), .weight = layer->norm_weight, .eps = 1e-5,
        .y = normal);
    RUN(matmul, .a = normal, .b = layer->out_weight, .c = view(out, first, 0, 0, SHAPE(count, MODEL)));
}

static Layer make_layer(void) {
    Layer layer;
    layer.in_weight = uniform(-0.2f, 0.2f, SHAPE(MODEL, PROJECTED));
    layer.conv_weight = uniform(-1, 1, SHAPE(CHANNELS, WIDTH));
    layer.conv_bias = uniform(-0.5f, 0.5f, SHAPE(CHANNELS));
    layer.dt_bias = uniform(-3, -1, SHAPE(HEADS));
    layer.A = uniform(-1, -0.1f, SHAPE(HEADS));
    layer.D = uniform(0.5f, 1, SHAPE(HEADS));
    layer.norm_weight = uniform(0.5f, 1, SHAPE(INNER));
    layer.out_weight = uniform(-0.1f, 0.1f, SHAPE(INNER, MODEL));
    layer.projected = uniform(0, 0, SHAPE(TOKENS, PROJECTED));
    layer.convolved = uniform(0, 0, SHAPE(TOKENS, CHANNELS));
    layer.scanned = uniform(0, 0, SHAPE(TOKENS, INNER));
    layer.normal = uniform(0, 0, SHAPE(TOKENS, INNER));
    return layer;
}

/* Relative, in the L2 norm, over the tokens that were decoded. */
static double measure_error(eft_tensor decoded, eft_tensor whole) {
    static float actual[TOKENS * MODEL], expected[TOKENS * MODEL];
    check(eft_copy_to_host(call.device, actual, decoded.data, sizeof actual));
    check(eft_copy_to_host(call.device, expected, whole.data, sizeof expected));
    double error = 0;
    double norm = 0;
    for (int i = PROMPT * MODEL; i < TOKENS * MODEL; i++) {
        error += (double)(actual[i] - expected[i]) * (actual[i] - expected[i]);
        norm += (double)expected[i] * expected[i];
    }
    return sqrt(error / norm);
}

int main(int argc, char **argv) {
    check(eft_device_get(argc > 1 ? argv[1] : NULL, &call.device));
    Layer layer = make_layer();
    State state = {uniform(0, 0, SHAPE(1, CHANNELS, WIDTH - 1)),
                   uniform(0, 0, SHAPE(1, HEADS, HEAD_SIZE, STATE_SIZE))};
    eft_tensor in = uniform(-1, 1, SHAPE(TOKENS, MODEL));
    eft_tensor decoded = uniform(0, 0, SHAPE(TOKENS, MODEL));
    eft_tensor whole = uniform(0, 0, SHAPE(TOKENS, MODEL));

    advance(&layer, &state, in, decoded, 0, PROMPT);
    for (int token = PROMPT; token < TOKENS; token++)
        advance(&layer, &state, in, decoded, token, 1);

    advance(&layer, &state, in, whole, 0, TOKENS);
    double error = measure_error(decoded, whole);
    printf("%s: a prompt of %d tokens, then %d steps: error %.1e  %s\n", eft_device_name(call.device), PROMPT,
           TOKENS - PROMPT, error, error < 1e-4 ? "ok" : "WRONG");

    eft_free(call.device, call.workspace);
    while (allocation_count)
        eft_free(call.device, allocations[--allocation_count]);
    return error < 1e-4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
