/* A language model, as plans of operators over the caller's weights.
 *
 * A slot is one record in the device's memory: every block's states, and then `hidden`, the last token's way
 * into the head. So a step of decoding begins with the head and ends with the blocks, and a slot has always
 * taken in every token that was drawn from it. */
#ifndef EFT_MODEL_MODEL_H
#define EFT_MODEL_MODEL_H

#include "ops/mixer.h"

/* The names by which the binding and messages know what eft_model_create is given. */
extern const Field config_fields[], block_fields[];

typedef struct {
    eft_tensor norm_weight;
    Mixer mixer;
    MixerStates states; /* Of all the slots. */
} ModelBlock;

/* Some of the device's memory that only ever grows. */
typedef struct {
    void *start;
    size_t bytes;
} Reservation;

/* The launches of one token, for so many rows. */
typedef struct Stepper {
    struct Stepper *next;
    int rows;
    Plan plan;
    Graph graph; /* May be NULL. */
} Stepper;

typedef struct eft_model {
    Device *device;
    eft_model_config config; /* With no blocks, and no dtype left absent. */
    eft_dtype dtype;         /* Of activations. */
    Generation generation;
    ModelBlock *blocks;
    eft_tensor hidden; /* (slots, model_width) */

    char *records;
    size_t record_bytes;
    uint64_t fingerprint; /* Of a record's layout. */
    int64_t *lengths;     /* By slot, in tokens. */
    bool *is_named;       /* By slot, while a call is checked. */

    Reservation workspace;
    Reservation prompts, rows;    /* What prefill.c and decode.c tell the device. */
    Stepper *steppers;            /* They hold addresses in the workspace. */
    bool (*is_interrupted)(void); /* As in Launch. */
} LanguageModel;

/* Memory (memory.c). */

/* What it held is lost if it grows. */
eft_status reserve(LanguageModel *model, Reservation *reservation, size_t bytes);
/* Makes the workspace large enough for the plan. */
eft_status reserve_workspace(LanguageModel *model, const Plan *plan);
void free_steppers(LanguageModel *model);
/* Waits for the model's stream, and gives its failure, or else this status. */
eft_status finish_call(LanguageModel *model, eft_status status);

/* Slots (slots.c). */

/* Gives the blocks their states, in records that are clear. */
eft_status open_slots(LanguageModel *model);
eft_status check_slot(const LanguageModel *model, int slot);
/* A call names each of its slots, once it has forgotten those of the last. */
void forget_names(LanguageModel *model);
eft_status name_slot(LanguageModel *model, int slot);

/* Launches that prefilling and decoding share (launches.c). */

/* What passes from block to block, for each token. */
typedef struct {
    eft_tensor residual;
    eft_tensor normed; /* By the norm of the next block, or of the head. */
} Trunk;

/* A token of -1 is padding. */
Trunk add_embedding(Plan *plan, const LanguageModel *model, eft_tensor tokens);
/* Adds the output of the block at `index` to the trunk. */
void add_to_trunk(Plan *plan, const LanguageModel *model, int index, const MixerOutput *output,
                  const Trunk *trunk);
/* target[target_rows] = source[source_rows], of which one may be absent. A row of -1 is left out. */
void add_move(Plan *plan, eft_tensor source, eft_tensor source_rows, eft_tensor target,
              eft_tensor target_rows);

#endif
