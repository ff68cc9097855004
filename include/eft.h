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
    EFT_INT64 = 5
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
    eft_tensor D;                                      /* (heads) or (heads, head_size) */
    eft_tensor z;                                      /* Like x. */
    eft_tensor dt_bias;                                /* (heads) */
    eft_tensor initial_states, reverse_initial_states; /* (batch, heads, head_size, state_size) */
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

typedef struct {
    eft_scan_inputs inputs;
    eft_tensor dy, dfinal_states, dreverse_final_states; /* The last two are optional. */
    /* Outputs, one for each of those inputs that is present. */
    eft_tensor dx, ddt, dA, dB, dC, dD, dz, ddt_bias, dinitial_states, dreverse_initial_states;
} eft_chunk_scan_backward_arguments;
EFT_API eft_status eft_chunk_scan_backward(eft_call *call,
                                           const eft_chunk_scan_backward_arguments *arguments);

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

/* A depthwise convolution: y[t] = bias + the sum over k of weight[k] * x[t + lookahead - (width - 1) + k],
 * and then SiLU if asked. It is causal with a lookahead of 0, and centred with width / 2. */
typedef struct {
    eft_tensor x;       /* (batch, channels, length); fastest if channels have stride 1 */
    eft_tensor weight;  /* (channels, width) */
    eft_tensor bias;    /* (channels); optional */
    eft_tensor seq_idx; /* (batch, length) integers; optional. Nothing crosses a change in them, and where
                           they are negative y is 0. */
    eft_tensor initial_states; /* (batch, channels, width - 1 - lookahead); optional. What precedes x. */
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

/* Mamba1's scan: the same recurrence along a sequence, from a zero state, with u for x and delta for dt. */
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

#ifdef __cplusplus
}
#endif

#endif
