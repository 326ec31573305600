/* The CPU's limit: independent multiply-adds on the widest vectors, touching no memory. */

#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

/* Enough to cover the latency of two pipelines, and few enough for sixteen registers. */
#define CHAINS 12

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

/* Volatile, so that the compiler can neither know the operands nor drop the result. */
static volatile Vector opaque;

void multiply_add(int64_t count)
{
    Vector left = opaque, right = opaque + 1, sums[CHAINS];
#pragma GCC unroll 12
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = opaque;
    for (int64_t step = count / CHAINS / LANES; step > 0; step--) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * left + right;
    }
#pragma GCC unroll 12
    for (int chain = 0; chain < CHAINS; chain++)
        opaque = sums[chain];
}
