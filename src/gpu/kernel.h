/* A function on its way to PTX, and the stages that take it there.
 *
 * The back end adds these ops to the IR. A shared tile has an ordinary tile type; its placement tells.
 *
 *     convert x                     the same tile in another register layout
 *     share x                       a copy of x in shared memory; permute and reshape make views of it
 *     fetch s                       a shared tile, read into registers in any layout
 *     buffer                        room in shared memory for `immediate` tiles
 *     slot buffer, i                the shared tile at place i of a buffer
 *     copy_async s, pointers, mask  starts to load into a shared tile, zeros where masked
 *     commit                        closes a group of copies
 *     await buffers...              waits for all but the last `immediate` groups, then for all threads
 *     copy_window s, base, signal, condition, offsets...
 *                                   starts to load by tensor map `immediate`, and arrives at the signal
 *     arm signals, disarm signals   a buffer of mbarriers, each to expect `immediate` arrivals in a phase;
 *                                   `mode` also shows the copy engine earlier stores to global memory
 *     arrive signal                 once for each warp
 *     receive signal, parity        waits for that phase to end; with `immediate`, only the warp that copies
 *     settle tiles...               waits for all but the last `immediate` warpgroup dots, which read these
 *
 * The first two operands of a dot may be shared tiles. */
#ifndef EFT_GPU_KERNEL_H
#define EFT_GPU_KERNEL_H

#include "gpu/gpu.h"
#include "gpu/layout.h"

/* A range of shared memory. */
typedef struct {
    int offset, bytes;
    int first, last; /* Its lifetime, counted in instructions. */
    int index;
} Allocation;

typedef struct {
    bool has_layout, is_shared, is_remade;
    Layout layout; /* For a buffer: of the copies into it. */
    Swizzle swizzle;
    Allocation *allocation; /* Of a shared tile; else what its instruction needs in passing, if anything. */
} Placement;

typedef struct {
    Compiler *compiler;
    Function *function;
    const Target *target;
    int thread_bits;
    uint64_t separate; /* As in GpuOptions. */
    bool may_use_tensor_maps;
    int thrift; /* How hard to save shared memory: 1 shares operands where they are used, and more halves
                   dots. */
    Separation separation;
    TensorMaps tensor_maps;
    const Facts *facts;
    const int *uses;
    VECTOR(Placement *) placements; /* By value id. */
    VECTOR(Allocation *) allocations;
    int shared_bytes;
    bool uses_warpgroups;
} Kernel;

Placement *placement_of(Kernel *kernel, const Value *value);
static inline const Layout *layout_of(Kernel *kernel, const Value *value) {
    return &placement_of(kernel, value)->layout;
}
/* Of a load, store, atomic or copy. */
Value *pointers_of(const Inst *inst);
Access access_of(const Kernel *kernel, const Inst *inst);
static inline bool is_unused(const Kernel *kernel, const Inst *inst) {
    return !kernel->uses[result(inst)->id];
}
/* Whether several threads hold each element. */
bool is_replicated(Kernel *kernel, const Value *value);
/* Whether threads that hold copies could see different values, so that one must act for all. */
bool is_done_once(Kernel *kernel, const Inst *inst);
bool overlaps(const Allocation *a, const Allocation *b);

/* The stages, in order. */

int choose_thread_bits(const Function *function, const GpuOptions *options);
/* Rewrites the ops that PTX has no direct form for. */
void legalize(Kernel *kernel);
/* Makes loops load up to `stages` - 1 iterations ahead. `stages` stands for loops that name none; `limit`
 * caps them all. Returns the deepest that any loop became. */
int pipeline_loops(Kernel *kernel, int stages, int limit);
/* Gives a layout to each tile that is computed once. */
void choose_layouts(Kernel *kernel);
/* Gives each instruction its operands where it needs them: recomputed, converted or shared. */
void materialize(Kernel *kernel);
void settle_dots(Kernel *kernel);
/* Whether a warpgroup's dot may overwrite the registers of the sum that it is given. */
bool accumulates_in_place(const Kernel *kernel, const Inst *dot);
void allocate_shared(Kernel *kernel);
void insert_barriers(Kernel *kernel);
Ptx emit_ptx(Kernel *kernel, const char *entry, int max_registers);

/* The IR with each tile's placement (report.c). */
const char *print_schedule(Kernel *kernel);

/* Which accesses may meet (aliasing.c). */

/* Those that a load, store, atomic or copy may go through. */
uint64_t arguments_of(const Kernel *kernel, const Inst *access);
/* Adds the arguments that may overlap these. */
uint64_t with_aliases(const Kernel *kernel, uint64_t arguments);
/* Both record what the code relies on, of each of `these` and each of `those`. */
void assume_apart(Kernel *kernel, uint64_t these, uint64_t those);
void assume_apart_or_equal(Kernel *kernel, uint64_t these, uint64_t those);
/* Whether each thread would hold the same pointers in both, were the arguments that they come from equal. */
bool differ_only_in_argument(Kernel *kernel, const Value *a, const Value *b);

/* What choose_layouts and materialize agree on (demand.c). */

/* Whether a tile has no layout of its own, but is made afresh in each that is asked for. */
bool is_remade(Kernel *kernel, const Value *value);
/* The layout in which a tile is at hand for nothing, if it has one. */
bool find_home(Kernel *kernel, const Value *value, Layout *layout);
/* What operand `index` must be in, when the instruction works in `layout`. */
Layout operand_layout(const Inst *inst, int index, Layout layout);
/* The layout that a load, store or atomic works in, given that of its data, which may be NULL. */
Layout access_layout(const Kernel *kernel, const Inst *inst, const Layout *data);
Layout reduced_layout(const Inst *reduce, Layout layout);
/* Whether a loop carries it straight from a load in the iteration before. */
bool is_prefetched(const Value *value);
/* Under any permutes and reshapes. */
Value *viewed_value(const Value *value);

/* Bulk copies (tensor_map.c, strided.c). */

enum { BOX_ROW_BYTES = 128, LARGEST_BOX = 256, STRIDED_RANK = 4 };

bool find_on_host(const Kernel *kernel, const Value *value, HostNumber *number);
bool plan_strided_map(const Kernel *kernel, const Inst *load, TensorMap *map);
/* Gives the offsets in that map, outermost first, for the load's mapped operands. Returns its first pointer.
 */
Value *locate_strided(const Kernel *kernel, Builder *builder, const Inst *load, const ValueMap *map,
                      Value **offsets);
bool plan_tensor_map(const Kernel *kernel, const Inst *window, TensorMap *map);
/* Returns its index, or -1 if the kernel has too many. */
int add_tensor_map(Kernel *kernel, const TensorMap *map);
static inline bool is_copy(const Inst *inst) {
    return inst->op == OP_COPY_ASYNC || inst->op == OP_COPY_WINDOW;
}

/* Dots (dot.c). */

/* Who multiplies together: one thread, Volta's eight lanes, a warp by mma.sync, or four warps by wgmma. */
typedef enum { ENGINE_THREAD, ENGINE_QUADS, ENGINE_WARP, ENGINE_WARPGROUP } Engine;

typedef struct {
    Engine engine;
    int word_bits; /* Of K: how many index bits one 32-bit register spans... */
    int step_bits; /* ...and one instruction. */
    /* Index bits. */
    uint32_t batch[3];           /* Of a, b and c. */
    uint32_t outer[2], inner[2]; /* M in a and N in b; K in both. */
    uint32_t rows, columns;      /* Of c. */
} DotPlan;

DotPlan plan_dot(const Kernel *kernel, const Inst *dot);
/* With `by_rows`, warps share out rows alone where they can, so that each holds whole rows. */
Layout accumulator_layout(const Kernel *kernel, const Inst *dot, bool by_rows);
bool suits_accumulator(const Kernel *kernel, const Inst *dot, const Layout *layout);
/* What each thread needs of operand 0 or 1, given the accumulator's layout. */
Layout dot_operand_layout(const DotPlan *plan, int index, const Layout *accumulator);
/* The index in an operand that goes with this index of the sum and this position along K. */
uint32_t operand_index(const DotPlan *plan, int side, uint32_t index, uint32_t position);
/* Whether wgmma can read an operand that lies in shared memory like this. */
bool suits_warpgroups(const DotPlan *plan, int side, Type type, const Swizzle *swizzle);

#endif
