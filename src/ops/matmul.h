/* How a matrix product is cut up (matmul_tiling.c). */
#ifndef EFT_OPS_MATMUL_H
#define EFT_OPS_MATMUL_H

#include "ops/operator.h"

typedef struct {
    int64_t batch, m, n, k;
    bool is_fp32, allow_tf32;
    bool may_split; /* Whether the inner axis may be summed in parts, which rounds differently. */
} Product;

typedef struct {
    int m, n, k, warps, stages;
    int piece; /* The most columns that are stored at once; 0 for all. */
    int parts; /* Of the inner axis, each with programs of its own; 0 for one. */
} ProductTile;

ProductTile choose_product_tile(const Plan *plan, const Product *product);
/* How many rows of tiles are taken together, a column at a time. */
int choose_band(const Plan *plan, const Product *product);

/* Of one matrix. */
static inline int64_t count_tiles(const Product *product, ProductTile tile) {
    return divide_up(product->m, tile.m) * divide_up(product->n, tile.n);
}

#endif
