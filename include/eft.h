/* eft compiles kernels written in Triton's language and runs them on NVIDIA GPUs and on the CPU.
 *
 * Any thread may call any function, and several may launch one kernel at once. A function that can fail
 * returns a status; eft_last_error then says why. No pointer may be NULL unless its comment says so. The
 * library never exits, and prints only for a kernel that prints or is checked. docs/c-api.md is the guide. */
#ifndef EFT_H
#define EFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EFT_API __attribute__((visibility("default")))

/* Later versions may add errors. */
typedef enum {
    EFT_OK = 0,
    EFT_ERROR_ARGUMENT = 1,      /* The call itself is wrong. */
    EFT_ERROR_COMPILE = 2,       /* The kernel is wrong or unsupported. */
    EFT_ERROR_STATIC_ASSERT = 3, /* A tl.static_assert failed. */
    EFT_ERROR_RESOURCES = 4,     /* The kernel needs more shared memory or registers than the device has. */
    EFT_ERROR_ASSEMBLER = 5,     /* The driver refused the generated PTX. */
    EFT_ERROR_DEVICE = 6,        /* There is no such device, or its driver failed. */
    EFT_ERROR_FAULT = 7,         /* A running kernel did something illegal. */
    EFT_ERROR_MEMORY = 8,        /* The host or the device is out of memory. */
    EFT_ERROR_INTERNAL = 9       /* A bug in eft. */
} eft_status;

typedef struct eft_device eft_device;
typedef struct eft_kernel eft_kernel;

/* One run-time argument. Set the member that suits its type in the signature; eft narrows it. */
typedef union {
    const void *pointer;
    int64_t integer;
    double real;
} eft_value;

/* Such as "0.1.0". */
EFT_API const char *eft_version(void);

/* The message of the calling thread's latest failure, valid until its next call into eft. Never NULL. */
EFT_API const char *eft_last_error(void);

/* Devices. */

/* Gives 0 where there is no driver, and fails where there is one that does not work. */
EFT_API eft_status eft_gpu_count(int *count);

/* `name` is "cpu", "cuda" or "cuda:N"; NULL gives the first GPU, or the CPU if there is none. A device lasts
 * as long as the process. A GPU is used through its primary context, so its memory and streams are shared
 * with the CUDA runtime. The calling thread's current context is always left as it was. */
EFT_API eft_status eft_device_get(const char *name, eft_device **device);

/* Such as "NVIDIA H100 80GB HBM3" or "CPU". */
EFT_API const char *eft_device_name(const eft_device *device);

/* The memory is aligned to 256 bytes and not initialised. Launches take memory from any other source too. */
EFT_API eft_status eft_allocate(eft_device *device, size_t bytes, void **memory);
/* Takes NULL. */
EFT_API void eft_free(eft_device *device, void *memory);

/* Both wait for the device's earlier work, and return when the copy is done. */
EFT_API eft_status eft_copy_to_device(eft_device *device, void *to, const void *from, size_t bytes);
EFT_API eft_status eft_copy_to_host(eft_device *device, void *to, const void *from, size_t bytes);

/* Waits for all work on the device. A kernel's fault on a GPU shows here or in a later call. */
EFT_API eft_status eft_synchronize(eft_device *device);

/* Kernels. */

/* Compiles the function `name` of `source`, the text of a Python file; `path`, which may be NULL, is what
 * messages call it.
 *
 * `signature` has an entry for each parameter, as in "*fp16:16,*fp32,i32:16,128". An entry is a type, with
 * ":16" to promise that 16 divides the number or address, or else a constant: a number, True, False, None, a
 * quoted string or a dtype such as tl.float16. docs/command.md has the whole grammar.
 *
 * `options` is NULL or a list such as "num_warps=8,num_stages=4". It also takes maxnreg, num_cpu_threads,
 * wide_addresses=1, which a kernel needs if an array has 2^31 elements or more, and
 * launch_cooperative_grid=1, under which all the programs of a grid run at once or the launch fails.
 *
 * On EFT_OK the caller owns *kernel; otherwise it is NULL. */
EFT_API eft_status eft_compile(eft_device *device, const char *path, const char *source, const char *name,
                               const char *signature, const char *options, eft_kernel **kernel);

/* Runs grid[0] x grid[1] x grid[2] programs. There is an argument for each type in the signature, and none
 * for a constant. On a GPU the launch is queued on `stream`, a CUstream or cudaStream_t, NULL being the
 * default one. On the CPU `stream` is ignored and the call returns when the kernel is done. */
EFT_API eft_status eft_launch(eft_kernel *kernel, void *stream, const uint32_t grid[3],
                              const eft_value *arguments, int argument_count);

/* Launches `repeats` times and gives the median time of one launch; on a GPU, with a cold L2 cache. */
EFT_API eft_status eft_time(eft_kernel *kernel, void *stream, const uint32_t grid[3],
                            const eft_value *arguments, int argument_count, int repeats,
                            double *milliseconds);

/* One way to compile and launch a kernel. */
typedef struct {
    const char *signature, *options; /* As for eft_compile. */
    uint32_t grid[3];
} eft_config;

/* Some of a device's memory. */
typedef struct {
    void *start;
    size_t bytes;
} eft_span;

typedef struct {
    const char *path, *source, *name; /* As for eft_compile. */
    const eft_config *configs;        /* Their signatures list the same run-time arguments. */
    int config_count;
    void *stream; /* As for eft_launch, but it must not be under capture. */
    const eft_value *arguments;
    int argument_count;
    const eft_span *restored; /* Put back after each trial. List what the kernel both reads and writes. */
    int restored_count;
} eft_tuning;

/* Compiles the configs in parallel, times them, and gives the index and the kernel of the quickest, which the
 * caller then owns and launches. One that fails a tl.static_assert or does not fit the device is skipped.
 * The winner is kept on disk, so the same configs with the same integer arguments are timed only once. */
EFT_API eft_status eft_tune(eft_device *device, const eft_tuning *tuning, int *winner, eft_kernel **kernel);

/* Waits for the device first. Takes NULL. */
EFT_API void eft_kernel_free(eft_kernel *kernel);

/* Built-in operators.
 *
 * Each takes a call and a struct of arguments, which should start zeroed: an optional tensor that is left so
 * is absent. The caller owns all memory, outputs and state included. Tensors may have any strides and any mix
 * of the float dtypes, but an output may overlap no other argument. Kernels are compiled at first use.
 * Results repeat bit for bit on one device. docs/ops.md has the formulas. */

typedef enum {
    EFT_ABSENT = 0,
    EFT_FLOAT32 = 1,
    EFT_FLOAT16 = 2,
    EFT_BFLOAT16 = 3,
    EFT_INT32 = 4,
    EFT_INT64 = 5,
    EFT_INT8 = 6 /* Only for the weight of an eft_linear. */
} eft_dtype;

enum { EFT_MAX_RANK = 6 };

typedef struct {
    void *data; /* In the device's memory. */
    eft_dtype dtype;
    int rank;
    int64_t shape[EFT_MAX_RANK];
    int64_t strides[EFT_MAX_RANK]; /* In elements. */
} eft_tensor;

/* A dense row-major tensor. */
EFT_API eft_tensor eft_dense(void *data, eft_dtype dtype, int rank, const int64_t *shape);

/* Where an operator runs. One thread at a time may use a call. */
typedef struct {
    eft_device *device;
    void *stream; /* As for eft_launch. */
    /* Scratch memory on the device, aligned to 16 bytes, which the operator uses until its kernels are done.
     */
    void *workspace;
    size_t workspace_bytes;
    /* If nonzero, the arguments are checked and the kernels compiled, but nothing runs. */
    int is_rehearsal;
    /* Set by the operator, in a rehearsal too. With a smaller workspace it fails, and runs nothing. */
    size_t workspace_needed;
} eft_call;

/* Mamba2's scan, h[t] = exp(dt[t] A) h[t-1] + dt[t] x[t] B[t] and y[t] = (h[t] C[t] + D x[t]) silu(z[t]).
 * Bi-Mamba2's adds the same scan from the last token to the first. See docs/scans.md. */
typedef struct {
    eft_tensor x;    /* (batch, length, heads, head_size) */
    eft_tensor dt;   /* (batch, length, heads) */
    eft_tensor A;    /* (heads) */
    eft_tensor B, C; /* (batch, length, groups, state_size) */
    /* The rest are optional. */
    eft_tensor D;       /* (heads) or (heads, head_size) */
    eft_tensor z;       /* Like x. */
    eft_tensor dt_bias; /* (heads) */
    /* (batch, heads, head_size, state_size). With cu_seqlens, Mamba2's forward pass also takes one for each
     * sequence. */
    eft_tensor initial_states, reverse_initial_states;
    /* A packed sequence begins wherever seq_idx changes, and at each entry of cu_seqlens. The latter needs a
     * batch of 1, and must rise from 0 to the length: otherwise the results are unspecified. */
    eft_tensor seq_idx;    /* (batch, length). Negative for padding, which leaves a final state of 0. */
    eft_tensor cu_seqlens; /* (sequences + 1) */
    /* dt gets its bias, then softplus, then these limits, which are 0 and infinity without has_dt_limit. */
    int dt_softplus, has_dt_limit;
    double dt_min, dt_max;
    int is_bidirectional;
    int allow_tf32; /* For products in fp32. */
} eft_scan_inputs;

typedef struct {
    eft_scan_inputs inputs;
    /* Outputs. All but y are optional. */
    eft_tensor y;                                  /* Like x. */
    eft_tensor final_states, reverse_final_states; /* Like initial_states. */
    eft_tensor varlen_states; /* (sequences, heads, head_size, state_size): the state that each ends in. */
} eft_chunk_scan_arguments;
EFT_API eft_status eft_chunk_scan(eft_call *call, const eft_chunk_scan_arguments *arguments);

/* The states that Mamba2's scan passes through, for a cache of prefixes. The batch must be 1. */
typedef struct {
    eft_scan_inputs inputs;
    eft_tensor positions; /* (count) numbers of tokens, which never fall */
    eft_tensor states;    /* Output, (count, heads, head_size, state_size): the state after so many. */
} eft_scan_states_arguments;
EFT_API eft_status eft_scan_states(eft_call *call, const eft_scan_states_arguments *arguments);

typedef struct {
    eft_scan_inputs inputs;
    eft_tensor dy, dfinal_states, dreverse_final_states; /* The last two are optional. */
    /* Outputs, one for each of those inputs that is present. */
    eft_tensor dx, ddt, dA, dB, dC, dD, dz, ddt_bias, dinitial_states, dreverse_initial_states;
} eft_chunk_scan_backward_arguments;
EFT_API eft_status eft_chunk_scan_backward(eft_call *call,
                                           const eft_chunk_scan_backward_arguments *arguments);

/* The two above, where the first saves the state that enters each chunk, and the second need not find it.
 * That is only for bf16 on a GPU from sm_80, and packed only on sm_90. Else the tensor is left alone. */
typedef struct {
    eft_chunk_scan_arguments scan;
    /* Output; optional. Dense bf16, of shape (batch, length / 64 rounded up, directions * heads * P * N).
     * P is head_size, padded to 16, to 32 or to a multiple of 64. N is state_size, padded to a power of two
     * from 16 to 128, or to a multiple of 256. */
    eft_tensor saved_states;
} eft_chunk_scan_saving_arguments;
EFT_API eft_status eft_chunk_scan_saving(eft_call *call, const eft_chunk_scan_saving_arguments *arguments);

typedef struct {
    eft_chunk_scan_backward_arguments scan;
    eft_tensor saved_states;
} eft_chunk_scan_saving_backward_arguments;
EFT_API eft_status eft_chunk_scan_saving_backward(eft_call *call,
                                                  const eft_chunk_scan_saving_backward_arguments *arguments);

/* y = rms_norm(x * silu(z)) * weight + bias, or with norm_before_gate (rms_norm(x) * weight + bias) *
 * silu(z). Each run of group_size channels is normalised on its own; 0 means all of them. */
typedef struct {
    eft_tensor x, z;         /* (rows, channels); z is optional */
    eft_tensor weight, bias; /* (channels); bias is optional */
    double eps;
    int64_t group_size;
    int norm_before_gate;
    eft_tensor y; /* Output, like x. */
} eft_gated_norm_arguments;
EFT_API eft_status eft_gated_norm(eft_call *call, const eft_gated_norm_arguments *arguments);

/* A backward operator takes the forward one's inputs and the gradients of its outputs. It overwrites the
 * gradient of each input that is present. */
typedef struct {
    eft_tensor x, z, weight, bias;
    double eps;
    int64_t group_size;
    int norm_before_gate;
    eft_tensor dy;
    eft_tensor dx, dz, dweight, dbias;
} eft_gated_norm_backward_arguments;
EFT_API eft_status eft_gated_norm_backward(eft_call *call,
                                           const eft_gated_norm_backward_arguments *arguments);

/* The same, for a caller that has not kept y and needs it too. */
typedef struct {
    eft_gated_norm_backward_arguments backward;
    eft_tensor y; /* Output, like x; optional */
} eft_gated_norm_replay_arguments;
EFT_API eft_status eft_gated_norm_replay(eft_call *call, const eft_gated_norm_replay_arguments *arguments);

/* total = x + residual, and y = total / rms(total) * weight + bias, for each row. */
typedef struct {
    eft_tensor x, residual;  /* (rows, channels); the second is optional */
    eft_tensor weight, bias; /* (channels); the second is optional */
    double eps;
    int subtracts_mean;  /* As a layer norm does. */
    eft_tensor y, total; /* Outputs, like x; the second is optional */
    /* Outputs; both or neither. y before its weight, and for each row 1 / rms. */
    eft_tensor normal, factors;
} eft_add_norm_arguments;
EFT_API eft_status eft_add_norm(eft_call *call, const eft_add_norm_arguments *arguments);

typedef struct {
    eft_tensor kept, factors; /* The forward pass's total alone, or its normal and its factors. */
    eft_tensor weight;
    double eps;
    int subtracts_mean;
    eft_tensor dy, dtotal;     /* The second is optional. */
    eft_tensor dx, dresidual;  /* The second is optional, and only of use in another dtype. */
    eft_tensor dweight, dbias; /* The second is optional. */
} eft_add_norm_backward_arguments;
EFT_API eft_status eft_add_norm_backward(eft_call *call, const eft_add_norm_backward_arguments *arguments);

/* A depthwise convolution: y[t] = bias + the sum over k of weight[k] * x[t + lookahead - (width - 1) + k],
 * and then SiLU if asked. It is causal with a lookahead of 0, and centred with width / 2. */
typedef struct {
    eft_tensor x;       /* (batch, channels, length); fastest if channels have stride 1 */
    eft_tensor weight;  /* (channels, width) */
    eft_tensor bias;    /* (channels); optional */
    eft_tensor seq_idx; /* (batch, length) integers; optional. Nothing crosses a change in them, and where
                           they are negative y is 0. */
    /* (batch, channels, width - 1 - lookahead); optional. What precedes x. With a batch of 1 there may
     * instead be several, of which seq_idx picks what precedes each sequence. */
    eft_tensor initial_states;
    int64_t lookahead;
    int silu;
    eft_tensor y; /* Output, like x. */
} eft_conv1d_arguments;
EFT_API eft_status eft_conv1d(eft_call *call, const eft_conv1d_arguments *arguments);

typedef struct {
    eft_tensor x, weight, bias, seq_idx, initial_states;
    int64_t lookahead;
    int silu;
    eft_tensor dy;
    eft_tensor dx, dweight, dbias, dinitial_states;
} eft_conv1d_backward_arguments;
EFT_API eft_status eft_conv1d_backward(eft_call *call, const eft_conv1d_backward_arguments *arguments);

/* The causal convolution of a few more steps. They join conv_state, which holds the latest inputs. */
typedef struct {
    eft_tensor x;          /* (batch, channels, length) */
    eft_tensor conv_state; /* (slots, channels, width - 1 or more), oldest first; updated */
    eft_tensor weight, bias;
    /* (batch) integers; optional. The steps so far: the state is then a ring, and x goes in at this index. */
    eft_tensor cache_seqlens;
    /* (batch) distinct integers; optional. Each row's slot. A row with no such slot gets zeros. */
    eft_tensor conv_state_indices;
    int silu;
    eft_tensor y; /* Output, like x. */
} eft_conv1d_update_arguments;
EFT_API eft_status eft_conv1d_update(eft_call *call, const eft_conv1d_update_arguments *arguments);

/* One step of Mamba's recurrence. With dt = softplus(dt + dt_bias), clamped:
 * state = exp(dt * A) * state + dt * x * B, and y = (state . C + D * x) * silu(z). */
typedef struct {
    eft_tensor x, z;                /* (batch, heads, head_size); z is optional */
    eft_tensor state;               /* (slots, heads, head_size, state_size); updated */
    eft_tensor dt;                  /* (batch, heads), or like x */
    eft_tensor A;                   /* (heads) or (heads, head_size, state_size) */
    eft_tensor B, C;                /* (batch, groups, state_size) */
    eft_tensor D, dt_bias;          /* (heads) or (heads, head_size); optional */
    eft_tensor state_batch_indices; /* As conv_state_indices above. */
    int dt_softplus;
    double dt_min, dt_max; /* Both 0 for no limit. */
    eft_tensor y;          /* Output, like x. */
} eft_state_update_arguments;
EFT_API eft_status eft_state_update(eft_call *call, const eft_state_update_arguments *arguments);

/* The two updates above for a draft of several tokens, as in speculative decoding. Every token gets its
 * output, but a row's state takes only its first `accepted` tokens. So accept none to verify a draft, and
 * call again to keep what was right. */
typedef struct {
    eft_conv1d_update_arguments update;
    eft_tensor accepted; /* (batch) integers; optional. Without it, all are. */
} eft_conv1d_draft_arguments;
EFT_API eft_status eft_conv1d_draft(eft_call *call, const eft_conv1d_draft_arguments *arguments);

typedef struct {
    eft_state_update_arguments update; /* x, z, dt, B, C and y have an axis of length after the batch. */
    eft_tensor accepted;
} eft_state_draft_arguments;
EFT_API eft_status eft_state_draft(eft_call *call, const eft_state_draft_arguments *arguments);

/* y = (weight @ x) * scales + bias. */
typedef struct {
    eft_tensor weight; /* (outputs, inputs); fastest if it is dense */
    eft_tensor scales; /* (outputs); optional, and meant for a weight of int8 */
    eft_tensor bias;   /* (outputs); optional */
} eft_linear;

/* The weights of a Mamba2 layer. With inner = heads * head_size, the convolution has inner + 2 * groups *
 * state_size channels, for x, B and C. */
typedef struct {
    eft_linear in_proj;        /* To z, the convolution's channels, and dt. */
    eft_tensor conv_weight;    /* (channels, width) */
    eft_tensor conv_bias;      /* (channels); optional */
    eft_tensor dt_bias, A_log; /* (heads); A is -exp(A_log) */
    eft_tensor D;              /* (heads) or (heads, head_size) */
    eft_tensor norm_weight;    /* (inner); without it, there is only the gate */
    eft_linear out_proj;       /* From inner. */
    int64_t groups;
    double eps;
    int norm_before_gate, has_dt_limit;
    double dt_min, dt_max;
} eft_mixer;

/* A whole Mamba2 layer for one token of each sequence. A row's result does not depend on the batch. */
typedef struct {
    eft_mixer mixer;
    eft_tensor u;          /* (batch, model_width) */
    eft_tensor conv_state; /* (batch, channels, width - 1 or more), oldest first; updated */
    eft_tensor state;      /* (batch, heads, head_size, state_size); updated */
    eft_tensor y;          /* Output, like u. */
} eft_mixer_step_arguments;
EFT_API eft_status eft_mixer_step(eft_call *call, const eft_mixer_step_arguments *arguments);

/* Mamba1's scan: the recurrence of eft_state_update along a sequence, from a zero state, with u for x and
 * delta for dt. */
typedef struct {
    eft_tensor u, delta, z;   /* (batch, channels, length); z is optional */
    eft_tensor A;             /* (channels, state_size) */
    eft_tensor B, C;          /* (batch, groups, state_size, length); each has groups of its own */
    eft_tensor D, delta_bias; /* (channels); optional */
    int delta_softplus;
    eft_tensor y;          /* Output, like u. */
    eft_tensor last_state; /* Output, (batch, channels, state_size); optional */
} eft_selective_scan_arguments;
EFT_API eft_status eft_selective_scan(eft_call *call, const eft_selective_scan_arguments *arguments);

typedef struct {
    eft_tensor u, delta, z, A, B, C, D, delta_bias;
    int delta_softplus;
    eft_tensor dy, dlast_state; /* The second is optional. */
    eft_tensor du, ddelta, dz, dA, dB, dC, dD, ddelta_bias;
} eft_selective_scan_backward_arguments;
EFT_API eft_status eft_selective_scan_backward(eft_call *call,
                                               const eft_selective_scan_backward_arguments *arguments);

/* The two above, from a given state. */
typedef struct {
    eft_selective_scan_arguments scan;
    eft_tensor initial_states; /* (batch, channels, state_size); optional */
} eft_selective_resume_arguments;
EFT_API eft_status eft_selective_resume(eft_call *call, const eft_selective_resume_arguments *arguments);

typedef struct {
    eft_selective_scan_backward_arguments scan;
    eft_tensor initial_states, dinitial_states; /* Both are optional. */
} eft_selective_resume_backward_arguments;
EFT_API eft_status eft_selective_resume_backward(eft_call *call,
                                                 const eft_selective_resume_backward_arguments *arguments);

/* c = a @ b, summed in fp32. */
typedef struct {
    eft_tensor a;   /* (m, k) or (batch, m, k) */
    eft_tensor b;   /* (k, n) or (batch, k, n), of a's dtype */
    int allow_tf32; /* Lets a GPU round fp32 operands to 10 bits, and use its tensor cores. */
    eft_tensor c;   /* Output, (m, n) or (batch, m, n) */
} eft_matmul_arguments;
EFT_API eft_status eft_matmul(eft_call *call, const eft_matmul_arguments *arguments);

/* The softmax of each row. */
typedef struct {
    eft_tensor x; /* (rows, columns) */
    eft_tensor y; /* Output, like x. */
} eft_softmax_arguments;
EFT_API eft_status eft_softmax(eft_call *call, const eft_softmax_arguments *arguments);

typedef struct {
    eft_tensor y, dy;
    eft_tensor dx;
} eft_softmax_backward_arguments;
EFT_API eft_status eft_softmax_backward(eft_call *call, const eft_softmax_backward_arguments *arguments);

/* y = softmax(scale * q @ k^T) @ v. If causal, query i sees keys 0 to i. */
typedef struct {
    eft_tensor q;    /* (batch, heads, queries, head_size), with a head_size up to 256 */
    eft_tensor k, v; /* (batch, heads, keys, head_size), of q's dtype */
    double scale;    /* Usually 1 / sqrt(head_size). */
    int causal, allow_tf32;
    eft_tensor y;          /* Output, like q. */
    eft_tensor log_totals; /* Output for the backward pass, (batch, heads, queries) of fp32; optional */
} eft_attention_arguments;
EFT_API eft_status eft_attention(eft_call *call, const eft_attention_arguments *arguments);

typedef struct {
    eft_tensor q, k, v;
    double scale;
    int causal, allow_tf32;
    eft_tensor y, log_totals, dy;
    eft_tensor dq, dk, dv;
} eft_attention_backward_arguments;
EFT_API eft_status eft_attention_backward(eft_call *call, const eft_attention_backward_arguments *arguments);

/* Language models.
 *
 * A model has slots, each with the state of one sequence. What it gives for a sequence depends, bit for bit,
 * on no other. One thread at a time may use a model, and every call returns when its work is done. After
 * EFT_ERROR_ARGUMENT nothing has changed; after any other failure, clear the slots that the call named.
 * docs/generation.md is the guide. */

typedef struct eft_model eft_model;

/* x += mixer(rms_norm(x) * norm_weight). */
typedef struct {
    eft_tensor norm_weight; /* (model_width) */
    eft_mixer mixer;
} eft_block;

/* It should start zeroed. Every weight of a projection has the embedding's dtype, or int8. */
typedef struct {
    eft_tensor embedding; /* (tokens, model_width) */
    const eft_block *blocks;
    int block_count;
    eft_tensor norm_weight; /* (model_width), before the head */
    eft_linear head;        /* Has a row for each token that may be chosen: all, or the first so many. */
    double eps;             /* Of this norm and the blocks'. */
    int slot_count;
    eft_dtype state_dtype, residual_dtype; /* Of the scans' states, and of x. Both are fp32 if absent. */
    void *stream;                          /* As for eft_launch, but it must not be under capture. */
} eft_model_config;

/* The weights stay the caller's, and are read in place for as long as the model lasts. Its slots start clear.
 * On EFT_OK the caller owns *model; otherwise it is NULL. */
EFT_API eft_status eft_model_create(eft_device *device, const eft_model_config *config, eft_model **model);
/* Takes NULL. */
EFT_API void eft_model_free(eft_model *model);

typedef struct {
    int slot;
    const int32_t *tokens; /* In the host's memory. */
    int64_t token_count;
} eft_prompt;

/* Appends tokens to the sequences in distinct slots. */
EFT_API eft_status eft_prefill(eft_model *model, const eft_prompt *prompts, int count);

/* How to continue a slot. With all else zeroed, the likeliest token is taken. */
typedef struct {
    int slot;
    double temperature;
    int top_k;     /* If not 0, only so many of the likeliest tokens are drawn from, with any that tie. */
    double top_p;  /* If not 0, then only the fewest of those that have this share of their probability. */
    uint64_t seed; /* With the length of the sequence, it decides the draw. */
} eft_sampling;

enum { EFT_MAX_STOP_TOKENS = 32 };

typedef struct {
    const eft_sampling *sequences; /* In distinct slots, none of which is empty. */
    int sequence_count, steps;
    const int32_t *stop_tokens; /* In this call, a sequence goes no further once it has drawn one of these. */
    int stop_token_count;
    int32_t *tokens; /* Output in the host's memory, (sequence_count, steps), with -1 after a stop. */
} eft_decoding;

/* Draws tokens and appends them. Sequences may join and leave from one call to the next. */
EFT_API eft_status eft_decode(eft_model *model, const eft_decoding *decoding);

/* Of the token after a slot's sequence: one for each row of the head, in the host's memory. */
EFT_API eft_status eft_next_logits(eft_model *model, int slot, float *logits);

EFT_API eft_status eft_slot_clear(eft_model *model, int slot);
EFT_API eft_status eft_slot_fork(eft_model *model, int to, int from);
/* A saved slot is in the host's memory, and serves any model of the same shapes and dtypes on the same kind
 * of device. `bytes` must be what eft_slot_bytes gives. */
EFT_API size_t eft_slot_bytes(const eft_model *model);
EFT_API eft_status eft_slot_save(eft_model *model, int slot, void *saved, size_t bytes);
EFT_API eft_status eft_slot_restore(eft_model *model, int slot, const void *saved, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
