/* Strided copies, as part of the template in simd/template.h. They serve tiles and the user's memory alike,
 * so nothing here counts on alignment. */

INLINE char *element_of(const Plane *plane, ptrdiff_t column, ptrdiff_t row) {
    return moved(*plane, column, row).start;
}

/* Rows are mostly too short to pay for a call of memcpy. The last vector may overlap the one before. */
TARGET INLINE void copy_rows(Plane to, Plane from, ptrdiff_t bytes, int rows) {
    typedef char Bytes __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
    for (; rows; rows--, to.start += to.row_stride, from.start += from.row_stride) {
        if (bytes < VECTOR_BYTES) {
            memcpy(to.start, from.start, (size_t)bytes);
            continue;
        }
        ptrdiff_t last = bytes - VECTOR_BYTES;
        for (ptrdiff_t at = 0; at < last; at += VECTOR_BYTES)
            *(Bytes *)(to.start + at) = *(const Bytes *)(from.start + at);
        *(Bytes *)(to.start + last) = *(const Bytes *)(from.start + last);
    }
}

TARGET INLINE void fill_rows(Plane to, Plane from, int columns, int rows, size_t bytes) {
    for (int row = 0; row < rows; row++) {
        uint64_t element = 0;
        memcpy(&element, element_of(&from, 0, row), bytes);
        char *out = element_of(&to, 0, row);
        for (size_t column = 0; column < (size_t)columns; column++)
            memcpy(out + column * bytes, &element, bytes);
    }
}

TARGET INLINE void copy_elements(Plane to, Plane from, int columns, int rows, size_t bytes) {
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++)
            memcpy(element_of(&to, column, row), element_of(&from, column, row), bytes);
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif
#define ZIP_2(a, b, i) SHUFFLE(a, b, i, (i) + 2)
#define ZIP_4(a, b, i) SHUFFLE(a, b, i, (i) + 4, (i) + 1, (i) + 5)
#define ZIP_8(a, b, i) SHUFFLE(a, b, i, (i) + 8, (i) + 1, (i) + 9, (i) + 2, (i) + 10, (i) + 3, (i) + 11)

/* Transposes a square of 16-byte vectors, which every instruction set can interleave in one step.
 * Interleaving the first half of them with the second rotates the bits of an element's position by one. */
#define DEFINE_TRANSPOSE(bytes, Element, side)                                               \
    TARGET INLINE void transpose_##bytes(char *to, ptrdiff_t to_stride, const char *from,    \
                                         ptrdiff_t from_stride) {                            \
        typedef Element Line __attribute__((vector_size(16), aligned(1), may_alias));        \
        Line lines[side], zipped[side];                                                      \
        UNROLLED for (int i = 0; i < (side); i++) {                                          \
            lines[i] = *(const Line *)(from + i * from_stride);                              \
        }                                                                                    \
        UNROLLED for (int done = 1; done < (side); done *= 2) {                              \
            UNROLLED for (int i = 0; i < (side) / 2; i++) {                                  \
                zipped[2 * i] = ZIP_##side(lines[i], lines[i + (side) / 2], 0);              \
                zipped[2 * i + 1] = ZIP_##side(lines[i], lines[i + (side) / 2], (side) / 2); \
            }                                                                                \
            UNROLLED for (int i = 0; i < (side); i++) {                                      \
                lines[i] = zipped[i];                                                        \
            }                                                                                \
        }                                                                                    \
        UNROLLED for (int i = 0; i < (side); i++) {                                          \
            *(Line *)(to + i * to_stride) = lines[i];                                        \
        }                                                                                    \
    }
DEFINE_TRANSPOSE(2, uint16_t, 8)
DEFINE_TRANSPOSE(4, uint32_t, 4)
DEFINE_TRANSPOSE(8, uint64_t, 2)

/* For a source that is dense along the rows. The last square each way may overlap the one before. */
TARGET INLINE void transpose(Plane to, Plane from, int columns, int rows, int bytes) {
    int side = 16 / bytes;
    for (int left = 0; left < columns; left += side)
        for (int top = 0; top < rows; top += side) {
            int column = smaller(left, columns - side);
            int row = smaller(top, rows - side);
            char *out = element_of(&to, column, row);
            char *in = element_of(&from, column, row);
            if (bytes == 2)
                transpose_2(out, to.row_stride, in, from.column_stride);
            else if (bytes == 4)
                transpose_4(out, to.row_stride, in, from.column_stride);
            else
                transpose_8(out, to.row_stride, in, from.column_stride);
        }
}

INLINE Plane turned(Plane plane) {
    return (Plane){
        .start = plane.start, .column_stride = plane.row_stride, .row_stride = plane.column_stride};
}

TARGET INLINE void copy_plane(Plane to, Plane from, int columns, int rows, int bytes) {
    if (rows > 1 && (columns == 1 || (to.column_stride != bytes && to.row_stride == bytes))) {
        int count = columns;
        to = turned(to);
        from = turned(from);
        columns = rows;
        rows = count;
    }
    bool is_dense = to.column_stride == bytes && columns > 2;
    if (is_dense && from.column_stride == bytes)
        copy_rows(to, from, (ptrdiff_t)columns * bytes, rows);
    else if (is_dense && from.column_stride == 0)
        fill_rows(to, from, columns, rows, bytes);
    else if (is_dense && from.row_stride == bytes && bytes > 1 && smaller(columns, rows) * bytes >= 16)
        transpose(to, from, columns, rows, bytes);
    else
        copy_elements(to, from, columns, rows, bytes);
}

#define DEFINE_COPY(bytes)                                                                       \
    TARGET static void copy_##bytes(const Plane *to, const Plane *from, int columns, int rows) { \
        copy_plane(*to, *from, columns, rows, bytes);                                            \
    }
DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)

#define DEFINE_PROGRESSION_TEST(U)                                                          \
    TARGET static bool is_progression_##U(const void *numbers, int count, int difference) { \
        const Element##U *actual = numbers;                                                 \
        Element##U expected = actual[0], strays = 0;                                        \
        for (int i = 0; i < count; i++, expected += (Element##U)difference)                 \
            strays |= actual[i] ^ expected;                                                 \
        return !strays;                                                                     \
    }
DEFINE_PROGRESSION_TEST(U32)
DEFINE_PROGRESSION_TEST(U64)
