/* SHA-256 (FIPS 180-4), for keys and checksums that outlive the process. */
#ifndef EFT_BASE_DIGEST_H
#define EFT_BASE_DIGEST_H

#include <stddef.h>
#include <stdint.h>

enum { DIGEST_LENGTH = 64 };

typedef struct {
    char text[DIGEST_LENGTH + 1]; /* Lower-case hexadecimal. */
} Digest;

typedef struct {
    uint32_t state[8];
    uint64_t length;
    uint8_t block[64];
} Hasher;

Hasher start_digest(void);
void add_to_digest(Hasher *hasher, const void *bytes, size_t size);
Digest finish_digest(Hasher *hasher);

#endif
