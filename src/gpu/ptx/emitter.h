/* From tiles to one thread's share of them. */
#ifndef EFT_GPU_PTX_EMITTER_H
#define EFT_GPU_PTX_EMITTER_H

#include "gpu/ptx/code.h"
#include "gpu/ptx/runs.h"

/* A tile in registers. Its layout may leave out index bits, and it is then the part where they are clear. */
typedef struct {
    Type type; /* Only the elements' type counts. */
    Layout layout;
    Scalar **items;
} Fragment;

/* A tile in shared memory. */
typedef struct {
    Type type;
    Swizzle swizzle;
    Scalar *address;
    Scalar *skew;       /* Flips bits of every offset at run time; may be NULL. */
    uint32_t skew_bits; /* Those that it may flip. */
} SharedTile;

typedef struct {
    Code *code;
    Schedule *schedule;
    Fragment *values; /* By value id. That of a shared tile has one item, its address. */
    Scalar *thread, *warp, *shared_base;
    const Inst *scratch_user; /* The last instruction that passed anything through its scratch memory. */
    const PlaceInRun *places; /* By value id. */
    bool has_producer;        /* The schedule is then one role's. */
} Emitter;

/* Named barriers. Each of two warpgroups has one for its turns. */
enum { PLAIN_BARRIER, FIRST_TURN_BARRIER, ROLES_BARRIER = FIRST_TURN_BARRIER + 2 };

static inline int count_both_roles(const Emitter *emitter) {
    return (warp_count(emitter->schedule) + 1) << LANE_BITS;
}

static inline Scalar **item_at(const Fragment *fragment, uint32_t index) {
    return &fragment->items[register_of(&fragment->layout, index)];
}
static inline Fragment *fragment_of(const Emitter *emitter, const Value *value) {
    return &emitter->values[value->id];
}
static inline Scalar *scalar_of(const Emitter *emitter, const Value *value) {
    return fragment_of(emitter, value)->items[0];
}

/* Fragments and threads (fragment.c). */

Fragment new_fragment(const Emitter *emitter, Type type, Layout layout);
/* Empty, in the layout that was chosen for it. */
Fragment *define_value(Emitter *emitter, const Value *value);
/* The elements that differ from `index` by the bits of `vector`, lowest first. */
Words pack_vector(const Emitter *emitter, const Fragment *fragment, uint32_t index, uint32_t vector);
void unpack_vector(const Emitter *emitter, Fragment *fragment, uint32_t index, uint32_t vector,
                   const Words *words);
/* The index of this thread's first element. */
Scalar *first_index(const Emitter *emitter, const Layout *layout);
/* Whether this thread's id has any of these bits. */
Scalar *thread_has(const Emitter *emitter, uint32_t thread_bits);
/* Whether this thread is the first of those that hold the same elements. */
Scalar *is_owner(const Emitter *emitter, const Layout *layout);
void synchronize(const Emitter *emitter);

/* Keeping clear of the bugs in the assembler's spill code (spills.c). */

/* For a word that the assembler could read again at will. It is the same, but may not look it. */
Scalar *hide_constant(const Emitter *emitter, Scalar *word);
/* The value's fragment, or a copy of it, for writing to memory in vectors. */
const Fragment *fragment_to_store(const Emitter *emitter, const Value *value);

/* Holding the assembler to an order (pins.c). */

typedef struct {
    Scalar *never;
    int label;
} Pin;

/* Nothing is moved past what comes between these two, which must have an effect. */
Pin open_pin(const Emitter *emitter);
void close_pin(const Emitter *emitter, Pin pin);
/* Where that pays, keeps a loop's loads ahead of its arithmetic. */
void pin_if_last_load(const Emitter *emitter, const Inst *load);

/* Shared memory (shared_access.c). */

SharedTile shared_tile_of(const Emitter *emitter, const Value *value);
/* Of the element whose index is `index` and whatever `threads` maps this thread's id to. */
Scalar *shared_address(const Emitter *emitter, const SharedTile *tile, const uint32_t *threads,
                       uint32_t index);
/* The bits, among `registers`, that lie side by side in memory in their own order. */
uint32_t shared_vector(const SharedTile *tile, uint32_t registers);
/* From the owners for which `guard` holds. */
void write_shared(const Emitter *emitter, const SharedTile *tile, const Fragment *fragment, Scalar *guard);
/* The part of the tile at `origin`. `order` ends in 0, and lists register bits that the reader would like in
 * neighbouring registers; it may be NULL. */
Fragment read_shared(const Emitter *emitter, const SharedTile *tile, Layout layout, uint32_t origin,
                     const uint32_t *order);

/* Between threads (convert.c). */

/* One for each result of `inst`, through its scratch memory. Only owners write. */
Fragment *exchange_fragments(Emitter *emitter, const Inst *inst, const Fragment *fragments, Layout layout);
/* To a layout in which each warp holds the same elements. */
Fragment shuffle_fragment(const Emitter *emitter, const Fragment *source, Layout layout);
/* The scalar of another lane: `mode` is "idx" or "bfly". */
Scalar *shuffle_scalar(Code *code, Type type, Scalar *scalar, const char *mode, Scalar *lane);

/* Long mathematics (strips.c). */

bool is_put_off(const Emitter *emitter, const Inst *inst);
/* For an op that is put off. The last of a run brings all of it. */
void emit_run_if_complete(Emitter *emitter, const Inst *inst);

/* Instructions. */

void emit_block(Emitter *emitter, const Block *block);
void emit_inst(Emitter *emitter, const Inst *inst);
/* Of an element-wise op whose result has been defined. */
void emit_elements(Emitter *emitter, const Inst *inst);
void emit_for(Emitter *emitter, const Inst *loop);
void emit_while(Emitter *emitter, const Inst *loop);
void emit_if(Emitter *emitter, const Inst *branch);
void emit_convert(Emitter *emitter, const Inst *inst);
void emit_gather(Emitter *emitter, const Inst *inst);
void emit_histogram(Emitter *emitter, const Inst *inst);
void emit_load(Emitter *emitter, const Inst *inst);
void emit_store(Emitter *emitter, const Inst *inst);
void emit_copy_async(Emitter *emitter, const Inst *inst);
void emit_copy_tensor(Emitter *emitter, const Inst *inst);
void emit_store_tensor(Emitter *emitter, const Inst *inst);
void emit_signal_copies(Emitter *emitter, const Inst *inst);
void emit_wait_stores(Emitter *emitter, const Inst *inst);
void emit_begin_turns(Emitter *emitter);
void emit_end_turns(Emitter *emitter);
void emit_proxy_fence(Emitter *emitter, const Inst *inst);
void emit_prefetch(Emitter *emitter, const Inst *inst);
void emit_mbarrier_init(Emitter *emitter, const Inst *inst);
void emit_mbarrier_inval(Emitter *emitter, const Inst *inst);
void emit_mbarrier_arrive(Emitter *emitter, const Inst *inst);
void emit_mbarrier_wait(Emitter *emitter, const Inst *inst);
void emit_atomic(Emitter *emitter, const Inst *inst);
void emit_inline_ptx(Emitter *emitter, const Inst *inst);
void emit_reduce(Emitter *emitter, const Inst *inst);
void emit_scan(Emitter *emitter, const Inst *inst);
void emit_dot(Emitter *emitter, const Inst *dot);
void emit_quad_dot(Emitter *emitter, const Inst *dot, const DotPlan *plan);
void emit_warpgroup_dot(Emitter *emitter, const Inst *dot, const DotPlan *plan);
/* The registers of a dot's operand for one tensor-core instruction, in the order that it takes them. */
Words operand_words(const Emitter *emitter, const DotPlan *plan, int side, const Fragment *fragment,
                    uint32_t index, uint32_t position);

#endif
