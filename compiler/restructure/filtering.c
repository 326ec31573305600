#include "restructure/filtering.h"

#include "support/context.h"

#include <math.h>

/* These keep the matrices' entries small and exact. The last point is always infinity. */
static const double points[] = {0, 1, -1, 2, -2, 0.5, -0.5};

/* The coefficients of the product of (x - p) over the first `count` points but `omitted`. */
static void vanishing_polynomial(int count, int omitted, double *coefficients)
{
    coefficients[0] = 1;
    for (int i = 0, degree = 0; i < count; i++) {
        if (i == omitted)
            continue;
        for (int k = ++degree; k >= 0; k--)
            coefficients[k] = (k ? coefficients[k - 1] : 0) - points[i] * coefficients[k];
    }
}

static void add_phase(Filtering *f, int phase, int taps)
{
    int count = f->tile + taps - 1, finite = count - 1;
    for (int j = 0; j < count; j++) {
        int product = f->products++;
        if (taps == 1 || f->tile == 1) { /* plain products */
            int tap = taps == 1 ? 0 : j;
            f->input[product][phase + j * f->stride] = 1;
            f->filter[product][phase + tap * f->stride] = f->output[j - tap][product] = 1;
            continue;
        }
        double coefficients[MAX_PRODUCTS] = {0}, scale = 0;
        vanishing_polynomial(finite, j, coefficients);
        for (int k = 0; k < count; k++) {
            f->input[product][phase + k * f->stride] = coefficients[k];
            scale += j < finite ? coefficients[k] * pow(points[j], k) : 0;
        }
        for (int k = 0; k < taps; k++)
            f->filter[product][phase + k * f->stride] =
                j < finite ? pow(points[j], k) / scale : k == taps - 1;
        for (int i = 0; i < f->tile; i++)
            f->output[i][product] = j < finite ? pow(points[j], i) : i == f->tile - 1;
    }
}

bool filtering_make(int tile, int taps, int stride, Filtering *filtering)
{
    int phases = (int)min_int(stride, taps);
    *filtering = (Filtering){.tile = tile,
                             .taps = taps,
                             .gain = 1,
                             .stride = stride,
                             .span = (tile - 1) * stride + taps,
                             .points = tile + (int)divide_up(taps, stride) - 1};
    if (filtering->span > MAX_PRODUCTS || filtering->points > (int)COUNT_OF(points) + 1)
        return false;
    for (int phase = 0; phase < phases; phase++)
        add_phase(filtering, phase, (int)divide_up(taps - phase, stride));
    return true;
}

static bool is_whole(const double *row, int factor)
{
    for (int i = 0; i < MAX_PRODUCTS; i++)
        if (fabs(row[i] * factor - rint(row[i] * factor)) > 1e-9)
            return false;
    return true;
}

/* A row of the filter that is whole already stays small, and the output takes its factor. */
bool filtering_make_whole(Filtering *f)
{
    enum { MOST_WHOLE_POINTS = 6 }; /* 0, 1, -1, 2, -2 and infinity */
    if (f->points > MOST_WHOLE_POINTS)
        return false;
    for (int product = 0; product < f->products; product++)
        for (int step = f->gain; !is_whole(f->filter[product], f->gain);)
            f->gain += step;
    for (int product = 0; product < f->products; product++) {
        bool stays = is_whole(f->filter[product], 1);
        for (int i = 0; i < MAX_PRODUCTS; i++) {
            double *entry = stays ? &f->output[i][product] : &f->filter[product][i];
            *entry = rint(*entry * f->gain);
        }
    }
    return true;
}
