/* Square root, exponential and table look-up on vectors. */
#ifndef PK_VECTOR_MATH_H
#define PK_VECTOR_MATH_H

#include "vector.h"

/* The square root of positive, finite, normal numbers, to about 1 ulp; exact at 1. */
PRIMITIVE vec vsqrt(vec x) {
#if LANES == 8
    /* The divider takes three times as long as this series in the 14-bit estimate's error. */
    vec inverse = _mm512_rsqrt14_pd(x), root = x * inverse;
    vec error = _mm512_fnmadd_pd(root, inverse, vsplat(1));
    vec series = vfma(vfma(error, vsplat(0.3125), vsplat(0.375)), error, vsplat(0.5));
    return vfma(root * error, series, root);
#elif defined(X86)
    return X86(sqrt_pd)(x);
#else
    EACH_LANE(LANES) x[lane] = __builtin_sqrt(x[lane]);
    return x;
#endif
}

#if LANES == 8
/* 2^(i / 16), where i is the lowest four bits of each lane. */
PRIMITIVE vec vexp2_sixteenths(vec index) {
    const vec low = {1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
                     1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927};
    const vec high = {1.4142135623730951, 1.4768261459394993, 1.5422108254079407,
                      1.6104903319492543, 1.681792830507429, 1.7562521603732995,
                      1.8340080864093424, 1.9152065613971474};
    return _mm512_permutex2var_pd(low, (__m512i)index, high);
}
#endif

/* 2^x for x <= 0, within a relative 1e-14, and exactly 1 at 0. It may flush to 0 below 2^-1021.
 * The polynomials interpolate (2^r - 1) / r at Chebyshev points. */
PRIMITIVE vec vexp2(vec x) {
#if LANES == 8
    x = vmax(x, vsplat(-1100));
    /* Adding 1.5 * 2^48 rounds to sixteenths and leaves their count in the lowest bits. */
    vec shifted = x + 0x1.8p48, rounded = shifted - 0x1.8p48, r = x - rounded;
    vec p = r * 0.001333374432285427 + 0.009618317140580299;
    p = ((p * r + 0.055504108660277766) * r + 0.24022650691319414) * r + 0.6931471805599453;
    return _mm512_scalef_pd((p * r + 1.0) * vexp2_sixteenths(shifted), rounded);
#else
    typedef uint64_t uvec __attribute__((vector_size(8 * LANES)));
    vec shifted = x + 0x1.8p52, r = x - (shifted - 0x1.8p52), r2 = r * r;
    vec even = r2 * 1.0205905398548696e-07 + 1.5252672924951426e-05;
    vec odd = r2 * 7.070977711584016e-09 + 1.3215451632925122e-06;
    even = ((even * r2 + 0.0013333558200794376) * r2 + 0.05550410866465167) * r2
           + 0.6931471805599462;
    odd = ((odd * r2 + 0.00015403530424779803) * r2 + 0.00961812910761866) * r2
          + 0.24022650695910075;
    vec power = (vec)((uvec)((odd * r + even) * r + 1.0) + ((uvec)shifted << 52));
    return vwhere_le(vsplat(-1021), x, power);
#endif
}

/* 2^x for x < 1000, minus infinity included, within a relative 3e-12 and in fewer operations. */
PRIMITIVE vec vexp2_coarse(vec x) {
#if LANES == 8
    /* Both round down to sixteenths, which agrees with the floor that scalef takes of x. */
    enum { ROUND_DOWN = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC };
    vec shifted = _mm512_add_round_pd(x, vsplat(0x1.8p48), ROUND_DOWN);
    vec r = _mm512_reduce_pd(x, 4 << 4 | ROUND_DOWN);
    vec p = (r * 0.00982368101054476 + 0.055493269850363625) * r + 0.24022673178263912;
    p = (p * r + 0.6931471791113526) * r + 1.0;
    return p * _mm512_scalef_pd(vexp2_sixteenths(shifted), x);
#else
    return vexp2(x);
#endif
}

/* The nearest integer to each -1/2 <= x < 2^31: as a number, and in `index` for vlookup. */
PRIMITIVE vec vround_index(vec x, vec *index) {
    *index = x + 0x1.8p52; /* ties go to even, so -1/2 gives 0 */
    return *index - 0x1.8p52;
}

PRIMITIVE vec vlookup(const double *table, int size, vec index) {
    if (size == 1) return vsplat(table[0]);
#if LANES == 8
    if (size == 16) return _mm512_permutex2var_pd(vload(table), (__m512i)index, vload(table + 8));
#endif
    vec found;
    EACH_LANE(LANES) found[lane] = table[(int32_t)((ivec)index)[lane]];
    return found;
}

#endif
