#include "base/digest.h"

#include <string.h>

/* The first 32 fractional bits of the cube roots of the first 64 primes. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

Hasher start_digest(void) {
    /* Likewise of the square roots of the first 8. */
    return (Hasher){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                              0x1f83d9ab, 0x5be0cd19}};
}

static uint32_t rotate(uint32_t word, int count) {
    return word >> count | word << (32 - count);
}

static void expand_block(const uint8_t *block, uint32_t *words) {
    for (int i = 0; i < 16; i++, block += 4)
        words[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 | block[3];
    for (int i = 16; i < 64; i++) {
        uint32_t far = words[i - 15];
        uint32_t near = words[i - 2];
        words[i] = words[i - 16] + (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + words[i - 7] +
                   (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
    }
}

static void compress_block(Hasher *hasher) {
    uint32_t words[64];
    uint32_t *state = hasher->state;
    expand_block(hasher->block, words);
    uint32_t a = state[0];
    uint32_t b = state[1];
    uint32_t c = state[2];
    uint32_t d = state[3];
    uint32_t e = state[4];
    uint32_t f = state[5];
    uint32_t g = state[6];
    uint32_t h = state[7];
    for (int i = 0; i < 64; i++) {
        uint32_t choice = (e & f) ^ (~e & g);
        uint32_t majority = (a & b) ^ (a & c) ^ (b & c);
        uint32_t sum =
            h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice + round_constants[i] + words[i];
        h = g;
        g = f;
        f = e;
        e = d + sum;
        d = c;
        c = b;
        b = a;
        a = sum + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
    }
    const uint32_t mixed[8] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < 8; i++)
        state[i] += mixed[i];
}

void add_to_digest(Hasher *hasher, const void *bytes, size_t size) {
    for (const uint8_t *next = bytes; size;) {
        size_t filled = hasher->length % 64;
        size_t taken = size < 64 - filled ? size : 64 - filled;
        memcpy(hasher->block + filled, next, taken);
        hasher->length += taken;
        next += taken;
        size -= taken;
        if (filled + taken == 64)
            compress_block(hasher);
    }
}

static void add_byte(Hasher *hasher, uint8_t byte) {
    add_to_digest(hasher, &byte, 1);
}

Digest finish_digest(Hasher *hasher) {
    uint64_t bits = 8 * hasher->length;
    add_byte(hasher, 0x80);
    while (hasher->length % 64 != 56)
        add_byte(hasher, 0);
    for (int shift = 56; shift >= 0; shift -= 8)
        add_byte(hasher, (uint8_t)(bits >> shift));
    Digest digest = {0};
    for (int i = 0; i < DIGEST_LENGTH; i++)
        digest.text[i] = "0123456789abcdef"[hasher->state[i / 8] >> (28 - 4 * (i % 8)) & 15];
    return digest;
}
