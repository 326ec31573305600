/* Takes a real band to its diagonal by plane rotations. The matrix was scaled so that its largest
 * element is near 1, and what is below the square of the precision counts as zero. */

typedef struct {
    Real cosine, sine;
} Rotation;

/* The rotations reach the first `order` real elements of each of the vectors, which may be none. */
typedef struct {
    Real *diagonal, *beside;
    intptr_t order;
    Vectors left, right;
} Band;

/* Finds the rotation that takes (x, y) to (length, 0), and gives that length. */
static Real TYPED(find_rotation)(Real x, Real y, Rotation *r)
{
    Real scale = TYPED(larger)(TYPED(absolute)(x), TYPED(absolute)(y));
    *r = (Rotation){1, 0};
    if (y == 0)
        return x;
    x /= scale;
    y /= scale;
    Real length = TYPED(square_root)(x * x + y * y);
    x /= length;
    y /= length;
    /* Just above 1 a root rounds down more often than up, and vectors would grow step by step. */
    Real longer = TYPED(larger)(TYPED(absolute)(x), TYPED(absolute)(y));
    Real shorter = longer == TYPED(absolute)(x) ? y : x;
    Real excess = ((longer - 1) * (longer + 1) + shorter * shorter) / 2;
    *r = (Rotation){x - x * excess, y - y * excess};
    return length * scale;
}

static void TYPED(rotate_pair)(Real *x, Real *y, Rotation r)
{
    Real first = *x;
    *x = r.cosine * first + r.sine * *y;
    *y = r.cosine * *y - r.sine * first;
}

static void TYPED(rotate_vectors)(const Vectors *set, intptr_t order, intptr_t j, intptr_t k,
                                  Rotation r)
{
    if (!set->count)
        return;
    Real *x = TYPED(vector_at)(set, j);
    Real *y = TYPED(vector_at)(set, k);
    intptr_t i = 0;
    for (; i + FACTOR_LANES <= order; i += FACTOR_LANES) {
        TYPED(FactorLanes) first = LANES_AT(x + i);
        TYPED(FactorLanes) second = LANES_AT(y + i);
        LANES_AT(x + i) = r.cosine * first + r.sine * second;
        LANES_AT(y + i) = r.cosine * second - r.sine * first;
    }
    for (; i < order; i++)
        TYPED(rotate_pair)(x + i, y + i, r);
}

static bool TYPED(is_negligible)(Real x, Real neighbour, Real other)
{
    Real around = TYPED(absolute)(neighbour) + TYPED(absolute)(other) + EPSILON;
    return TYPED(absolute)(x) <= EPSILON / 2 * around;
}

/* One step on the rows from `first` to `last` of a symmetric band, with Wilkinson's shift. */
static void TYPED(step_symmetric)(const Band *band, intptr_t first, intptr_t last)
{
    Real *d = band->diagonal;
    Real *e = band->beside;
    Real half_gap = (d[last - 1] - d[last]) / 2;
    Real spread = TYPED(hypotenuse)(half_gap, e[last - 1]);
    spread = half_gap + (half_gap < 0 ? -spread : spread);
    Real x = d[first] - d[last] + e[last - 1] / spread * e[last - 1];
    Real bulge = e[first];
    for (intptr_t k = first; k < last; k++) {
        Rotation r;
        Real length = TYPED(find_rotation)(x, bulge, &r);
        if (k > first)
            e[k - 1] = length;
        Real mixed = r.sine * (d[k + 1] - d[k]) + 2 * r.cosine * e[k];
        d[k] += r.sine * mixed;
        d[k + 1] -= r.sine * mixed;
        x = e[k] = r.cosine * mixed - e[k];
        if (k + 1 < last) {
            bulge = r.sine * e[k + 1];
            e[k + 1] *= r.cosine;
        }
        TYPED(rotate_vectors)(&band->left, band->order, k, k + 1, r);
    }
}

/* Where the diagonal is zero, rotates away the element beside it: along its row, or for the last
 * one up its column. That splits the band. */
static void TYPED(split_at_zero)(const Band *band, intptr_t first, intptr_t last, intptr_t zero)
{
    Real *d = band->diagonal;
    Real *e = band->beside;
    bool is_last = zero == last;
    intptr_t direction = is_last ? -1 : 1;
    Real stray = e[zero - is_last];
    d[zero] = e[zero - is_last] = 0;
    for (intptr_t k = zero + direction; k >= first && k <= last; k += direction) {
        Rotation r;
        d[k] = TYPED(find_rotation)(d[k], stray, &r);
        if (k != (is_last ? first : last)) {
            stray = -r.sine * e[k - is_last];
            e[k - is_last] *= r.cosine;
        }
        TYPED(rotate_vectors)(is_last ? &band->right : &band->left, band->order, k, zero, r);
    }
}

/* The smaller singular value of [[f, g], [0, h]]. */
static Real TYPED(smaller_value)(Real f, Real g, Real h)
{
    f = TYPED(absolute)(f);
    h = TYPED(absolute)(h);
    return 2 * f / (TYPED(hypotenuse)(f + h, g) + TYPED(hypotenuse)(f - h, g)) * h;
}

/* Golub and Kahan's step on the rows from `first` to `last` of an upper bidiagonal band. */
static void TYPED(step_bidiagonal)(const Band *band, intptr_t first, intptr_t last)
{
    Real *d = band->diagonal;
    Real *e = band->beside;
    for (intptr_t k = last; k >= first; k--) {
        if (TYPED(is_negligible)(d[k], k > first ? e[k - 1] : 0, k < last ? e[k] : 0)) {
            TYPED(split_at_zero)(band, first, last, k);
            return;
        }
    }
    Real shift = TYPED(smaller_value)(d[last - 1], e[last - 1], d[last]);
    Real x = (d[first] - shift) * (1 + shift / d[first]);
    Real bulge = e[first];
    for (intptr_t k = first; k < last; k++) {
        Rotation r;
        Real length = TYPED(find_rotation)(x, bulge, &r);
        if (k > first)
            e[k - 1] = length;
        bulge = 0;
        TYPED(rotate_pair)(&d[k], &e[k], r);
        TYPED(rotate_pair)(&bulge, &d[k + 1], r);
        TYPED(rotate_vectors)(&band->right, band->order, k, k + 1, r);

        d[k] = TYPED(find_rotation)(d[k], bulge, &r);
        TYPED(rotate_pair)(&e[k], &d[k + 1], r);
        x = e[k];
        bulge = 0;
        if (k + 1 < last)
            TYPED(rotate_pair)(&bulge, &e[k + 1], r);
        TYPED(rotate_vectors)(&band->left, band->order, k, k + 1, r);
    }
}

/* Finds the last block that is not yet diagonal, at or before row `*last`. */
static bool TYPED(find_block)(const Band *band, intptr_t *first, intptr_t *last)
{
    const Real *d = band->diagonal;
    Real *e = band->beside;
    for (; *last > 0; --*last) {
        intptr_t k = *last;
        while (k > 0 && !TYPED(is_negligible)(e[k - 1], d[k - 1], d[k]))
            k--;
        if (k > 0)
            e[k - 1] = 0;
        *first = k;
        if (k < *last)
            return true;
    }
    return false;
}

/* Sorts the diagonal upwards if `sign` is 1, and downwards if it is -1. A quarter turn exchanges
 * two vectors, and the sign that it changes is the same on both sides. */
static void TYPED(sort_band)(const Band *band, Real sign)
{
    Real *d = band->diagonal;
    for (intptr_t j = 0; j < band->order; j++) {
        intptr_t best = j;
        for (intptr_t k = j + 1; k < band->order; k++)
            best = sign * d[k] < sign * d[best] ? k : best;
        if (best == j)
            continue;
        Real value = d[best];
        d[best] = d[j];
        d[j] = value;
        TYPED(rotate_vectors)(&band->left, band->order, j, best, (Rotation){0, 1});
        TYPED(rotate_vectors)(&band->right, band->order, j, best, (Rotation){0, 1});
    }
}
