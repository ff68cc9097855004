/* A function on its way to PTX: its IR, where each tile is, and the passes that decide this.
 *
 * The back end adds these ops to the IR. A shared tile has an ordinary tile type; its placement tells.
 *
 *     convert x                   the same tile in another register layout
 *     share x                     a copy of x in shared memory; permute and reshape make views of it
 *     fetch s                     a shared tile, read into registers in any layout
 *     buffer slots=n              room in shared memory for n tiles
 *     slot buffer, i              the shared tile at place i of a buffer
 *
 *     copy_async s, pointers, mask       cp.async: starts to load into a slot, zeros where masked
 *     commit_copies                      closes a group of those
 *     wait_copies buffers... pending=n   waits for all but the last n groups of this thread
 *
 *     copy_tensor s, base, mbarrier, condition, coordinates... tensor_map=m
 *                                        TMA: starts to load into a slot, and arrives once that is done
 *     signal_copies mbarrier, condition  the producer's lanes each arrive once their cp.async have landed
 *     share_into slot, x tensor_map=m    as share, but to that place, and swizzled for that map
 *     store_tensor s, base, coordinates... tensor_map=m
 *                                        TMA: starts to store a shared tile
 *     wait_stores buffers...             the warp that started those waits until they have read their
 *                                        tiles; with FLAG_GLOBAL, until they are done
 *     mbarrier_init buffer arrivals=n    makes each slot an mbarrier, whose phases end after n arrivals
 *     mbarrier_inval buffer              makes it plain memory again
 *     mbarrier_arrive mbarrier           once for each warp
 *     mbarrier_wait mbarrier, parity     waits for that phase to end; see FLAG_PRODUCER
 *
 *     begin_turns, end_turns             in between, a warpgroup's dot that `takes_turn` waits until the
 *                                        other warpgroup has issued one that `passes_turn`
 *
 *     wait_dots tiles... pending=n       waits for all but the last n wgmma dots
 *     proxy_fence                        shows this thread's writes to wgmma and TMA; see FLAG_GLOBAL
 *
 * A wait's operands only keep their memory from being reused. A dot's `a` and `b` may be shared tiles.
 *
 * The producer, which starts TMA's loads, is the first warp, or else one more that does nothing else. That
 * one alone runs what is flagged `producer_role`. It also runs what is flagged `both_roles`, and so takes
 * part in only those barriers. On an `if` or a `while`, that flag means that the consumers tell it the
 * condition. */
#ifndef EFT_GPU_SCHEDULE_H
#define EFT_GPU_SCHEDULE_H

#include "gpu/gpu.h"
#include "gpu/layout.h"

/* A range of shared memory. */
typedef struct {
    int offset, bytes;
    int first, last; /* Its lifetime, counted in instructions. */
    int index;
} Allocation;

typedef enum {
    STORAGE_REGISTERS,
    STORAGE_SHARED,
    STORAGE_NONE, /* It is rematerialised: computed afresh in each layout that is asked for. */
} TileStorage;

typedef struct {
    TileStorage storage;
    bool has_layout;
    Layout layout; /* For a buffer: of the copies into it. */
    Swizzle swizzle;
    Allocation *allocation; /* Of a shared tile; else what its instruction needs in passing, if anything. */
} Placement;

typedef VECTOR(Placement *) Placements; /* By value id. */

/* The slots through which a pipelined loop's loads pass, as the instructions in the loop that recycle them.
 */
typedef struct {
    Inst *refill; /* The first copy into the slot that the iteration before has read. */
    /* Where TMA fills the slots: every warp's arrival, which says that it has left that slot, and the
     * producer's wait for them all. Elsewhere both are NULL, and the barrier at the top of the loop does
     * both. */
    Inst *release, *acquire;
} Ring;

/* What runs on from one trip of a flattened loop into the next. Each needs shared memory for longer. */
typedef enum { OVERLAP_NOTHING, OVERLAP_LOADS, OVERLAP_STORES /* And loads. */ } Overlap;

/* What a schedule gives up to fit in shared memory, cheapest first. */
typedef struct {
    Overlap most_overlap;
    int max_stages;
    /* Operands are shared where they are used, tf32x3 is not split in three, and no tiles lie abreast. */
    bool is_frugal;
    int dot_halvings; /* Each lets half of K take its turn. */
} Budget;

enum { MAX_STAGES = 16 };

typedef struct {
    Compiler *compiler;
    Function *function;
    const GpuOptions *options;
    const Target *target;
    Budget budget;
    int thread_bits;

    /* By value id. A pass that adds values ends with `analyze_schedule`, so the next can rely on both. */
    const Facts *facts;
    const int *uses;
    const bool *may_vary;  /* From thread to thread, as only inline PTX can make a scalar do; or NULL. */
    const Gather *gathers; /* Of pointers. Only while layouts are chosen and materialised. */

    /* What the passes have decided so far. */
    VECTOR(Ring) rings;
    int deepest_pipeline;
    Overlap overlap;
    TensorMaps tensor_maps;
    Placements placements;
    VECTOR(Allocation *) allocations;
    int shared_bytes;
    Separation separation;
} Schedule;

/* Questions that every pass asks (schedule.c). */

/* Takes over the function. */
Schedule new_schedule(Function *function, const GpuOptions *options, Budget budget, int thread_bits);
void analyze_schedule(Schedule *schedule);
/* Cleans up after a rewrite, and analyses. Only before tiles have placements. */
void tidy_schedule(Schedule *schedule);
/* Visits each instruction, and tidies if that made any value. */
void rewrite_insts(Schedule *schedule, void (*rewrite)(Inst *, void *schedule));

Placement *placement_of(Schedule *schedule, const Value *value);
static inline const Layout *layout_of(Schedule *schedule, const Value *value) {
    return &placement_of(schedule, value)->layout;
}
static inline bool is_shared(Schedule *schedule, const Value *value) {
    return placement_of(schedule, value)->storage == STORAGE_SHARED;
}
/* Whether it is a slot or a view of a shared tile, and so has its operand's memory. */
static inline bool only_names_memory(Schedule *schedule, const Inst *inst) {
    bool makes_tile = inst->op == OP_SHARE || inst->op == OP_SHARE_INTO || inst->op == OP_BUFFER;
    return is_shared(schedule, result(inst)) && !makes_tile;
}
void set_layout(Schedule *schedule, const Value *value, Layout layout);
/* Whether several threads hold each element. */
bool is_replicated(Schedule *schedule, const Value *value);

/* Whether it is a flattened loop, and the budget allows that much. It may be any instruction, or NULL. */
bool overlaps_tiles(const Schedule *schedule, const Inst *loop, Overlap overlap);
int count_rings(const Schedule *schedule, const Inst *loop);
/* NULL if the loop has another ring, or none. */
const Ring *find_lone_tma_ring(const Schedule *schedule, const Inst *loop);

/* Whether threads may disagree on the branch or the number of trips of this `if`, `for` or `while`. */
bool may_diverge(const Schedule *schedule, const Inst *control_flow);
/* Whether only some of the threads may get here, so that a barrier could hang. */
bool is_under_divergence(const Schedule *schedule, const Inst *inst);

static inline int warp_count(const Schedule *schedule) {
    return 1 << (schedule->thread_bits - LANE_BITS);
}
static inline bool may_use_tensor_maps(const Schedule *schedule) {
    return schedule->options->takes_tensor_maps && has_feature(schedule->target, FEATURE_BULK_COPY);
}
static inline bool is_unused(const Schedule *schedule, const Inst *inst) {
    return !schedule->uses[result(inst)->id];
}
static inline bool is_copy(const Inst *inst) {
    return inst->op == OP_COPY_ASYNC || inst->op == OP_COPY_TENSOR;
}
static inline int tile_bytes(Type type) {
    return element_count(type) * element_bytes(type);
}
static inline bool overlaps(const Allocation *a, const Allocation *b) {
    return a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}
/* Whether it is an argument or a constant, and which. */
bool find_on_host(const Schedule *schedule, const Value *value, HostNumber *number);
/* Of a load, store, atomic or copy. */
Value *pointers_of(const Inst *inst);

/* The passes, in order. */

int choose_thread_bits(const Function *function, const GpuOptions *options);
/* Makes the last programs of a grid swap ids, so that the longest start first. */
void start_longest_first(Schedule *schedule);
/* Rewrites the ops that PTX has no direct form for. */
void legalize(Schedule *schedule);
/* Lets a tile that is too large to hold be computed an element at a time. */
void relieve_registers(Schedule *schedule);
/* Shortens the time for which a lock is held, and the time that it takes to pass on. */
void hasten_locks(Schedule *schedule);
/* In a loop, loads once a tile whose elements all have one address. */
void load_uniform_tiles(Schedule *schedule);
/* Moves the tiles of a loop over an unaligned row onto the boundaries of vectors. */
void skew_loops(Schedule *schedule);
/* Takes a last trip that is only partly full out of its loop. */
void peel_loops(Schedule *schedule);
/* Makes a flattened loop do its scalar divisions a trip early. */
void place_tiles_early(Schedule *schedule);
/* Makes loops load some iterations ahead. */
void pipeline_loops(Schedule *schedule);
/* Gives a layout to each tile that is computed once. */
void choose_layouts(Schedule *schedule);
/* Gives each instruction its operands where it needs them: recomputed, converted or shared. */
void materialize(Schedule *schedule);
/* Has a crowded loop read from shared memory what it would hold in registers throughout. */
void refetch_invariants(Schedule *schedule);
/* Makes one of reductions across warps that do not depend on each other. */
void merge_reductions(Schedule *schedule);
/* Issues early the dots that can be. */
void order_dots(Schedule *schedule);
void insert_dot_waits(Schedule *schedule);
void insert_fences(Schedule *schedule);
void allocate_shared(Schedule *schedule);
void insert_barriers(Schedule *schedule);
/* Makes two warpgroups take turns at the tensor cores. */
void insert_turns(Schedule *schedule);
/* Leaves the filling of rings to a warp of its own. */
void add_producer(Schedule *schedule);
Ptx emit_ptx(Schedule *schedule, const char *entry);

/* Both fail with an internal error. The first holds from `materialize` on: every operand is where its
 * instruction needs it (verify_placements.c). The second holds at the end: no use of shared memory or of a
 * dot's result can overtake what it depends on (verify_order.c). */
void verify_placements(Schedule *schedule);
void verify_order(Schedule *schedule);

/* A schedule as text: a few lines of its own, then the IR with notes.
 *
 *     warps 4
 *     tensor_map element_bytes=2 columns=0x3f base=$0 box=[64,128] extents=[$3,128] strides=[1,$4]
 * moduli=[0,0] function ... { %7 = load %4, %5, %6 : fp32[4,64] @layout(b1 b2 b3 b4 b5 | a0 -) %8 = share %7
 * : fp32[4,64] @shared[1,2,4,8,16,128,36,72] @memory[0,1024]
 *
 * `$3` is the value of parameter 3. A layout lists the index bit that each lane bit holds, then each warp
 * bit: `b3` is bit 3 of the second axis, and `-` means that threads hold copies. `@shared` lists a Swizzle,
 * `@memory` an offset and a size, and `@rematerialized` marks STORAGE_NONE. `@refill[r]`, `@release[r]` and
 * `@acquire[r]` mark the parts of ring r. */
const char *print_schedule(Schedule *schedule);
Schedule parse_schedule(Compiler *compiler, const Source *source, const GpuOptions *options);

/* Whether it is fp16 or bf16, cast to fp32 (pressure.c). */
bool is_widened_half(const Value *value);

/* Estimates of a thread's registers (warps.c). They count only tiles of floats. */

/* As many as a loop can keep in sums and operands of dots, and not spill. */
enum { SUM_REGISTERS = 192 };
/* With more, only one program of two warpgroups fits a multiprocessor. */
enum { HALF_THE_REGISTERS = 128 };

/* The most that each thread can have, if its program is alone on a multiprocessor. */
int count_thread_registers(const Schedule *schedule);
int float_registers(const Schedule *schedule, const Value *value);
int carried_registers(const Schedule *schedule, const Inst *loop);
/* Those, and the largest sum that it makes beside them. */
int loop_registers(const Schedule *schedule, const Inst *loop);

/* Whether its warpgroups will take turns, unless it needs a barrier. It may be any instruction, or NULL. */
bool suits_turns(const Schedule *schedule, const Inst *loop);

/* Roles (roles.c, projection.c). */

typedef enum { ROLE_CONSUMERS, ROLE_PRODUCER, ROLE_COUNT } Role;

/* Two warpgroups consume. The producer's is launched with as many registers, and gives them most. */
enum {
    CONSUMER_BITS = WARPGROUP_BITS + 1,
    LAUNCH_REGISTERS = 168,
    PRODUCER_REGISTERS = 40,
    CONSUMER_REGISTERS = 232
};

bool has_producer(const Schedule *schedule);
/* Of a launch. */
int count_threads(const Schedule *schedule);
/* A schedule of only what the role runs, to be emitted. */
Schedule project_role(Schedule *schedule, Role role);

/* Which accesses may meet (aliasing.c). */

/* Those that a load, store, atomic or copy may go through. */
uint64_t arguments_of(const Schedule *schedule, const Inst *access);
/* Adds the arguments that may overlap these. */
uint64_t with_aliases(const Schedule *schedule, uint64_t arguments);
/* Both record what the code relies on, of each of `these` and each of `those`. */
void assume_apart(Schedule *schedule, uint64_t these, uint64_t those);
void assume_apart_or_equal(Schedule *schedule, uint64_t these, uint64_t those);
/* Whether each thread would hold the same pointers in both, were the arguments that they come from equal. */
bool differ_only_in_argument(Schedule *schedule, const Value *a, const Value *b);

/* What choose_layouts and materialize agree on (demand.c). */

bool is_rematerialized(Schedule *schedule, const Value *value);
/* The layout in which a tile is at hand for nothing, if it has one. */
bool find_own_layout(Schedule *schedule, const Value *value, Layout *layout);
/* What operand `index` must be in, when the instruction works in `layout`. */
Layout operand_layout(const Inst *inst, int index, Layout layout);
GlobalAccess access_of(const Schedule *schedule, const Inst *inst);
/* By value id. Those that are no gather's pointers have no addresses. */
const Gather *find_gathers(const Schedule *schedule);
/* Those of one thread. */
int registers_to_load(const Schedule *schedule, const Inst *load);
/* The layout that a load, store or atomic works in, given that of its data, which may be NULL. */
Layout access_layout(const Schedule *schedule, const Inst *inst, const Layout *data);
Layout reduced_layout(const Inst *reduce, Layout layout);
/* Whether a loop carries it straight from a load in the iteration before. */
bool is_prefetched(const Value *value);
/* Whether it is a permute or a reshape. */
bool is_renaming(const Value *value);
/* Under any of those. */
Value *viewed_value(const Value *value);
/* Whether the loop's next iteration leaves a shared tile's memory alone. */
bool outlives_iteration(const Value *tile, const Inst *loop);

/* Index arithmetic (uniform.c). */

/* Whether it is made of positions and scalars alone. Only then can its first element be built. */
bool is_made_of_positions(const Value *value);
Value *first_element(Builder *builder, Value *value);

/* Scratch memory (shared.c). */

/* How the tiles of one instruction, one for each of its results, pass between threads. */
typedef struct {
    Exchange each;
    int abreast; /* So many lie side by side, and share their barriers. */
} Exchanges;

Exchanges plan_exchanges(const Schedule *schedule, const Inst *inst, const Layout *from, const Layout *to);

/* Reductions and scans (reduction.c). */

typedef struct {
    uint32_t scattering; /* The bits of the axis at which lanes halve the results between them. */
    Layout written;      /* Of each warp's parts... */
    Layout read;         /* ...and of all the warps', which pass through shared memory. */
} ReductionPlan;

ReductionPlan plan_reduction(Schedule *schedule, const Inst *reduce);
/* The lanes that held this bit of the axis take over the highest bit of the registers. */
Layout scattered_layout(Layout layout, uint32_t axis_bit);

/* The index bits of the runs of neighbours that a thread scans alone. */
uint32_t run_bits(const Inst *scan, const Layout *layout);
/* For a scan whose operands are at hand in `offered`: that, or one that is worth converting them to. */
Layout layout_to_scan_in(const Schedule *schedule, const Inst *scan, Layout offered);

/* Sorting networks and butterflies (network.c). */

/* The one index bit that a reduction or a split takes from its operand, or that a broadcast adds; else 0. */
uint32_t halved_bit(const Inst *inst);
uint32_t doubled_bit(const Inst *inst);
/* The added bit goes back to the threads that a halving left with copies, if there are any. */
Layout layout_after_doubling(const Schedule *schedule, const Inst *broadcast, Layout layout);
/* Where the halves had best be, if the whole is in `layout`. */
Layout layout_after_split(const Schedule *schedule, const Inst *split, Layout layout);
/* These two are of reductions that halve. If one is a step of a sorting network, a layout suits them all. */
bool are_of_one_network(const Inst *a, const Inst *b);
bool find_network_layout(const Schedule *schedule, Inst *reduce, Layout *layout);

/* TMA (tensor_map.c, strided.c). */

enum { BOX_ROW_BYTES = 128, SMALLEST_BOX = 8, LARGEST_BOX = 256, STRIDED_RANK = 4 };

/* What TMA is told of one tile. */
typedef struct {
    Value *base; /* It says only which argument is touched. */
    int rank;
    Value *coordinates[MAX_MAP_RANK]; /* Outermost first. */
} TensorPlace;

/* These three take a load or store, through a window or through pointers. */
bool plan_tensor_map(const Schedule *schedule, const Inst *access, TensorMap *map);
/* The index of its map among the schedule's. -1 if there can be none, or the kernel has too many. */
int find_tensor_map(Schedule *schedule, const Inst *access);
/* For the access's mapped operands. */
TensorPlace locate_in_tensor(const Schedule *schedule, Builder *builder, const Inst *access,
                             const ValueMap *map);
/* Their cases for pointers. */
bool plan_strided_map(const Schedule *schedule, const Inst *access, TensorMap *map);
TensorPlace locate_strided(const Schedule *schedule, Builder *builder, const Inst *access,
                           const ValueMap *map);
/* Whether any stores in this loop could go by TMA (tensor_stores.c). */
bool may_store_by_tma(const Schedule *schedule, const Inst *loop);

/* Dots (dot.c). */

/* Who multiplies together: one thread, Volta's eight lanes, a warp by mma.sync, or four warps by wgmma. */
typedef enum { ENGINE_THREAD, ENGINE_QUADS, ENGINE_WARP, ENGINE_WARPGROUP } Engine;

typedef struct {
    Engine engine;
    int word_bits; /* Of K: how many index bits one 32-bit register spans... */
    int step_bits; /* ...and one instruction. */
    /* Index bits. */
    uint32_t batch[3];           /* By operand. */
    uint32_t outer[2], inner[2]; /* M in a and N in b; K in both. */
    uint32_t rows, columns;      /* Of c. */
} DotPlan;

DotPlan plan_dot(const Schedule *schedule, const Inst *dot);
/* Such a dot is asynchronous. `inst` may be any instruction, or NULL. */
bool is_warpgroup_dot(const Schedule *schedule, const Inst *inst);
bool has_warpgroup_dot(const Schedule *schedule);
/* Whether a warpgroup's dot may overwrite the registers of the sum that it is given. */
bool accumulates_in_place(const Schedule *schedule, const Inst *dot);
/* The tile whose registers it overwrites with its sum, or NULL if it takes new ones. */
const Value *home_of_sum(const Schedule *schedule, const Inst *dot);
/* Whether its operands have the fragments of mma.sync, so that `a` can stay in registers. */
static inline bool takes_fragments(const DotPlan *plan) {
    return plan->engine == ENGINE_WARP || plan->engine == ENGINE_WARPGROUP;
}
/* With `by_rows`, warps share out rows alone where they can, so that each holds whole rows. */
Layout accumulator_layout(const Schedule *schedule, const Inst *dot, bool by_rows);
bool suits_accumulator(const Schedule *schedule, const Inst *dot, const Layout *layout);
/* What each thread needs of DOT_A or DOT_B, given the accumulator's layout. */
Layout dot_operand_layout(const DotPlan *plan, int side, const Layout *accumulator);
/* The index in an operand that goes with this index of the sum and this position along K. */
uint32_t operand_index(const DotPlan *plan, int side, uint32_t index, uint32_t position);
/* Whether wgmma can read an operand that lies in shared memory like this. */
bool suits_warpgroups(const DotPlan *plan, int side, Type type, const Swizzle *swizzle);

#endif
