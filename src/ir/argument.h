/* The value that a launch gives to one parameter of a function. */
#ifndef EFT_IR_ARGUMENT_H
#define EFT_IR_ARGUMENT_H

#include "ir/type.h"

typedef struct {
    uint64_t bits; /* The number, zero-extended, or the address. */
    /* For a pointer: the storage that it points into. An access outside is an error. Both 0 if unknown. */
    uintptr_t storage_start, storage_end;
} Argument;

/* An empty tensor has no address and no storage, and that is all that there is to know of it. */
static inline bool has_known_storage(const Argument *pointer) {
    return pointer->storage_end || !pointer->bits;
}

/* How a pointer's elements lie around its address. */
typedef struct {
    int element_bytes; /* 0 if only its storage is known, or not even that. */
    int rank;
    int64_t shape[MAX_RANK], strides[MAX_RANK]; /* In elements. */
} Geometry;

#endif
