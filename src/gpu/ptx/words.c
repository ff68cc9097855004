/* Elements in and out of the words that memory, shuffles and tensor cores take. What is unpacked and packed
 * again untouched costs nothing. */
#include "gpu/ptx/code.h"

const char *computing_type(Dtype dtype) {
    bool is_wide = dtype_bytes(dtype) == 8;
    if (dtype == F16)
        return "f16";
    if (is_float(dtype))
        return is_wide ? "f64" : "f32";
    if (is_signed(dtype))
        return is_wide ? "s64" : "s32";
    return is_wide ? "u64" : "u32";
}

Scalar *narrow_to_fp8(Code *code, Dtype to, Scalar *low, Scalar *high) {
    Scalar *pair =
        compute(code, B16, "cvt.rn.satfinite.$sx2.f32 $r, $x, $x", to == F8E4M3 ? "e4m3" : "e5m2", high, low);
    return compute(code, B32, "cvt.u32.u16 $r, $x", pair);
}

Class class_of(Type type) {
    if (element_bytes(type) == 8)
        return B64;
    if (type.dtype == I1)
        return PRED;
    return type.dtype == F16 || type.dtype == BF16 ? B16 : B32;
}

Scalar *typed_literal(Code *code, Type type, uint64_t bits) {
    bool extends = !type.is_pointer && is_signed(type.dtype);
    return literal(code, class_of(type),
                   extends ? (uint64_t)sign_extend(bits, dtype_info[type.dtype].bits) : bits);
}

static Scalar *field(Code *code, Scalar *word, Dtype dtype, int start) {
    int width = 8 * dtype_bytes(dtype);
    if (word->is_constant)
        return typed_literal(code, scalar_type(dtype == I1 ? U8 : dtype),
                             word->bits >> start & low_bits(width));
    if (dtype == F16 || dtype == BF16)
        return compute(code, B16, start ? "mov.b32 {%unused, $r}, $x" : "mov.b32 {$r, %unused}, $x", word);
    return compute(code, B32, "bfe.$s32 $r, $x, $d, $d", is_signed(dtype) ? "s" : "u", word, start, width);
}

Scalar *normalized(Code *code, Scalar *word, Dtype dtype) {
    if (dtype == I1)
        return is_nonzero(code, with_mask(code, OP_AND, word, 1));
    return dtype_bytes(dtype) < 4 ? field(code, word, dtype, 0) : word;
}

static int per_word(Type type) {
    return larger(4 / element_bytes(type), 1);
}

Scalar *unpack_element(Code *code, Type type, const Words *words, int index) {
    Scalar *word = words->items[index / per_word(type)];
    if (per_word(type) == 1)
        return word;
    int part = index % per_word(type);
    Scalar *element = field(code, word, type.dtype, 32 / per_word(type) * part);
    if (type.dtype == I1)
        return is_nonzero(code, element);
    element->word = word;
    element->part = 8 * part + element_bytes(type);
    return element;
}

static Scalar *original_word(Type type, int count, Scalar *const *elements) {
    for (int i = 0; i < count; i++)
        if (elements[i]->word != elements[0]->word || elements[i]->part != 8 * i + element_bytes(type))
            return NULL;
    return elements[0]->word;
}

/* Converts two int8 of one word at once. Each goes under an exponent at which the last place is 1. Its top
 * bit counts as negative, so the number with that bit alone is subtracted from the one with the rest. */
static Scalar *bytes_to_halves(Code *code, Dtype to, Scalar *low, Scalar *high) {
    enum { SECOND_AT_ODD_BYTES = 0x4040 };
    Scalar *exponent = literal(code, B32, encode_float(to, 1 << dtype_info[to].mantissa_bits) >> 8);
    Scalar *pair = compute(code, B32, "prmt.b32 $r, $i, $i, $d", low->word, exponent,
                           SECOND_AT_ODD_BYTES | high->part / 8 << 8 | low->part / 8);
    Scalar *tops = with_mask(code, OP_AND, pair, 0xFF80FF80);
    Scalar *rests = with_mask(code, OP_AND, pair, 0xFF7FFF7F);
    Scalar *minus_ones = literal(code, B32, encode_float(to, -1) * 0x10001);
    return compute(code, B32, "fma.rn.$sx2 $r, $x, $x, $x", to == F16 ? "f16" : "bf16", tops, minus_ones,
                   rests);
}

static Scalar *pack_halves(Code *code, Dtype dtype, Scalar *low, Scalar *high) {
    bool are_bytes = low->byte && high->byte && low->byte->word == high->byte->word;
    if (are_bytes && use_feature(code, dtype == F16 ? FEATURE_HALF_ARITHMETIC : FEATURE_BFLOAT_FMA))
        return bytes_to_halves(code, dtype, low->byte, high->byte);
    if (low->narrowed && high->narrowed && use_feature(code, FEATURE_NARROWING_PAIRS))
        return compute(code, B32, "cvt.rn.$sx2.f32 $r, $x, $x", dtype == F16 ? "f16" : "bf16", high->narrowed,
                       low->narrowed);
    return compute(code, B32, "mov.b32 $r, {$x, $x}", low, high);
}

/* The bits above the elements may be anything. */
static Scalar *pack_word(Code *code, Type type, int count, Scalar *const *elements) {
    Scalar *word = original_word(type, count, elements);
    Scalar *first = elements[0];
    if (word)
        return word;
    if (count == 1 && first->is_constant)
        return literal(code, first->class == B64 ? B64 : B32, first->bits);
    if (count == 1 && first->class == PRED)
        return compute(code, B32, "selp.b32 $r, 1, 0, $x", first);
    if (count == 1)
        return first->class == B16 ? compute(code, B32, "cvt.u32.u16 $r, $x", first) : first;
    if (count == 2 && is_fp8(type.dtype) && first->narrowed && elements[1]->narrowed)
        return narrow_to_fp8(code, type.dtype, first->narrowed, elements[1]->narrowed);
    int half = count / 2;
    int half_bits = 8 * half * element_bytes(type);
    Scalar *low = pack_word(code, type, half, elements);
    Scalar *high = pack_word(code, type, half, elements + half);
    if (low->is_constant && high->is_constant)
        return literal(code, B32, (low->bits & low_bits(half_bits)) | high->bits << half_bits);
    if (first->class == B16)
        return pack_halves(code, type.dtype, first, elements[1]);
    return compute(code, B32, "prmt.b32 $r, $i, $i, $d", low, high, half_bits == 8 ? 0x40 : 0x5410);
}

static Words sized_words(Type type, int count) {
    return (Words){.count = larger(count / per_word(type), 1), .bytes = count * element_bytes(type)};
}

Words pack_words(Code *code, Type type, int count, Scalar *const *elements) {
    Words words = sized_words(type, count);
    for (int i = 0; i < words.count; i++)
        words.items[i] = pack_word(code, type, count / words.count, &elements[(ptrdiff_t)i * per_word(type)]);
    return words;
}

Words new_words(Code *code, Type type, int count) {
    Words words = sized_words(type, count);
    for (int i = 0; i < words.count; i++)
        words.items[i] = new_register(code, element_bytes(type) == 8 ? B64 : B32);
    return words;
}

const char *words_type(const Words *words) {
    if (words->items[0]->class == B64)
        return words->count == 2 ? "v2.b64" : "b64";
    return (const char *[]){"u8", "u16", "b32", "v2.b32", "v4.b32"}[trailing_zeros((uint64_t)words->bytes)];
}
