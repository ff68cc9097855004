/* What must be known before layouts are chosen: who uses each tile, which instructions may be anchors, and
 * which tiles need no layout, since they are cheaper to compute again in any. */
#include "gpu/choose.h"

/* To compute a tile again in another layout, each tile of data that it rests on has to be converted. */
enum { MOST_SOURCES = 16 };

/* What other broadcasts stretch is small, and so cheap to convert. This is half as large as its result. */
bool ends_network_step(const Chooser *chooser, const Inst *inst) {
    return doubled_bit(inst) && chooser->notes[operand(inst, SOURCE)->id].halvings > 0;
}

static void add_source(Chooser *chooser, Values *sources, Value *source) {
    if (!is_among(source, *sources))
        PUSH(chooser->schedule->compiler, *sources, source);
}

static Values find_sources(Chooser *chooser, const Inst *inst) {
    Values sources = {0};
    for (int i = 0; i < inst->operands.count; i++) {
        const Notes *notes = &chooser->notes[operand(inst, i)->id];
        if (operand(inst, i)->type.rank && !notes->is_index)
            add_source(chooser, &sources, operand(inst, i));
        for (int j = 0; notes->is_index && j < notes->sources.count; j++)
            add_source(chooser, &sources, notes->sources.items[j]);
    }
    return sources;
}

static void classify(Chooser *chooser, const Inst *inst) {
    Value *value = result(inst);
    bool is_view = has_flag(inst, VIEW) || inst->op == OP_SPLIT;
    bool is_index =
        inst->op == OP_ARANGE || is_view || (has_flag(inst, ELEMENTWISE) && !has_flag(inst, COSTLY));
    bool is_cheap_broadcast = inst->op == OP_BROADCAST && !ends_network_step(chooser, inst);
    for (int i = 0; i < inst->operands.count && !is_cheap_broadcast; i++)
        is_index &= !operand(inst, i)->type.rank || chooser->notes[operand(inst, i)->id].is_index;
    Notes *notes = &chooser->notes[value->id];
    if (is_index)
        notes->sources = find_sources(chooser, inst);
    is_index &= notes->sources.count <= MOST_SOURCES;
    notes->is_index = is_index;
    if (is_index || is_view || inst->op == OP_FETCH)
        placement_of(chooser->schedule, value)->storage = STORAGE_NONE;
    else if (inst->op == OP_BUFFER || inst->op == OP_SLOT || inst->op == OP_SHARE_INTO)
        placement_of(chooser->schedule, value)->storage = STORAGE_SHARED;
}

static int count_halvings(const Chooser *chooser, const Inst *inst) {
    int before = 0;
    for (int i = 0; i < inst->operands.count; i++)
        before = larger(before, chooser->notes[operand(inst, i)->id].halvings);
    if (halved_bit(inst))
        return before + 1;
    if (ends_network_step(chooser, inst))
        return before - 1;
    bool keeps_size = has_flag(inst, ELEMENTWISE) || is_renaming(result(inst));
    return keeps_size ? before : 0;
}

static void note_inst(Inst *inst, void *context) {
    Chooser *chooser = context;
    Compiler *compiler = chooser->schedule->compiler;
    for (int i = 0; i < inst->operands.count; i++)
        PUSH(compiler, chooser->notes[operand(inst, i)->id].uses, ((Use){inst, i}));
    for (int i = 0; i < inst->results.count; i++)
        chooser->notes[inst->results.items[i]->id].halvings = count_halvings(chooser, inst);
    if (inst->results.count == 1)
        classify(chooser, inst);
    for (int i = 0; i < inst->results.count; i++)
        if (placement_of(chooser->schedule, inst->results.items[i])->storage == STORAGE_REGISTERS)
            PUSH(compiler, chooser->tiles, inst->results.items[i]);
    if (inst->op == OP_DOT)
        PUSH(compiler, chooser->dots, inst);
    if (has_flag(inst, ELEMENTWISE))
        PUSH(compiler, chooser->elementwise, inst);
    if (inst->op == OP_REDUCE)
        PUSH(compiler, chooser->reductions, inst);
    if (is_access(inst)) {
        GlobalAccess access = access_of(chooser->schedule, inst);
        Anchor anchor = {.inst = inst,
                         .type = access.type,
                         .axis = contiguous_axis(access),
                         .vector_bits = count_bits(vector_bits(access, UINT32_MAX)),
                         .order = chooser->accesses.count};
        PUSH(compiler, chooser->accesses, anchor);
    }
}

void take_notes(Chooser *chooser) {
    visit_insts(chooser->schedule->function->body, note_inst, chooser);
}
