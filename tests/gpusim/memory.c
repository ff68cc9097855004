/* Loads, stores and asynchronous copies. Every global access is checked against the live allocations. */
#include "machine.h"
#include "parser.h"

enum { MAX_ACCESS = 16 };

static void find_global(Step *step, uint32_t lane, uint64_t address, uint32_t size) {
    const Allocation *allocation = find_allocation(address, size);
    if (!allocation) {
        const Allocation *near = nearest_allocation(address);
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds global access: %u bytes at 0x%llx, offset %lld of the nearest allocation, which "
              "has "
              "%llu bytes",
              size, (unsigned long long)address, (long long)(address - (near ? near->start : 0)),
              (unsigned long long)(near ? near->size : 0));
    }
    if (allocation->device != step->launch.device && allocation->device != EVERY_DEVICE)
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
              "pointer of another device: 0x%llx is on device %d, not %d", (unsigned long long)address,
              allocation->device, step->launch.device);
    step->recent = *allocation;
}

uint8_t *global_bytes(Step *step, uint32_t lane, uint64_t address, uint32_t size, uint32_t alignment) {
    uint64_t offset = address - step->recent.start;
    if (offset >= step->recent.size || size > step->recent.size - offset)
        find_global(step, lane, address, size);
    if (address & (alignment - 1))
        fault(step, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned global access: %u bytes at 0x%llx",
              alignment, (unsigned long long)address);
    return (uint8_t *)(uintptr_t)address;
}

static const uint8_t *parameter_bytes(Step *step, uint32_t lane, uint64_t offset, uint32_t size) {
    uint32_t total = step->launch.kernel->parameter_bytes;
    if (offset > total || offset + size > total || offset % size)
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds or misaligned parameter access: %u bytes at offset %lld of %u", size,
              (long long)offset, total);
    return step->launch.parameters + offset;
}

static inline void load_elements(Step *step, uint32_t width) {
    const Instruction *instruction = step->instruction;
    const uint32_t count = instruction->output_count;
    const uint32_t size = count * width;
    const uint64_t sign = sign_bit(instruction->type);
    FOR_EACH_BIT (lane, step->mask) {
        uint64_t address = step->in[0][lane] + (uint64_t)instruction->offset;
        const uint8_t *bytes;
        if (resolve_shared(instruction->space, &address))
            bytes = shared_read(step, lane, address, size);
        else if (instruction->space == SPACE_PARAM)
            bytes = parameter_bytes(step, lane, address, size);
        else
            bytes = global_bytes(step, lane, address, size, size);
        for (uint32_t i = 0; i < count; i++) {
            uint64_t value = 0;
            memcpy(&value, bytes + i * width, width);
            step->out[i][lane] = extend(value, sign);
        }
    }
}

static void run_load(Step *step) {
    if (step->instruction->space != SPACE_GLOBAL)
        shared_tick(step);
    switch (type_info[step->instruction->type].bits) { /* A constant width turns memcpy into a move. */
    case 8: load_elements(step, 1); break;
    case 16: load_elements(step, 2); break;
    case 32: load_elements(step, 4); break;
    default: load_elements(step, 8);
    }
}

static void run_store(Step *step) {
    const Instruction *instruction = step->instruction;
    const uint32_t count = instruction->count;
    const uint32_t width = (uint32_t)type_info[instruction->type].bits / 8;
    const uint32_t size = count * width;
    if (instruction->space != SPACE_GLOBAL)
        shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        uint8_t data[MAX_ACCESS + sizeof(uint64_t)];
        for (uint32_t i = 0; i < count; i++)
            memcpy(data + i * width, &step->in[1 + i][lane], sizeof(uint64_t));
        uint64_t address = step->in[0][lane] + (uint64_t)instruction->offset;
        if (resolve_shared(instruction->space, &address))
            shared_write(step, lane, address, data, size);
        else
            memcpy(global_bytes(step, lane, address, size, size), data, size);
    }
}

Space take_space(Parser *parser) {
    if (take(parser, "shared::cta")) {
        require(parser, 0, 78);
        return SPACE_SHARED;
    }
    int space = take_choice(parser, "global shared");
    return space < 0 ? SPACE_GENERIC : (Space)space;
}

int take_vector_length(Parser *parser) {
    int length = 1 << (1 + take_choice(parser, "v2 v4 v8"));
    if (length * type_info[parser->instruction->type].bits > 8 * MAX_ACCESS)
        refuse(parser, "a vector holds at most 128 bits");
    return length;
}

static void take_prefetch_size(Parser *parser) {
    int prefetch = take_choice(parser, "L2::64B L2::128B L2::256B");
    if (prefetch >= 0)
        require(parser, prefetch == 2 ? 80 : 75, 74);
}

/* Caching and ordering change nothing here, but ptxas allows only some combinations. Returns whether a
 * cache policy follows the operands. */
static bool take_qualifiers(Parser *parser, bool loads) {
    Space space = parser->instruction->space;
    bool is_volatile = take(parser, "volatile");
    bool is_ordered = take(parser, loads ? "relaxed acquire" : "relaxed release");
    if (is_ordered) {
        require(parser, 70, 60);
        need_choice(parser, "cta gpu sys");
    }
    if (is_volatile || space == SPACE_SHARED || space == SPACE_PARAM)
        return false;
    bool is_read_only = loads && space == SPACE_GLOBAL && !is_ordered && take(parser, "nc");
    const char *load_caches = is_read_only ? "ca cg cs" : "ca cg cs lu cv";
    bool is_cached = !is_ordered && take(parser, loads ? load_caches : "wb cg cs wt");
    if (!is_cached &&
        take(parser, "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"))
        require(parser, 70, 74);
    bool has_policy = take(parser, "L2::cache_hint");
    if (has_policy)
        require(parser, 80, 74);
    if (loads)
        take_prefetch_size(parser);
    return has_policy;
}

/* Returns whether it has a cache policy. */
static bool decode_access(Parser *parser, bool loads) {
    parser->instruction->space = loads && take(parser, "param") ? SPACE_PARAM : take_space(parser);
    parser->allows_wider = true;
    return take_qualifiers(parser, loads);
}

static void decode_load(Parser *parser) {
    bool has_policy = decode_access(parser, true);
    read_outputs(parser, parser->instruction->type, take_vector_length(parser));
    parser->instruction->offset = read_address(parser, parser->instruction->space);
    if (has_policy)
        read_input(parser, B64);
}

static void decode_store(Parser *parser) {
    bool has_policy = decode_access(parser, false);
    int length = take_vector_length(parser);
    parser->instruction->count = (uint8_t)length;
    parser->instruction->offset = read_address(parser, parser->instruction->space);
    read_inputs(parser, parser->instruction->type, length);
    if (has_policy)
        read_input(parser, B64);
}

/* A policy is opaque, and there is no cache here for it to steer. */
static void run_create_policy(Step *step) {
    FOR_EACH_BIT (lane, step->mask)
        step->out[0][lane] = 0;
}

static void decode_create_policy(Parser *parser) {
    need_choice(parser, "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged");
    read_output(parser, B64);
}

static void run_copy(Step *step) {
    const Instruction *instruction = step->instruction;
    const uint32_t size = instruction->count;
    AsyncCopy *copy = PUSH(step->warp->copies);
    *copy = (AsyncCopy){.lanes = step->mask, .size = size, .line = instruction->line};
    FOR_EACH_BIT (lane, step->mask) {
        uint8_t data[MAX_ACCESS] = {0};
        uint32_t present = instruction->input_count == 3 ? (uint32_t)step->in[2][lane] : size;
        if (present > size)
            fault(step, lane, CUDA_ERROR_LAUNCH_FAILED, "cp.async reads %u bytes for a copy of %u", present,
                  size);
        uint64_t source = step->in[1][lane] + (uint64_t)instruction->source_offset;
        if (present)
            memcpy(data, global_bytes(step, lane, source, present, size), present);
        copy->offsets[lane] =
            shared_begin_copy(step, lane, step->in[0][lane] + (uint64_t)instruction->offset, data, size);
        copy->groups[lane] = step->warp->committed_groups[lane];
    }
}

static void decode_copy(Parser *parser) {
    Instruction *instruction = parser->instruction;
    bool skips_l1 = need_choice(parser, "ca cg");
    need_choice(parser, "global");
    if (take_space(parser) != SPACE_SHARED)
        refuse(parser, "copies only from .global to .shared");
    take_prefetch_size(parser);
    instruction->offset = read_address(parser, SPACE_SHARED);
    instruction->source_offset = (int32_t)read_address(parser, SPACE_GLOBAL);
    uint64_t size = read_literal(parser);
    if (size != 16 && (skips_l1 || (size != 4 && size != 8)))
        refuse(parser, "copies 16 bytes, or with .ca also 4 or 8");
    instruction->count = (uint8_t)size;
    if (word_is(parser->token, ","))
        read_input(parser, U32);
}

static void run_commit(Step *step) {
    FOR_EACH_BIT (lane, step->mask)
        step->warp->committed_groups[lane]++;
}

/* Finishes the copies of all but each lane's newest `offset` groups; uncommitted ones stay unfinished. */
static void run_wait(Step *step) {
    Warp *warp = step->warp;
    size_t kept = 0;
    shared_tick(step);
    for (size_t i = 0; i < warp->copies.count; i++) {
        AsyncCopy *copy = &warp->copies.items[i];
        FOR_EACH_BIT (lane, copy->lanes & step->mask) {
            if (copy->groups[lane] + step->instruction->offset < warp->committed_groups[lane]) {
                shared_finish_copy(step, lane, copy);
                copy->lanes &= ~(1U << lane);
            }
        }
        if (copy->lanes)
            memmove(&warp->copies.items[kept++], copy, sizeof *copy);
    }
    warp->copies.count = kept;
}

static void run_wait_all(Step *step) {
    run_commit(step);
    run_wait(step);
}

static void decode_wait(Parser *parser) {
    parser->instruction->offset = (uint32_t)read_literal(parser);
}

const Opcode memory_opcodes[] = {
    {.name = "ld", .types = WORD_TYPES | BYTE_TYPES, .run = run_load, .decode = decode_load},
    {.name = "createpolicy.fractional",
     .types = SET(B64),
     .run = run_create_policy,
     .decode = decode_create_policy,
     .sm = 80,
     .isa = 74},
    {.name = "st", .types = WORD_TYPES | BYTE_TYPES, .run = run_store, .decode = decode_store},
    {.name = "cp.async.commit_group", .types = 0, .run = run_commit, .decode = NULL, .sm = 80, .isa = 70},
    {.name = "cp.async.wait_group", .types = 0, .run = run_wait, .decode = decode_wait, .sm = 80, .isa = 70},
    {.name = "cp.async.wait_all", .types = 0, .run = run_wait_all, .decode = NULL, .sm = 80, .isa = 70},
    {.name = "cp.async", .types = 0, .run = run_copy, .decode = decode_copy, .sm = 80, .isa = 70},
    {0},
};
