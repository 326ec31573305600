#include "restructure/winograd_integers.h"

#include <math.h>
#include <stdlib.h>

static double largest_row(const double matrix[MAX_PRODUCTS][MAX_PRODUCTS])
{
    double largest = 0;
    for (int i = 0; i < MAX_PRODUCTS; i++) {
        double total = 0;
        for (int k = 0; k < MAX_PRODUCTS; k++)
            total += fabs(matrix[i][k]);
        largest = fmax(largest, total);
    }
    return largest;
}

static int total_gain(const Convolution *c, const Filtering *f)
{
    return f[0].gain * (c->rank == 2 ? f[1].gain : 1);
}

bool winograd_stays_exact(const Convolution *c, const Filtering *f)
{
    double peak = c->x->dtype == DTYPE_U8 ? UINT8_MAX : -INT8_MIN, input = peak, weight = -INT8_MIN;
    for (int k = 0; k < c->rank; k++) {
        input *= largest_row(f[k].input);
        weight *= largest_row(f[k].filter);
    }
    int64_t length = array_count(c->weights) / max_int(c->weights->dims[0], 1), most = 0;
    const int8_t *next = c->weights->data;
    for (int64_t channel = 0; channel < c->weights->dims[0]; channel++) {
        int64_t total = 0;
        for (int64_t i = 0; i < length; i++, next++)
            total += abs(*next);
        most = max_int(most, total);
    }
    return fmax(input, weight) <= INT16_MAX &&
           ldexp(peak * (double)most, __builtin_ctz(total_gain(c, f))) <= INT32_MAX;
}

/* Each round doubles the correct bits of the inverse. */
Value *winograd_without_gain(Builder *b, Value *sums, const Convolution *c, const Filtering *f)
{
    int gain = total_gain(c, f), twos = __builtin_ctz(gain);
    uint32_t odd = (uint32_t)gain >> twos, inverse = odd;
    while (odd * inverse != 1)
        inverse *= 2 - odd * inverse;
    sums = odd == 1 ? sums : ir_mul(b, sums, ir_integer(b, DTYPE_I32, inverse));
    return ir_binary_number(b, ELEMENT_SHR, sums, twos);
}
