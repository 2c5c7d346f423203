/* A bitonic sort of integer keys. It has no branch that depends on the keys. */
#ifndef PK_VECTOR_SORT_H
#define PK_VECTOR_SORT_H

#include "vector.h"

/* Keys are compared as floats, since SSE2 has no integer minimum. They must be the bits of positive
 * normal floats below this padding. */
#define PADDING_KEY 0x7f000000

PRIMITIVE fivec flane_indices(void) {
    fivec indices;
    EACH_LANE(FLANES) indices[lane] = lane;
    return indices;
}

PRIMITIVE fvec fblend(fivec condition, fvec yes, fvec no) {
    return (fvec)(((fivec)yes & condition) | ((fivec)no & ~condition));
}

#if defined(X86)
PRIMITIVE fvec fsmaller(fvec a, fvec b) { return X86(min_ps)(a, b); }
PRIMITIVE fvec flarger(fvec a, fvec b) { return X86(max_ps)(a, b); }
#else
PRIMITIVE fvec fsmaller(fvec a, fvec b) { return fblend(a < b, a, b); }
PRIMITIVE fvec flarger(fvec a, fvec b) { return fblend(a > b, a, b); }
#endif

/* Lane i of the result is lane i ^ flip of v. */
PRIMITIVE fvec fswap_lanes(fvec v, int flip) {
#if defined(__clang__)
    fvec swapped;
    EACH_LANE(FLANES) swapped[lane] = v[lane ^ flip];
    return swapped;
#else
    return __builtin_shuffle(v, flane_indices() ^ flip);
#endif
}

/* Order each pair of lanes i and i ^ flip. `top` is the highest bit of `flip`. */
PRIMITIVE fvec order_lane_pairs(fvec v, int flip, int top) {
    if (top >= FLANES) return v;
    fvec other = fswap_lanes(v, flip);
    return fblend((flane_indices() & top) != 0, flarger(v, other), fsmaller(v, other));
}

/* Sort each bitonic run of `size` lanes. */
PRIMITIVE fvec merge_lanes(fvec v, int size) {
    if (size > 8) v = order_lane_pairs(v, 8, 8);
    if (size > 4) v = order_lane_pairs(v, 4, 4);
    if (size > 2) v = order_lane_pairs(v, 2, 2);
    return order_lane_pairs(v, 1, 1);
}

PRIMITIVE fvec sort_lanes(fvec v) {
    v = merge_lanes(order_lane_pairs(order_lane_pairs(v, 1, 1), 3, 2), 2);
    if (FLANES > 4) v = merge_lanes(order_lane_pairs(v, 7, 4), 4);
    if (FLANES > 8) v = merge_lanes(order_lane_pairs(v, 15, 8), 8);
    return v;
}

/* Sort `count` keys in ascending order. The array must have room for whole vectors. */
PRIMITIVE void sort_keys(int32_t *keys, int64_t count) {
    int64_t n = (count + FLANES - 1) / FLANES;
    for (int64_t i = count; i < n * FLANES; i++) keys[i] = PADDING_KEY;
    for (int64_t i = 0; i < n; i++) fstore(keys + i * FLANES, sort_lanes(fload(keys + i * FLANES)));
    /* Every comparison puts the larger key last, so vectors from n on can be left out. */
    for (int64_t size = 1; size < n; size *= 2) {
        for (int64_t top = size; top; top /= 2) {
            for (int64_t high = top; high < n; high = (high + 1) | top) {
                int64_t low = high ^ (top == size ? 2 * size - 1 : top);
                fvec a = fload(keys + low * FLANES), b = fload(keys + high * FLANES);
                if (top == size) b = fswap_lanes(b, FLANES - 1);
                fstore(keys + low * FLANES, fsmaller(a, b));
                b = flarger(a, b);
                fstore(keys + high * FLANES, top == size ? fswap_lanes(b, FLANES - 1) : b);
            }
        }
        for (int64_t i = 0; i < n; i++)
            fstore(keys + i * FLANES, merge_lanes(fload(keys + i * FLANES), FLANES));
    }
}

#endif
