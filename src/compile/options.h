/* What decides a kernel's code, besides its source, its signature and its target. */
#ifndef EFT_COMPILE_OPTIONS_H
#define EFT_COMPILE_OPTIONS_H

#include "base/status.h"

/* Whether a tensor that is stored to may overlap another argument. */
typedef enum {
    ALIASING_CHECKED, /* At each launch. */
    ALIASING_NEVER,   /* The caller has checked. */
    ALIASING_ANY,
} Aliasing;

/* What a caller asks for. Every field is an int, so that equal bytes mean equal options. */
typedef struct {
    int num_warps, num_stages;
    int max_registers;   /* 0 for no limit. */
    int cpu_threads;     /* 0 for all. */
    int is_wide;         /* Addresses are computed in 64 bits. */
    int is_debug;        /* Assertions are checked. */
    int is_unfused;      /* Products are rounded before they are added. */
    int is_cooperative;  /* All the programs of a grid run at once, or the launch fails. */
    int may_start_early; /* Before the grid ahead of it has ended, if it waits for that one itself. */
    int trusts_accesses; /* Whoever launches it has checked that its tensors are as large as it needs. */
    int stores_once;     /* No program stores to an element twice, so its stores need no order. */
    /* For code that others launch: it has no hidden parameters, and assumes nothing that a launch must check.
     */
    int is_self_contained;
    int traps_assertions;   /* They all count, and end the launch on the device, so the host never waits for
                               them. */
    int foreign_capability; /* If not 0, the code is for this GPU and not for the device. It is to be read,
                               not run. */
    Aliasing aliasing;
} Options;

#define DEFAULT_OPTIONS ((Options){.num_warps = 4, .num_stages = 3})

eft_status check_options(const Options *options);
/* Applies a list such as "num_warps=8,num_stages=4". */
eft_status parse_option_list(const char *text, Options *options);

/* What the environment asks for. It is read once, on the thread that asks for the kernel, since no other
 * thread could read it safely. A text is NULL if its variable is unset. */
typedef struct {
    const char *forced_target;  /* EFT_TARGET */
    const char *ptxas;          /* EFT_PTXAS */
    const char *dump_folder;    /* EFT_DUMP */
    const char *fp32_precision; /* TRITON_F32_DEFAULT */
    bool is_debug;              /* TRITON_DEBUG */
    bool is_unfused;            /* TRITON_DEFAULT_FP_FUSION=0, or TRITON_FORCE_DISABLE_FP_FUSION */
    bool checks_accesses;       /* EFT_CHECK */
    bool verifies;              /* EFT_VERIFY */
    bool is_plain;              /* EFT_PLAIN */
} Environment;

/* The texts last only until the environment changes. */
Environment read_environment(void);
/* Only the two variables that decide a target. */
Environment read_target_environment(void);
/* With texts of its own. */
Environment copy_environment(Compiler *arena, Environment original);

#endif
