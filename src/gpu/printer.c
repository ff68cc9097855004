/* Writes a schedule as text, in the form that gpu/schedule.h shows. */
#include "gpu/schedule.h"
#include "ir/text.h"

static void print_numbers(Text *text, const char *name, const int *numbers, int count) {
    append_format(text, " %s[", name);
    for (int i = 0; i < count; i++)
        append_format(text, "%s%d", i ? "," : "", numbers[i]);
    append(text, "]");
}

static void print_host_number(Text *text, HostNumber number) {
    if (number.parameter < 0)
        append_integer(text, number.constant);
    else
        append_format(text, "$%d", number.parameter);
}

static void print_host_numbers(Text *text, const char *name, const HostNumber *numbers, int count) {
    append_format(text, " %s=", name);
    for (int i = 0; i < count; i++) {
        append(text, i ? "," : "[");
        print_host_number(text, numbers[i]);
    }
    append(text, "]");
}

static void print_tensor_map(Text *text, const TensorMap *map) {
    append_format(text, "tensor_map element_bytes=%d columns=0x%x base=", map->element_bytes, map->columns);
    print_host_number(text, map->base);
    print_numbers(text, "box=", map->box, map->rank);
    print_host_numbers(text, "extents", map->extents, map->rank);
    print_host_numbers(text, "strides", map->strides, map->rank);
    print_host_numbers(text, "moduli", map->moduli, map->rank);
    append(text, "\n");
}

static void print_index_bit(Text *text, Type type, uint32_t bit) {
    if (!bit)
        append(text, "-");
    for (int axis = 0; axis < type.rank; axis++) {
        uint32_t along = axis_bits(type, axis);
        if (along & bit)
            append_format(text, "%c%d", 'a' + axis, count_bits(along & (bit - 1)));
    }
}

static void print_layout(Text *text, const Schedule *schedule, Type type, const Layout *layout) {
    append(text, " @layout(");
    for (int i = 0; i < schedule->thread_bits; i++) {
        if (i > 0)
            append(text, i == LANE_BITS ? " | " : " ");
        print_index_bit(text, type, layout->threads[i]);
    }
    append(text, ")");
}

static void print_swizzle(Text *text, Type type, const Swizzle *swizzle) {
    int offsets[MAX_TILE_BITS] = {0};
    int count = count_bits(index_bits(type));
    for (int i = 0; i < count; i++)
        offsets[i] = (int)swizzle->offsets[i];
    print_numbers(text, "@shared", offsets, larger(count, 1));
}

static void print_placement(Text *text, Schedule *schedule, const Value *tile) {
    const Placement *placement = placement_of(schedule, tile);
    if (placement->storage == STORAGE_SHARED)
        print_swizzle(text, tile->type, &placement->swizzle);
    else if (placement->storage == STORAGE_NONE)
        append(text, " @rematerialized");
    else if (placement->has_layout)
        print_layout(text, schedule, tile->type, &placement->layout);
}

/* A slot or a view has the memory of its operand. */
static void print_memory(Text *text, Schedule *schedule, const Inst *inst) {
    const Allocation *allocation = placement_of(schedule, result(inst))->allocation;
    if (allocation && !only_names_memory(schedule, inst))
        append_format(text, " @memory[%d,%d]", allocation->offset, allocation->bytes);
}

static void print_ring_parts(Text *text, const Schedule *schedule, const Inst *inst) {
    for (int i = 0; i < schedule->rings.count; i++) {
        const Ring *ring = &schedule->rings.items[i];
        if (ring->refill == inst)
            append_format(text, " @refill[%d]", i);
        if (ring->release == inst)
            append_format(text, " @release[%d]", i);
        if (ring->acquire == inst)
            append_format(text, " @acquire[%d]", i);
    }
}

static void print_notes(Text *text, const Inst *inst, void *schedule) {
    for (int i = 0; i < inst->results.count; i++)
        if (inst->results.items[i]->type.rank)
            print_placement(text, schedule, inst->results.items[i]);
    if (inst->results.count)
        print_memory(text, schedule, inst);
    print_ring_parts(text, schedule, inst);
}

const char *print_schedule(Schedule *schedule) {
    Text text = {.compiler = schedule->compiler};
    append_format(&text, "warps %d\n", warp_count(schedule));
    for (int i = 0; i < schedule->tensor_maps.count; i++)
        print_tensor_map(&text, &schedule->tensor_maps.items[i]);
    append(&text, print_with_notes(schedule->function, print_notes, schedule));
    return text.bytes;
}
