/* Packing the chosen lanes of a vector side by side, and the two steps of a vector quickselect.
 *
 * A pack writes a whole vector: what follows the chosen lanes is undefined.
 */
#ifndef PK_VECTOR_PACK_H
#define PK_VECTOR_PACK_H

#include <math.h>

#include "vector.h"

#if LANES == 4
static uint8_t float_routes[256][8];
static int32_t double_routes[16][8];
#endif

/* Call once, before any pack. */
PRIMITIVE void prepare_packing(void) {
#if LANES == 4
    for (int bits = 0; bits < 256; bits++) {
        int kept = 0;
        EACH_LANE(8) if (bits >> lane & 1) {
            if (bits < 16) {
                double_routes[bits][2 * kept] = 2 * lane;
                double_routes[bits][2 * kept + 1] = 2 * lane + 1;
            }
            float_routes[bits][kept++] = lane;
        }
    }
#endif
}

PRIMITIVE void vpack(void *to, vec v, unsigned bits) {
#if LANES == 8
    vstore(to, _mm512_mask_compress_pd(v, bits, v));
#elif LANES == 4
    vstore(to, (vec)_mm256_permutevar8x32_ps((fvec)v, (__m256i)vload(double_routes[bits & 15])));
#else
    int64_t first = ((ivec)v)[0], second = ((ivec)v)[1];
    memcpy(to, &first, 8);
    memcpy((char *)to + 8 * (bits & 1), &second, 8);
#endif
}

PRIMITIVE void fpack(void *to, fvec v, unsigned bits) {
#if LANES == 8
    fstore(to, _mm512_mask_compress_ps(v, bits, v));
#elif LANES == 4
    __m128i route = _mm_loadl_epi64((const __m128i *)float_routes[bits & 255]);
    fstore(to, _mm256_permutevar8x32_ps(v, _mm256_cvtepu8_epi32(route)));
#else
    char *next = to;
    EACH_LANE(FLANES) {
        int32_t value = ((fivec)v)[lane];
        memcpy(next, &value, 4);
        next += 4 * (bits >> lane & 1);
    }
#endif
}

/* How many values `rank_few` takes. */
#define FEW 16

/* split_around packs the values below the pivot into `below` and those above it into `above`, and
 * stores the two counts. Either may be `values` itself. All need room for whole vectors.
 *
 * rank_few returns the value of the given rank (from 0) among count <= FEW values, and stores how
 * many are smaller. It reads FEW values. */
#define DEFINE_SELECTION(real, type, width, load, splat, less, pack)                       \
    PRIMITIVE void split_around_##real(const real *values, int64_t count, real pivot, real *below, \
                                       real *above, int64_t *counts) {                            \
        type edge = splat(pivot);                                                                 \
        int64_t n_below = 0, n_above = 0;                                                         \
        for (int64_t at = 0; at < count; at += width) {                                           \
            unsigned valid = (1u << (count - at < width ? count - at : width)) - 1;               \
            type v = load(values + at);                                                           \
            unsigned low = less(v, edge) & valid, high = less(edge, v) & valid;                   \
            pack(below + n_below, v, low);                                                        \
            pack(above + n_above, v, high);                                                       \
            n_below += count_bits(low);                                                           \
            n_above += count_bits(high);                                                          \
        }                                                                                         \
        counts[0] = n_below;                                                                      \
        counts[1] = n_above;                                                                      \
    }                                                                                             \
    PRIMITIVE real rank_few_##real(const real *values, int count, int rank, int64_t *smaller) {   \
        unsigned valid = (1u << count) - 1, best = 0;                                             \
        type parts[FEW / width];                                                                  \
        EACH_LANE(FEW / width) parts[lane] = load(values + lane * width);                         \
        for (int at = 0; at < FEW; at++) {                                                        \
            unsigned bits = 0;                                                                    \
            EACH_LANE(FEW / width) bits |= less(parts[lane], splat(values[at])) << lane * width;  \
            int under = count_bits(bits & valid);                                                 \
            unsigned entry = (under << 4 | at) & -(unsigned)((under <= rank) & (at < count));     \
            best = entry > best ? entry : best;                                                   \
        }                                                                                         \
        *smaller = best >> 4;                                                                     \
        return values[best & 15];                                                                 \
    }
DEFINE_SELECTION(double, vec, LANES, vload, vsplat, vlt, vpack)
DEFINE_SELECTION(float, fvec, FLANES, fload, fsplat, flt, fpack)

#endif
