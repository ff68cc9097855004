/* Between registers and shared memory, by the widest instruction that the layout and the swizzle allow. */
#include "gpu/ptx/emitter.h"

#include <string.h>

SharedTile shared_tile_of(const Emitter *emitter, const Value *value) {
    return (SharedTile){.type = value->type,
                        .swizzle = placement_of(emitter->schedule, value)->swizzle,
                        .address = scalar_of(emitter, value)};
}

static uint32_t byte_offset(const SharedTile *tile, uint32_t index) {
    return swizzled(&tile->swizzle, index) * (uint32_t)element_bytes(tile->type);
}

/* Where the thread's part of the offset cannot have a bit, XOR is addition, and costs no instruction. */
Scalar *shared_address(const Emitter *emitter, const SharedTile *tile, const uint32_t *threads,
                       uint32_t index) {
    Code *code = emitter->code;
    uint32_t columns[MAX_THREAD_BITS];
    uint32_t varying = tile->skew_bits;
    uint32_t constant = byte_offset(tile, index);
    for (int i = 0; i < MAX_THREAD_BITS; i++) {
        columns[i] = byte_offset(tile, threads[i]);
        varying |= columns[i];
    }
    Scalar *offset = through_matrix(code, emitter->thread, columns, MAX_THREAD_BITS);
    offset = with_mask(code, OP_XOR, offset, constant & varying);
    offset = tile->skew ? bitwise(code, OP_XOR, offset, tile->skew) : offset;
    return plus_number(code, plus(code, tile->address, offset), constant & ~varying);
}

uint32_t shared_vector(const SharedTile *tile, uint32_t registers) {
    uint32_t vector = 0;
    for (int place = 0; element_bytes(tile->type) << place < VECTOR_BYTES; place++) {
        uint32_t bit = bit_at_place(&tile->swizzle, place) & registers;
        if (bit <= vector)
            break;
        vector |= bit;
    }
    return vector;
}

/* ldmatrix and stmatrix move one, two or four matrices of eight 16-byte rows. Each lane names one row, and
 * holds one word of each matrix. */
typedef struct {
    bool is_transposed;
    uint32_t word, matrices[2];     /* Register bits: within a word, and between matrices. */
    uint32_t rows[MAX_THREAD_BITS]; /* From a thread to the start of the row that it names. */
} MatrixMove;

static uint32_t next_register(uint32_t free, const uint32_t *order) {
    for (; order && *order; order++)
        if (*order & free)
            return *order;
    return lowest_bit(free);
}

static bool lie_in_order(const SharedTile *tile, int place, const uint32_t *bits, int count) {
    for (int i = 0; i < count; i++)
        if (!bits[i] || bit_at_place(&tile->swizzle, place + i) != bits[i])
            return false;
    return true;
}

static bool plan_matrix_move(const SharedTile *tile, const Layout *layout, const uint32_t *order,
                             MatrixMove *move) {
    int bytes = element_bytes(tile->type);
    const uint32_t *lanes = layout->threads;
    *move = (MatrixMove){.word = shared_vector(tile, layout->registers)};
    memcpy(move->rows, lanes, sizeof move->rows);
    if (bytes << count_bits(move->word) == 4 && lie_in_order(tile, count_bits(move->word), lanes, 2)) {
        memcpy(move->rows, lanes + 2, 3 * sizeof *lanes);
    } else if (bytes == 2 && layout->registers && lie_in_order(tile, 0, lanes + 2, 3)) {
        move->is_transposed = true;
        move->word = next_register(layout->registers, order);
        move->rows[0] = move->word;
        memcpy(move->rows + 1, lanes, 2 * sizeof *lanes);
    } else {
        return false;
    }
    uint32_t free = layout->registers & ~move->word;
    move->matrices[0] = next_register(free, order);
    move->matrices[1] = next_register(free & ~move->matrices[0], order);
    memcpy(move->rows + 3, move->matrices, sizeof move->matrices);
    return true;
}

static int matrix_count(const MatrixMove *move) {
    return 1 << count_bits(move->matrices[0] | move->matrices[1]);
}

static uint32_t matrix_start(const MatrixMove *move, int matrix) {
    return (matrix & 1 ? move->matrices[0] : 0) | (matrix & 2 ? move->matrices[1] : 0);
}

static void write_matrices(const Emitter *emitter, const SharedTile *tile, const Fragment *fragment,
                           const MatrixMove *move) {
    Layout warps = fragment->layout;
    for (int i = 0; i < LANE_BITS; i++)
        warps.threads[i] = UINT32_MAX;
    Scalar *writes = is_owner(emitter, &warps);
    Scalar *words[4];
    int count = matrix_count(move);
    FOR_EACH_SUBSET (index, fragment->layout.registers & ~(move->word | matrix_start(move, 3))) {
        for (int i = 0; i < count; i++)
            words[i] = pack_vector(emitter, fragment, index | matrix_start(move, i), move->word).items[0];
        perform(emitter->code, "$gstmatrix.sync.aligned.m8n8.x$d$s.shared.b16 $a, $V", writes, count,
                move->is_transposed ? ".trans" : "", shared_address(emitter, tile, move->rows, index), count,
                words);
    }
}

void write_shared(const Emitter *emitter, const SharedTile *tile, const Fragment *fragment, Scalar *guard) {
    const Layout *layout = &fragment->layout;
    MatrixMove move;
    if (guard->is_constant && count_bits(lane_bits(layout)) == LANE_BITS &&
        plan_matrix_move(tile, layout, NULL, &move) && use_feature(emitter->code, FEATURE_STMATRIX)) {
        write_matrices(emitter, tile, fragment, &move);
        return;
    }
    uint32_t vector = shared_vector(tile, layout->registers);
    Scalar *writes = bitwise(emitter->code, OP_AND, guard, is_owner(emitter, layout));
    FOR_EACH_SUBSET (index, layout->registers ^ vector) {
        Words words = pack_vector(emitter, fragment, index, vector);
        perform(emitter->code, "$gst.shared.$s $a, $v", writes, words_type(&words),
                shared_address(emitter, tile, layout->threads, index), words.count, words.items);
    }
}

static void read_matrices(const Emitter *emitter, const SharedTile *tile, Fragment *fragment, uint32_t origin,
                          const MatrixMove *move) {
    int count = matrix_count(move);
    FOR_EACH_SUBSET (index, fragment->layout.registers & ~(move->word | matrix_start(move, 3))) {
        Words words = new_words(emitter->code, scalar_type(U32), count);
        produce(emitter->code, "ldmatrix.sync.aligned.m8n8.x$d$s.shared.b16 $O, $a", count,
                move->is_transposed ? ".trans" : "", count, words.items,
                shared_address(emitter, tile, move->rows, origin | index));
        for (int i = 0; i < count; i++)
            unpack_vector(emitter, fragment, index | matrix_start(move, i), move->word,
                          &(Words){.count = 1, .bytes = 4, .items = {words.items[i]}});
    }
}

Fragment read_shared(const Emitter *emitter, const SharedTile *tile, Layout layout, uint32_t origin,
                     const uint32_t *order) {
    Fragment fragment = new_fragment(emitter, tile->type, layout);
    MatrixMove move;
    if (plan_matrix_move(tile, &layout, order, &move) && use_feature(emitter->code, FEATURE_LDMATRIX)) {
        read_matrices(emitter, tile, &fragment, origin, &move);
        return fragment;
    }
    uint32_t vector = shared_vector(tile, layout.registers);
    FOR_EACH_SUBSET (index, layout.registers ^ vector) {
        Words words = new_words(emitter->code, tile->type, 1 << count_bits(vector));
        produce(emitter->code, "ld.shared.$s $o, $a", words_type(&words), words.count, words.items,
                shared_address(emitter, tile, layout.threads, origin | index));
        unpack_vector(emitter, &fragment, index, vector, &words);
    }
    return fragment;
}

void emit_gather(Emitter *emitter, const Inst *inst) {
    SharedTile source = shared_tile_of(emitter, operand(inst, GATHER_SOURCE));
    Fragment *gathered = define_value(emitter, result(inst));
    int axis = inst->attributes.axis;
    int count = 0;
    uint32_t along = axis_bits(source.type, axis);
    uint32_t columns[MAX_TILE_BITS];
    uint32_t from = index_bits(gathered->type) ^ axis_bits(gathered->type, axis);
    uint32_t to = index_bits(source.type) ^ along;
    FOR_EACH_BIT (bit, along) {
        columns[count] = byte_offset(&source, bit);
        source.skew_bits |= columns[count++];
    }
    Layout one = with_bits_moved(gathered->layout, from, to);
    FOR_EACH_SUBSET (index, gathered->layout.registers) {
        source.skew = through_matrix(emitter->code,
                                     *item_at(fragment_of(emitter, operand(inst, GATHER_INDICES)), index),
                                     columns, count);
        Words words = new_words(emitter->code, source.type, 1);
        produce(emitter->code, "ld.shared.$s $o, $a", words_type(&words), 1, words.items,
                shared_address(emitter, &source, one.threads, deposit_bits(extract_bits(index, from), to)));
        unpack_vector(emitter, gathered, index, 0, &words);
    }
}

void emit_histogram(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Fragment *counts = define_value(emitter, result(inst));
    const Fragment *numbers = fragment_of(emitter, operand(inst, SOURCE));
    int offset = placement_of(emitter->schedule, result(inst))->allocation->offset;
    SharedTile bins = {.type = counts->type, .address = plus_number(code, emitter->shared_base, offset)};
    FOR_EACH_BIT (bit, index_bits(bins.type))
        bins.swizzle.offsets[trailing_zeros(bit)] = bit;
    for (int i = 0; i < register_count(&counts->layout); i++)
        counts->items[i] = literal(code, B32, 0);
    write_shared(emitter, &bins, counts, literal(code, PRED, 1));
    synchronize(emitter);
    for (int i = 0; i < register_count(&numbers->layout); i++) {
        Scalar *has_bin =
            compute(code, PRED, "setp.lt.u32 $r, $i, $d", numbers->items[i], element_count(bins.type));
        perform(code, "$gred.shared.add.u32 $a, 1",
                bitwise(code, OP_AND, has_bin, is_owner(emitter, &numbers->layout)),
                plus(code, bins.address, shifted(code, numbers->items[i], 2)));
    }
    synchronize(emitter);
    *counts = read_shared(emitter, &bins, counts->layout, 0, NULL);
}
