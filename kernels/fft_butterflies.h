/* Arithmetic on `Lanes` of complex numbers. It is included once for each type of those. */

typedef struct {
    Lanes re, im;
} Complex;

FFT_INLINE Complex TYPED(fft_add)(Complex x, Complex y)
{
    return (Complex){x.re + y.re, x.im + y.im};
}

FFT_INLINE Complex TYPED(fft_subtract)(Complex x, Complex y)
{
    return (Complex){x.re - y.re, x.im - y.im};
}

FFT_INLINE Complex TYPED(fft_multiply)(Complex x, Complex y)
{
    return (Complex){x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

/* Times -i. */
FFT_INLINE Complex TYPED(fft_turn)(Complex x)
{
    return (Complex){x.im, -x.re};
}

/* Outputs k and radix - k share their products. `roots` holds real and then imaginary parts. */
FFT_INLINE void TYPED(fft_odd_butterfly)(Complex *x, int radix, const Real *roots)
{
    Complex sums[FFT_LARGEST_RADIX / 2 + 1];
    Complex differences[FFT_LARGEST_RADIX / 2 + 1];
    Complex first = x[0];
    for (int j = 1; 2 * j < radix; j++) {
        sums[j] = TYPED(fft_add)(x[j], x[radix - j]);
        differences[j] = TYPED(fft_subtract)(x[j], x[radix - j]);
        x[0] = TYPED(fft_add)(x[0], sums[j]);
    }
    for (int k = 1; 2 * k < radix; k++) {
        Complex even = first;
        Complex odd = {(Lanes)0, (Lanes)0};
        for (int j = 1, root = k; 2 * j < radix; j++, root += root + k < radix ? k : k - radix) {
            even.re += sums[j].re * roots[root];
            even.im += sums[j].im * roots[root];
            odd.re -= differences[j].im * roots[radix + root];
            odd.im += differences[j].re * roots[radix + root];
        }
        x[k] = TYPED(fft_add)(even, odd);
        x[radix - k] = TYPED(fft_subtract)(even, odd);
    }
}

FFT_INLINE void TYPED(fft_butterfly)(Complex *x, int radix, const Real *roots)
{
    if (radix % 2 == 1) {
        TYPED(fft_odd_butterfly)(x, radix, roots);
        return;
    }
    Complex sum = TYPED(fft_add)(x[0], x[radix / 2]);
    Complex difference = TYPED(fft_subtract)(x[0], x[radix / 2]);
    if (radix == 2) {
        x[0] = sum;
        x[1] = difference;
        return;
    }
    Complex odd_sum = TYPED(fft_add)(x[1], x[3]);
    Complex odd_difference = TYPED(fft_turn)(TYPED(fft_subtract)(x[1], x[3]));
    x[0] = TYPED(fft_add)(sum, odd_sum);
    x[1] = TYPED(fft_add)(difference, odd_difference);
    x[2] = TYPED(fft_subtract)(sum, odd_sum);
    x[3] = TYPED(fft_subtract)(difference, odd_difference);
}

/* Two mirrored bins of a transform of real pairs, the higher conjugated, become those bins of the
 * real transform. */
FFT_INLINE void TYPED(fft_untangle_bins)(Complex *low, Complex *high, Complex twiddle)
{
    Complex even = TYPED(fft_add)(*low, *high);
    Complex odd = TYPED(fft_multiply)(TYPED(fft_turn)(TYPED(fft_subtract)(*low, *high)), twiddle);
    *low = (Complex){(even.re + odd.re) / 2, (even.im + odd.im) / 2};
    *high = (Complex){(even.re - odd.re) / 2, (odd.im - even.im) / 2};
}
