/* Filling small, padded tiles, and their register-blocked matrix product.
 *
 * Every entry of the result is one chain of multiply-adds in the order of k, so its bits depend
 * on its own row of A and column of B, and on nothing else in the tile.
 */
#ifndef PK_PRODUCT_H
#define PK_PRODUCT_H

#include <stddef.h>

#include "vector.h"

/* LANES numbers of any type, `step` apart, as doubles. */
#define vgather_as_doubles(from, step)                                    \
    ({                                                                    \
        vec doubles_;                                                     \
        EACH_LANE(LANES) doubles_[lane] = (double)(from)[lane * (step)];  \
        doubles_;                                                         \
    })

/* The same for contiguous numbers. Compilers widen a vector well only by a factor of two, so
 * small integers are widened in steps. */
#define RUN_OF(type) type __attribute__((vector_size(LANES * sizeof(type))))
#define WIDEN(type, run) __builtin_convertvector(run, RUN_OF(type))
#define DEFINE_LOAD(type, widened)                          \
    PRIMITIVE vec vload_##type(const void *from) {          \
        RUN_OF(type) run;                                   \
        memcpy(&run, from, sizeof run);                     \
        return __builtin_convertvector(widened, vec);       \
    }
DEFINE_LOAD(float, run)
DEFINE_LOAD(int64_t, run)
DEFINE_LOAD(uint64_t, run)
DEFINE_LOAD(int32_t, run)
DEFINE_LOAD(int16_t, WIDEN(int32_t, run))
DEFINE_LOAD(uint16_t, WIDEN(int32_t, run))
DEFINE_LOAD(int8_t, WIDEN(int32_t, WIDEN(int16_t, run)))
DEFINE_LOAD(uint8_t, WIDEN(int32_t, WIDEN(int16_t, run)))

#define vload_as_doubles(from)                                                                  \
    _Generic(*(from), double: vload(from), float: vload_float(from),                            \
             int64_t: vload_int64_t(from), uint64_t: vload_uint64_t(from),                      \
             int32_t: vload_int32_t(from), int16_t: vload_int16_t(from),                        \
             uint16_t: vload_uint16_t(from), int8_t: vload_int8_t(from),                        \
             uint8_t: vload_uint8_t(from), default: vgather_as_doubles(from, 1))

PRIMITIVE vec shift_and_scale(vec values, const double *shifts, double shift,
                              const double *scales, double scale)
{
    return (values - vload(shifts) - shift) * vload(scales) * scale;
}

/* Two vectors of sums for each row: 16 of AVX-512's 32 registers, or 8 of the others' 16. */
#define PRODUCT_ROWS (LANES == 8 ? 8 : 4)

/* Memory that the caller reads next: `rows` runs of `length` bytes, `stride` apart. Prefetching
 * one cache line per step of the multiplication hides the latency of main memory. */
typedef struct {
    const char *start;
    ptrdiff_t stride, length, rows, done;
} Prefetch;

PRIMITIVE void
multiply_block(double *c, ptrdiff_t c_row, const double *a, ptrdiff_t a_row, ptrdiff_t a_step,
               const double *b, ptrdiff_t b_row, ptrdiff_t depth, const int width, Prefetch *next)
{
    vec sums[PRODUCT_ROWS][2];
    for (int i = 0; i < PRODUCT_ROWS; i++)
        for (int j = 0; j < width; j++) {
            sums[i][j] = (vec){0};
            __builtin_prefetch(c + i * c_row + j * LANES, 1);
        }
    for (ptrdiff_t k = 0; k < depth; k++, a += a_step, b += b_row) {
        if (next->rows > 0) {
            __builtin_prefetch(next->start + next->done, 0, 2);
            if ((next->done += 64) >= next->length) {
                next->done = 0;
                next->start += --next->rows ? next->stride : 0;
            }
        }
        for (int i = 0; i < PRODUCT_ROWS; i++)
            for (int j = 0; j < width; j++)
                sums[i][j] = vfma(vsplat(a[i * a_row]), vload(b + j * LANES), sums[i][j]);
    }
    for (int i = 0; i < PRODUCT_ROWS; i++)
        for (int j = 0; j < width; j++) {
            double *target = c + i * c_row + j * LANES;
            vstore(target, vload(target) + sums[i][j]);
        }
}

/* C[i, j] += sum over k < depth of A[i * a_row + k * a_step] * B[k, j].
 * `rows` and `columns` are multiples of 8. With `upper`, blocks below the diagonal are skipped. */
static __attribute__((noinline)) void
add_product(double *c, ptrdiff_t c_row, const double *a, ptrdiff_t a_row, ptrdiff_t a_step,
            const double *b, ptrdiff_t b_row, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth,
            int upper, Prefetch next)
{
    for (ptrdiff_t j = 0; j < columns; j += 2 * LANES) {
        ptrdiff_t stop = upper && j + 2 * LANES < rows ? j + 2 * LANES : rows;
        for (ptrdiff_t i = 0; i < stop; i += PRODUCT_ROWS) {
            double *target = c + i * c_row + j;
            if (j + LANES < columns)
                multiply_block(target, c_row, a + i * a_row, a_row, a_step, b + j, b_row, depth, 2,
                              &next);
            else
                multiply_block(target, c_row, a + i * a_row, a_row, a_step, b + j, b_row, depth, 1,
                              &next);
        }
    }
}

#endif
