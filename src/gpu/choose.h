/* What the parts of choose_layouts share. */
#ifndef EFT_GPU_CHOOSE_H
#define EFT_GPU_CHOOSE_H

#include "gpu/schedule.h"

typedef struct {
    Inst *inst;
    int index;
} Use;

typedef struct {
    VECTOR(Use) uses;
    bool is_index;  /* Made of nothing but positions, scalars and broadcasts... */
    Values sources; /* ...of these few tiles of data. */
    int halvings;   /* By reductions and splits on the way to it, less those that broadcasts have undone. */
    bool feeds_dot; /* On its way to being the left operand of a dot. */
} Notes;

typedef struct {
    Inst *inst;
    Type type;
    uint32_t axis; /* The contiguous one. */
    int vector_bits, order;
    int burden;  /* What its layout costs the other accesses of this shape. */
    bool yields; /* One of those has a lighter burden. */
} Anchor;

typedef struct {
    Schedule *schedule;
    Notes *notes; /* By value id. */
    Values pending, tiles;
    VECTOR(Inst *) dots, reductions, elementwise;
    VECTOR(Anchor) accesses;
} Chooser;

/* Fills in the notes and the lists, and says where each tile is stored, if at all (notes.c). */
void take_notes(Chooser *chooser);
/* Whether this is the broadcast that gives a halved tile its size again. */
bool ends_network_step(const Chooser *chooser, const Inst *inst);

/* Gives the layout to the seed and to all that it reaches, but for tiles that have one (flood.c). */
void flood(Chooser *chooser, Value *seed, Layout layout);

#endif
