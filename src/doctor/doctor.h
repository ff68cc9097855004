/* eft doctor: gathers facts from a pasted text or from this machine, applies rules to them, and reports.
 * The rules cannot tell where the facts came from. Everything lives in the Compiler's arena. */
#ifndef EFT_DOCTOR_DOCTOR_H
#define EFT_DOCTOR_DOCTOR_H

#include "base/compiler.h"

/* What went wrong, as a program put it. One symptom can have several causes; the versions tell them apart. */
typedef enum {
    SAW_INVALID_IMAGE,
    SAW_OLD_DRIVER,
    SAW_MISSING_ENTRY,
    SAW_NEW_PTX,
    SAW_INVALID_PTX,
    SAW_OLD_GPU,
    SAW_MISSING_INSTRUCTION,
    SAW_COMPILER_CRASH,
    SAW_UNKNOWN_TARGET,
    SAW_UNKNOWN_CAPABILITY,
    SAW_UNKNOWN_PROCESSOR,
    SAW_MISSING_BF16,
    SAW_MISSING_FP8,
    SAW_NO_BINARY,
    SAW_NO_TRITON_BINARY,
    SAW_INVALID_FUNCTION,
    SAW_OLD_TOOLKIT,
    SAW_FOREIGN_CONTEXT,
    SAW_FOREIGN_POINTER,
    SAW_ILLEGAL_ACCESS,
    SAW_REFUSED_LAUNCH,
    SAW_POINTER_FOR_INTEGER,
    SAW_POINTER_OPERAND,
    SAW_NO_LIBCUDA,
    SAW_NO_LDCONFIG,
    SAW_NO_BACKEND,
    SAW_NO_COMPILER,
    SAW_NO_HEADERS,
    SAW_FAILED_BUILD,
    SAW_FOREIGN_EXTENSION,
    SAW_UNLOADABLE_EXTENSION,
    SAW_MISSING_EXTENSION,
    SAW_MISSING_INTERNALS,
    SAW_MISSING_API,
    SAW_EMPTY_TRITON,
    SAW_REFUSED_TRITON,
    SAW_FAILED_INDUCTOR,
    SAW_SHARED_MEMORY,
    SAW_SHORT_OF_SHARED,
    SAW_BAD_CACHE,
    SAW_UNREADABLE_FILE,
    SAW_UNMAPPED_LAUNCHER,
    SAW_BROKEN_DRIVER,
    SAW_NO_JIT,
    SAW_UNKNOWN_PTXAS,
    SAW_FULL_GPU,
    SYMPTOM_COUNT
} Symptom;

typedef struct {
    int number;       /* 1204 for 12.4.99; 0 if it is not known. */
    const char *text; /* In full. */
    bool is_prerelease;
} Version;

typedef struct {
    const char *name; /* NULL if only the capability is known. */
    int sm;
} Gpu;

typedef VECTOR(const char *) Lines;

/* Starts zeroed, which says that nothing is known. */
typedef struct {
    VECTOR(Gpu) gpus;
    Version driver;
    Version driver_cuda; /* The newest CUDA that the driver serves; not nvcc's, and not torch's. */
    Version torch, torch_cuda, triton;
    Version ptxas; /* The one that Triton uses, where that was seen and need not be looked up. */

    const char *symptoms[SYMPTOM_COUNT]; /* A line of evidence for each one seen. */
    int named_sm;                        /* The target that a tool refused. */
    int needed_sm;                       /* The target that an instruction asked for. */
    int shared_wanted, shared_limit;
    bool has_error, has_complaint; /* Recognised or not; from a program, and from a person. */
    bool has_triton_frames, has_harmless_noise;
    bool is_of_other_library; /* The text names the likes of CuPy, and not Triton. */
    bool is_torch_calling;    /* It is torch that asks Triton for something. */
    bool sets_ptxas_path, has_noexec_mount;

    /* The other GPU is any but the first. */
    bool is_on_other_gpu, is_on_cpu, works_on_first_gpu, sets_current_gpu;

    bool has_other_machines; /* In the text; their facts were left out. */
    bool may_mix_machines;   /* Nothing marked where the others begin, so the facts may not all be of one. */

    bool is_live;
    bool torch_fits_gpus;  /* Seen, so that it need not be guessed from versions. */
    const char *eft_fault; /* Why eft itself cannot use this machine. */
    Lines observations;    /* Whatever else is worth showing. */
} Observations;

/* `bytes` is a log, a traceback, a tool's report or a whole thread, in UTF-8 or another superset of ASCII. */
void read_pasted_facts(Compiler *compiler, const char *bytes, size_t size, Observations *facts);
/* Takes only the symptoms from an error that is known to be this machine's. */
void read_error_message(Compiler *compiler, const char *message, Observations *facts);
/* Opens the driver, runs kernels on every device, and runs the active Python. */
void read_machine_facts(Compiler *compiler, Observations *facts);

/* clang-format off */
#define EFT_CAUSES(X)                                  \
    X(UNKNOWN,                "unknown")                \
    X(HEALTHY,                "healthy")                \
    X(DRIVER_TOO_OLD,         "driver-too-old")         \
    X(PTX_VERSION_TOO_NEW,    "ptx-version-too-new")    \
    X(GPU_TOO_OLD,            "gpu-too-old")            \
    X(GPU_TOO_NEW,            "gpu-too-new")            \
    X(DTYPE_UNSUPPORTED,      "dtype-unsupported")      \
    X(BINARY_LACKS_GPU,       "binary-lacks-gpu")       \
    X(WRONG_CURRENT_DEVICE,   "wrong-current-device")   \
    X(TENSOR_AS_SCALAR,       "tensor-as-scalar")       \
    X(LIBCUDA_NOT_FOUND,      "libcuda-not-found")      \
    X(HOST_TOOLCHAIN_MISSING, "host-toolchain-missing") \
    X(EXTENSION_ABI_MISMATCH, "extension-abi-mismatch") \
    X(TORCH_TRITON_MISMATCH,  "torch-triton-mismatch")  \
    X(SHARED_MEMORY_EXCEEDED, "shared-memory-exceeded") \
    X(CACHE_UNUSABLE,         "cache-unusable")
/* clang-format on */

#define AS_CAUSE(id, name) CAUSE_##id,
typedef enum { EFT_CAUSES(AS_CAUSE) } Cause;

typedef struct {
    Cause cause;
    const char *explanation, *fix, *with_eft;
    /* The deciding fact, which alone confirms the cause, or else a question that asks for it. */
    const char *decided_by, *question;
} Finding;

typedef struct {
    VECTOR(Finding) findings; /* The main one first; never empty. */
    Lines evidence;
} Diagnosis;

Diagnosis diagnose(Compiler *compiler, const Observations *facts);

const char *report_in_words(Compiler *compiler, const Diagnosis *diagnosis);
const char *report_in_json(Compiler *compiler, const Diagnosis *diagnosis);

#endif
