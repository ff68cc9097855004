/* Bulk copies between global and shared memory, plain or through a tensor map. As with cp.async the data
 * moves at once, and any access to shared memory that could tell is reported. */
#include "driver.h"
#include "parser.h"

enum { MAX_RANK = 5, MAP_BYTES = 128, MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128, MAP_MARK = 0x70616D74 };

/* The driver's format is private, so this one is our own. Axis 0 is the contiguous one. */
typedef struct {
    uint64_t address, extents[MAX_RANK], strides[MAX_RANK];
    uint32_t mark;
    uint16_t box[MAX_RANK];
    uint8_t rank, span;
    bool fills_with_nan, rounds_to_tf32;
} TensorMap;
_Static_assert(sizeof(TensorMap) <= MAP_BYTES, "a tensor map must fit in a CUtensorMap");

static bool is_valid_map(const TensorMap *map, const uint32_t *box, const uint32_t *steps) {
    uint64_t box_bytes = map->strides[0];
    for (int axis = 0; axis < map->rank; axis++) {
        if (!map->extents[axis] || map->extents[axis] > 1ULL << 32 || !box[axis] || box[axis] > 256 ||
            !steps[axis] || steps[axis] > 8 ||
            (axis && (map->strides[axis] % CHUNK || map->strides[axis] >> 40)))
            return false;
        box_bytes *= box[axis];
    }
    const uint64_t row_bytes = box[0] * map->strides[0];
    return map->address % CHUNK == 0 && row_bytes % CHUNK == 0 &&
           (map->span == CHUNK || row_bytes <= map->span) &&
           box_bytes <= (uint64_t)current_device()->shared_per_processor;
}

static CUresult store_map(void *encoded, TensorMap *map, const uint32_t *box, const uint32_t *steps,
                          int interleave) {
    if (current_device()->sm < 90)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!is_valid_map(map, box, steps))
        return CUDA_ERROR_INVALID_VALUE;
    /* Valid, but not simulated. */
    if (interleave || (map->span != CHUNK && box[0] * map->strides[0] != map->span))
        return CUDA_ERROR_NOT_SUPPORTED;
    for (int axis = 0; axis < map->rank; axis++) {
        if (steps[axis] != 1)
            return CUDA_ERROR_NOT_SUPPORTED;
        map->box[axis] = (uint16_t)box[axis];
    }
    memset(encoded, 0, MAP_BYTES);
    memcpy(encoded, map, sizeof *map);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                                int interleave, int swizzle, int promotion, int fill) {
    /* u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, f32 flushed, tf32, tf32 flushed */
    static const uint8_t sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
    enum { FIRST_FLOAT = 6, FIRST_TF32 = 11 };
    if (!map || (uintptr_t)map % MAP_ALIGNMENT || (unsigned)type >= sizeof sizes || !rank ||
        rank > MAX_RANK || (unsigned)swizzle > 3 || (unsigned)promotion > 3 ||
        (unsigned)fill > (type >= FIRST_FLOAT ? 1U : 0U))
        return CUDA_ERROR_INVALID_VALUE;
    TensorMap fields = {.address = (uintptr_t)address,
                        .strides = {sizes[type]},
                        .mark = MAP_MARK,
                        .rank = (uint8_t)rank,
                        .span = (uint8_t)(CHUNK << swizzle),
                        .fills_with_nan = fill,
                        .rounds_to_tf32 = type >= FIRST_TF32};
    for (uint32_t axis = 0; axis < rank; axis++) {
        fields.extents[axis] = extents[axis];
        if (axis)
            fields.strides[axis] = strides[axis - 1];
    }
    IN_CONTEXT(store_map(map, &fields, box, steps, interleave));
}

static TensorMap read_map(Step *step, uint32_t lane, uint64_t address) {
    const uint64_t offset = address - PARAMETER_WINDOW;
    TensorMap map;
    if (address % MAP_ALIGNMENT)
        fault(step, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned tensor map: it needs .align 64");
    if (offset >> 32 == 0 && offset + MAP_BYTES <= step->launch.kernel->parameter_bytes)
        memcpy(&map, step->launch.parameters + offset, sizeof map);
    else
        memcpy(&map, global_bytes(step, lane, address, MAP_BYTES, MAP_ALIGNMENT), sizeof map);
    if (map.mark != MAP_MARK || map.rank != step->instruction->count)
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "invalid tensor map: not an encoded one of rank %d",
              step->instruction->count);
    return map;
}

/* One lane's copy. A plain one is a box of bytes with a single axis. */
typedef struct {
    TensorMap map;
    int64_t corner[MAX_RANK];
    uint32_t row_bytes, size;
    uint64_t shared;
} Copy;

enum { LOAD, STORE };

/* A load's inputs are the shared address, the source and the mbarrier; a store's are the target and the
 * shared address. A tensor is a map and its coordinates, and a plain copy's size follows both addresses. */
static Copy plan_copy(Step *step, uint32_t lane) {
    const Instruction *instruction = step->instruction;
    const int rank = instruction->count;
    const int global = instruction->variant == LOAD;
    const int shared = global ? 0 : rank + 1;
    Copy copy = {.shared = step->in[shared][lane] + (uint64_t)instruction->offset};
    if (rank) {
        copy.map = read_map(step, lane, step->in[global][lane]);
        copy.size = (uint32_t)copy.map.strides[0];
        copy.row_bytes = copy.size * copy.map.box[0];
    } else {
        copy.size = (uint32_t)step->in[2][lane];
        copy.row_bytes = copy.size;
        copy.map = (TensorMap){.address = step->in[global][lane] + (uint64_t)instruction->source_offset,
                               .extents = {copy.size},
                               .strides = {1},
                               .span = CHUNK};
    }
    for (int axis = 0; axis < rank; axis++) {
        copy.corner[axis] = (int32_t)step->in[global + 1 + axis][lane];
        copy.size *= copy.map.box[axis];
        if (copy.corner[axis] < 0 && instruction->variant == STORE)
            fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "a bulk store cannot start at a negative coordinate");
    }
    if (copy.shared % (rank ? BOX_ALIGNMENT : CHUNK) || copy.size % CHUNK ||
        copy.corner[0] * (int64_t)copy.map.strides[0] % CHUNK)
        fault(step, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
              "misaligned bulk copy: a box needs 128 bytes in shared memory; sizes and global addresses need "
              "16");
    return copy;
}

/* The global bytes of the chunk at `offset` in the box, of which `*present` lie inside the tensor. */
static uint8_t *locate(Step *step, uint32_t lane, const Copy *copy, uint32_t offset, uint32_t *present) {
    const TensorMap *map = &copy->map;
    const uint64_t first = (uint64_t)copy->corner[0] * map->strides[0] + offset % copy->row_bytes;
    const uint64_t end = map->extents[0] * map->strides[0];
    uint64_t address = map->address + first;
    const uint64_t left = first < end ? end - first : 0;
    *present = left < CHUNK ? (uint32_t)left : CHUNK;
    for (uint32_t axis = 1, row = offset / copy->row_bytes; axis < map->rank; row /= map->box[axis++]) {
        const uint64_t index = (uint64_t)copy->corner[axis] + row % map->box[axis];
        *present = index < map->extents[axis] ? *present : 0;
        address += index * map->strides[axis];
    }
    return *present ? global_bytes(step, lane, address, *present, CHUNK) : NULL;
}

static void run_load(Step *step) {
    const Instruction *instruction = step->instruction;
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        const Copy copy = plan_copy(step, lane);
        bool is_outside = true;
        for (uint32_t offset = 0, present; offset < copy.size; offset += CHUNK) {
            uint32_t words[CHUNK / 4];
            const uint8_t *source = locate(step, lane, &copy, offset, &present);
            is_outside &= !source;
            memset(words, copy.map.fills_with_nan ? POISON : 0, CHUNK);
            if (source)
                memcpy(words, source, present);
            for (uint32_t i = 0; copy.map.rounds_to_tf32 && i < present / 4; i++)
                words[i] = (uint32_t)encode_float(as_f32(words[i]), TF32, (FloatMode){0});
            shared_begin_copy(step, lane, swizzled((uint32_t)copy.shared + offset, copy.map.span, 0),
                              (const uint8_t *)words, CHUNK);
        }
        if (is_outside) /* Seen on an H200: a box that lies wholly outside touches the tensor's base. */
            global_bytes(step, lane, copy.map.address, 1, 1);
        const int mbarrier = instruction->count ? instruction->count + 2 : 3;
        complete_on_mbarrier(step, lane, step->in[mbarrier][lane] + (uint64_t)instruction->mbarrier_offset,
                             (uint32_t)copy.shared - SHARED_BASE, copy.size);
    }
}

static void run_store(Step *step) {
    Warp *warp = step->warp;
    FOR_EACH_BIT (lane, step->mask) {
        const Copy copy = plan_copy(step, lane);
        for (uint32_t offset = 0, present; offset < copy.size; offset += CHUNK) {
            const uint32_t address = swizzled((uint32_t)copy.shared + offset, copy.map.span, 0);
            const uint8_t *source =
                shared_pin(step, &warp->bulk_pins, lane, address, warp->bulk_groups[lane]);
            uint8_t *target = locate(step, lane, &copy, offset, &present);
            if (target)
                memcpy(target, source, present);
        }
    }
}

static void read_global_side(Parser *parser) {
    if (parser->instruction->count)
        read_tensor_address(parser, parser->instruction->count);
    else
        parser->instruction->source_offset = (int32_t)read_address(parser, SPACE_GLOBAL);
}

static void decode_copy(Parser *parser) {
    Instruction *instruction = parser->instruction;
    if (take(parser, "tensor")) {
        instruction->count = (uint8_t)(1 + need_choice(parser, "1d 2d 3d 4d 5d"));
        take(parser, "tile");
    }
    const bool stores = parser->modifier_count && word_is(parser->modifiers[0], "global");
    need_choice(parser, "global");
    need_choice(parser, stores ? "bulk_group" : "mbarrier::complete_tx::bytes");
    if (need_choice(parser, stores ? "shared::cta" : "shared::cluster shared::cta") == 1)
        require(parser, 90, 86);
    instruction->variant = stores ? STORE : LOAD;
    instruction->run = stores ? run_store : run_load;
    if (stores)
        read_global_side(parser);
    instruction->offset = read_address(parser, SPACE_SHARED);
    if (!stores)
        read_global_side(parser);
    if (!instruction->count)
        read_input(parser, U32);
    if (!stores)
        instruction->mbarrier_offset = (int32_t)read_address(parser, SPACE_SHARED);
    if (take(parser, "L2::cache_hint"))
        read_input(parser, B64);
}

static void run_commit(Step *step) {
    FOR_EACH_BIT (lane, step->mask)
        step->warp->bulk_groups[lane]++;
}

static void run_wait(Step *step) {
    Warp *warp = step->warp;
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask)
        shared_unpin(step, &warp->bulk_pins, lane, warp->bulk_groups[lane] - step->instruction->offset);
}

static void decode_wait(Parser *parser) {
    take(parser, "read");
    parser->instruction->offset = (uint32_t)read_literal(parser);
}

static void run_prefetch(Step *step) {
    (void)step;
}

static void decode_prefetch(Parser *parser) {
    read_address(parser, take(parser, "param") ? SPACE_PARAM : SPACE_GENERIC);
    need_choice(parser, "tensormap");
}

static void run_bulk_prefetch(Step *step) {
    FOR_EACH_BIT (lane, step->mask) {
        const uint32_t size = (uint32_t)step->in[1][lane];
        if (size % CHUNK)
            fault(step, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
                  "misaligned bulk prefetch: its size needs 16 bytes");
        global_bytes(step, lane, step->in[0][lane] + (uint64_t)step->instruction->offset, size, CHUNK);
    }
}

static void decode_bulk_prefetch(Parser *parser) {
    parser->instruction->offset = read_address(parser, SPACE_GLOBAL);
    read_input(parser, U32);
}

const Opcode bulk_opcodes[] = {
    {.name = "cp.async.bulk.commit_group",
     .types = 0,
     .run = run_commit,
     .decode = NULL,
     .sm = 90,
     .isa = 80},
    {.name = "cp.async.bulk.wait_group",
     .types = 0,
     .run = run_wait,
     .decode = decode_wait,
     .sm = 90,
     .isa = 80},
    {.name = "cp.async.bulk.prefetch.L2.global",
     .types = 0,
     .run = run_bulk_prefetch,
     .decode = decode_bulk_prefetch,
     .sm = 90,
     .isa = 80},
    {.name = "cp.async.bulk", .types = 0, .decode = decode_copy, .sm = 90, .isa = 80},
    {.name = "prefetch", .types = 0, .run = run_prefetch, .decode = decode_prefetch, .sm = 90, .isa = 80},
    {0},
};
