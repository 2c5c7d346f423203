/* Multiply-adds as fast as this core can issue them: the benchmarks' yardstick.
 * It is no part of the package. The benchmarks compile it for the machine that they run on. */

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif

/* Enough independent chains to hide the latency, and few enough for 16 registers. */
#define CHAINS 12

typedef double vec __attribute__((vector_size(8 * LANES)));

/* Returns the number of floating-point operations done. */
double multiply_add(long steps, double factor, double *sink) {
  vec chain[CHAINS];
  for (int i = 0; i < CHAINS; i++) chain[i] = (vec){0} + (double)(i + 2);
  for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++) chain[i] = chain[i] * factor + factor;
  }
  for (int i = 0; i < CHAINS; i++)
    for (int lane = 0; lane < LANES; lane++) *sink += chain[i][lane];
  return 2.0 * LANES * CHAINS * (double)steps;
}
