/* Vector types and lane-wise primitives, at the width that the compiler flags allow.
 *
 * `vec` holds LANES doubles and `fvec` FLANES floats. Both take + - * with each other or with a
 * scalar. Comparisons return one bit a lane. Loads and stores need no alignment.
 */
#ifndef PK_VECTOR_H
#define PK_VECTOR_H

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 8
#define X86(op) _mm512_##op
#elif defined(__AVX2__)
#define LANES 4
#define X86(op) _mm256_##op
#elif defined(__SSE2__)
#define LANES 2
#define X86(op) _mm_##op
#else
#define LANES 2
#endif
#define FLANES (2 * LANES)

#if defined(X86)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PRIMITIVE static inline __attribute__((always_inline, unused))
#define EACH_LANE(count) for (int lane = 0; lane < (count); lane++)

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef float fvec __attribute__((vector_size(8 * LANES)));
typedef int64_t ivec __attribute__((vector_size(8 * LANES)));
typedef int32_t fivec __attribute__((vector_size(8 * LANES)));

PRIMITIVE vec vload(const void *from) { vec v; memcpy(&v, from, sizeof v); return v; }
PRIMITIVE fvec fload(const void *from) { fvec v; memcpy(&v, from, sizeof v); return v; }
PRIMITIVE void vstore(void *to, vec v) { memcpy(to, &v, sizeof v); }
PRIMITIVE void fstore(void *to, fvec v) { memcpy(to, &v, sizeof v); }
PRIMITIVE vec vsplat(double x) { return x - (vec){0}; }
PRIMITIVE fvec fsplat(float x) { return x - (fvec){0}; }
PRIMITIVE vec vabs(vec v) { return (vec)((ivec)v & INT64_MAX); }
PRIMITIVE fvec fmagnitude(fvec v) { return (fvec)((fivec)v & INT32_MAX); }

/* Two vectors of doubles as one of floats. */
PRIMITIVE fvec fnarrow(vec low, vec high) {
#if LANES == 8
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif LANES == 4
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#elif defined(X86)
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
#else
    return (fvec){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
#endif
}

PRIMITIVE vec vblend(ivec condition, vec yes, vec no) {
    return (vec)(((ivec)yes & condition) | ((ivec)no & ~condition));
}

/* `value` where a <= b, else 0. */
PRIMITIVE vec vwhere_le(vec a, vec b, vec value) {
#if LANES == 8
    return _mm512_maskz_mov_pd(_mm512_cmp_pd_mask(a, b, _CMP_LE_OQ), value);
#else
    return (vec)((ivec)value & (ivec)(a <= b));
#endif
}

/* `yes` in the lanes whose bit is set, else `no`. */
PRIMITIVE vec vchoose(unsigned bits, vec yes, vec no) {
#if LANES == 8
    return _mm512_mask_mov_pd(no, bits, yes);
#else
    ivec own;
    EACH_LANE(LANES) own[lane] = 1 << lane;
    return vblend((ivec)((own & (int64_t)bits) != 0), yes, no);
#endif
}

/* `yes` in the lanes whose label equals `label`, else `no`. */
PRIMITIVE vec vchoose_label(const int64_t *labels, int64_t label, vec yes, vec no) {
    return vblend((ivec)((ivec)vload(labels) == label), yes, no);
}

/* The integers first, first + 1, ... as raw bits. */
PRIMITIVE vec vcount_from(int64_t first) {
    ivec steps;
    EACH_LANE(LANES) steps[lane] = lane;
    return (vec)(steps + first);
}

/* a * b + c. Spelled out so that every caller rounds a distance in the same way. */
PRIMITIVE vec vfma(vec a, vec b, vec c) {
#if LANES > 2
    return X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
    return (vec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
    return a * b + c;
#endif
}

#if defined(X86)
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
#else
PRIMITIVE vec vmin(vec a, vec b) { return vblend((ivec)(a < b), a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return vblend((ivec)(a > b), a, b); }
#endif

#if LANES == 8
#define COMPARE(name, type, suffix, op, code) \
    PRIMITIVE unsigned name(type a, type b) { return _mm512_cmp_##suffix##_mask(a, b, code); }
#elif defined(X86)
#define COMPARE(name, type, suffix, op, code) \
    PRIMITIVE unsigned name(type a, type b) { return X86(movemask_##suffix)((type)(a op b)); }
#else
#define COMPARE(name, type, suffix, op, code)                                       \
    PRIMITIVE unsigned name(type a, type b) {                                       \
        unsigned bits = 0;                                                          \
        EACH_LANE((int)(sizeof a / sizeof a[0])) bits |= (a[lane] op b[lane]) << lane; \
        return bits;                                                                \
    }
#endif
COMPARE(vlt, vec, pd, <, _CMP_LT_OQ)
COMPARE(vle, vec, pd, <=, _CMP_LE_OQ)
COMPARE(veq, vec, pd, ==, _CMP_EQ_OQ)
COMPARE(flt, fvec, ps, <, _CMP_LT_OQ)
COMPARE(feq, fvec, ps, ==, _CMP_EQ_OQ)

#if LANES == 8
PRIMITIVE double vtotal(vec v) { return _mm512_reduce_add_pd(v); }
PRIMITIVE double vleast(vec v) { return _mm512_reduce_min_pd(v); }
PRIMITIVE double vgreatest(vec v) { return _mm512_reduce_max_pd(v); }
PRIMITIVE float ftotal(fvec v) { return _mm512_reduce_add_ps(v); }
#else
#define FOLD(name, type, scalar, count, combine)              \
    PRIMITIVE scalar name(type v) {                           \
        scalar parts[count];                                  \
        memcpy(parts, &v, sizeof v);                          \
        for (int half = count / 2; half; half /= 2)           \
            EACH_LANE(half) {                                 \
                scalar a = parts[lane], b = parts[lane + half]; \
                parts[lane] = combine;                        \
            }                                                 \
        return parts[0];                                      \
    }
FOLD(vtotal, vec, double, LANES, a + b)
FOLD(vleast, vec, double, LANES, a < b ? a : b)
FOLD(vgreatest, vec, double, LANES, a > b ? a : b)
FOLD(ftotal, fvec, float, FLANES, a + b)
#endif

/* Bit i of the result is bit `plane` of bytes[i], for 64 bytes. */
PRIMITIVE uint64_t bit_plane(const uint8_t *bytes, int plane) {
#if LANES == 8
    return _mm512_test_epi8_mask(_mm512_loadu_si512(bytes), _mm512_set1_epi8((char)(1 << plane)));
#else
    uint64_t bits = 0;
#if defined(X86)
    for (int at = 0; at < 64; at += 8 * LANES) {
        ivec raised = (ivec)vload(bytes + at) << (7 - plane);
        bits |= (uint64_t)(uint32_t)X86(movemask_epi8)((__typeof__(X86(set1_epi8)(0)))raised) << at;
    }
#else
    for (int at = 0; at < 64; at++) bits |= (uint64_t)(bytes[at] >> plane & 1) << at;
#endif
    return bits;
#endif
}

PRIMITIVE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }

PRIMITIVE int count_bits(uint64_t bits) {
#if LANES == 2 && defined(X86)
    /* Without the instruction, the builtin is a library call. */
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
#else
    return __builtin_popcountll(bits);
#endif
}

#endif
