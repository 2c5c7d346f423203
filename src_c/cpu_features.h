/* Which vector paths this processor and its operating system can run.
 *
 * This asks the processor itself: __builtin_cpu_supports needs a library that Clang does not link
 * on Windows.
 */
#ifndef PK_CPU_FEATURES_H
#define PK_CPU_FEATURES_H

#if defined(__x86_64__)
#include <cpuid.h>

/* The registers that the system saves between threads, as bits of XCR0. */
enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe6 };

static inline int has_all(unsigned found, unsigned needed) { return (found & needed) == needed; }

/* Whether the processor has AVX, FMA and these features of leaf 7, and the system `saves`. */
static inline int runs(unsigned features, unsigned saves) {
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return has_all(a, saves) && __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, features);
}

static inline int runs_avx2(void) { return runs(bit_AVX2 | bit_BMI | bit_BMI2, SAVES_AVX); }

static inline int runs_avx512(void) {
    return runs_avx2() && runs(bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, SAVES_AVX512);
}
#else
static inline int runs_avx2(void) { return 0; }
static inline int runs_avx512(void) { return 0; }
#endif

#endif
