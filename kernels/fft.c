/* The fast Fourier transform, for any length.
 *
 * A length whose prime factors are small takes Stockham passes, which need no reordering and whose
 * inner loops run over consecutive elements. Any other becomes a convolution of such a length, by
 * Bluestein's method. An even number of reals is transformed as half as many pairs.
 *
 * The table holds the twiddles of each pass, then Bluestein's chirp and its spectrum, and then the
 * twiddles that untangle a real transform. Its layout is the same with and without vectors. */
#include "kernels/kernels.h"

#include <stdbool.h>

enum { FFT_FORWARD, FFT_INVERSE, FFT_REAL };
enum {
    FFT_LARGEST_RADIX = 13,
    FFT_PADDING = 4, /* around each buffer, so that a whole vector can be loaded at its ends */
};

#ifdef INGOT_VECTORS
#define FFT_LANES 4
#define FFT_VECTOR(Type) __attribute__((ext_vector_type(FFT_LANES), aligned(sizeof(Type))))
#define FFT_LANE(vector, lane) (vector)[lane]
#define FFT_INLINE static inline __attribute__((always_inline))
#else
#define FFT_LANES 1
#define FFT_VECTOR(Type)
#define FFT_LANE(vector, lane) (vector)
#define FFT_INLINE static inline
#endif

typedef struct {
    intptr_t pairs;  /* the length of the complex transform */
    intptr_t length; /* of the passes: more than `pairs` under Bluestein's method */
    bool is_halved;
} FftPlan;

/* One pass. `stride` is the product of the radices before it. */
typedef struct {
    int radix;
    intptr_t stride, groups;
    /* Too short a stride to fill a vector: the lanes span groups, and each has its own twiddle. */
    bool is_narrow;
    intptr_t twiddles; /* for each output but the first */
    intptr_t table_count;
} FftPass;

/* 0 if n has no small factor. */
static int fft_radix(intptr_t n)
{
    return n % 4 == 0    ? 4
           : n % 5 == 0  ? 5
           : n % 3 == 0  ? 3
           : n % 7 == 0  ? 7
           : n % 11 == 0 ? 11
           : n % 13 == 0 ? 13
           : n % 2 == 0  ? 2
                         : 0;
}

static bool fft_factors_up_to(intptr_t n, int largest)
{
    for (int radix = fft_radix(n); radix != 0 && radix <= largest; radix = fft_radix(n))
        n /= radix;
    return n == 1;
}

static FftPlan fft_plan(intptr_t n, int32_t kind)
{
    FftPlan plan = {n, n, kind == FFT_REAL && n % 2 == 0};
    plan.length = plan.pairs = plan.is_halved ? n / 2 : n;
    if (!fft_factors_up_to(plan.pairs, FFT_LARGEST_RADIX)) {
        plan.length = (2 * plan.pairs + 15) / 16 * 16;
        while (!fft_factors_up_to(plan.length, 5))
            plan.length += 16;
    }
    return plan;
}

static FftPass fft_pass(intptr_t length, intptr_t stride)
{
    FftPass pass = {.stride = stride, .is_narrow = stride < FFT_PADDING};
    pass.radix = fft_radix(length / stride);
    pass.groups = pass.radix ? length / stride / pass.radix : 0;
    pass.twiddles = pass.is_narrow ? pass.groups * stride : pass.groups;
    pass.table_count = 2 * (pass.radix + (pass.radix - 1) * pass.twiddles);
    return pass;
}

static intptr_t fft_pass_table_count(intptr_t length)
{
    intptr_t count = 0;
    for (intptr_t stride = 1; stride < length; stride *= fft_pass(length, stride).radix)
        count += fft_pass(length, stride).table_count;
    return count;
}

intptr_t ingot_fft_table_count(intptr_t n, int32_t kind)
{
    FftPlan plan = fft_plan(n, kind);
    return fft_pass_table_count(plan.length) +
           (plan.length > plan.pairs ? 2 * (plan.pairs + plan.length) : 0) +
           (plan.is_halved ? 2 * (plan.pairs / 2 + 1) : 0) + FFT_PADDING;
}

intptr_t ingot_fft_work_count(intptr_t n, int32_t kind)
{
    return 4 * (fft_plan(n, kind).length + FFT_PADDING) + FFT_PADDING;
}

/* cos(2 pi k/n), for 0 <= k <= n. Symmetry, in exact integers, leaves an angle within pi/4. */
static double fft_cosine(int64_t k, int64_t n)
{
    k = 2 * k > n ? n - k : k;
    bool is_negative = 4 * k > n;
    int64_t quarters = is_negative ? 2 * n - 4 * k : 4 * k;
    bool is_sine = 2 * quarters > n;
    double angle = 1.5707963267948966 * (double)(is_sine ? n - quarters : quarters) / (double)n;
    double sum = 1;
    for (int power = 18 + is_sine; power > 1; power -= 2)
        sum = 1 - sum * angle * angle / (power * (power - 1));
    sum = is_sine ? angle * sum : sum;
    return is_negative ? -sum : sum;
}

static double fft_sine(int64_t k, int64_t n)
{
    return fft_cosine(4 * k > n ? 4 * k - n : n - 4 * k, 4 * n);
}

#define TYPED(name) name##_f32
#define Real float
#include "kernels/fft_typed.h"

#define TYPED(name) name##_f64
#define Real double
#include "kernels/fft_typed.h"

#include "kernels/fft_in_place.h"
#include "kernels/fft_rows.h"
