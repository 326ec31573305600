/* Arithmetic on vectors, and Householder reflections. */

typedef Real TYPED(FactorLanes) FACTOR_VECTOR(Real);

typedef struct {
    Real real, imaginary;
} Number;

/* `count` vectors in a row, each of `parts` runs of `length` numbers. */
typedef struct {
    Real *data;
    intptr_t count, length;
    int32_t parts;
} Vectors;

typedef union {
    Real real;
    BY_TYPE(uint32_t, uint64_t) word;
} TYPED(FactorBits);

static Real TYPED(absolute)(Real x)
{
    return x < 0 ? -x : x;
}

/* A NaN in either one stays. */
static Real TYPED(larger)(Real x, Real y)
{
    return y > x || y != y ? y : x;
}

/* For x >= 1. Negating and halving the exponent guesses 1 / sqrt(x) to within 9%, and each of
 * Newton's steps doubles the digits that are right. */
static Real TYPED(square_root)(Real x)
{
    TYPED(FactorBits) guess = {.real = x};
    guess.word = BY_TYPE(0x5f400000U, 0x5fe8000000000000U) - (guess.word >> 1);
    Real inverse = guess.real;
    for (int step = 0; step < BY_TYPE(2, 3); step++)
        inverse += inverse * (1 - x * inverse * inverse) / 2;
    Real root = x * inverse;
    root += (x - root * root) * inverse / 2;
    return root + (x - root * root) * inverse / 2;
}

static Real TYPED(hypotenuse)(Real x, Real y)
{
    x = TYPED(absolute)(x);
    y = TYPED(absolute)(y);
    Real longer = x < y ? y : x;
    Real shorter = x < y ? x : y;
    if (shorter == 0)
        return longer;
    Real ratio = shorter / longer;
    return longer * TYPED(square_root)(1 + ratio * ratio);
}

/* What adding each block's sum to the total loses is carried to the next, so that the error does
 * not grow with n. */
static Real TYPED(dot)(const Real *x, const Real *y, intptr_t n)
{
    Real total = 0;
    Real lost = 0;
    for (intptr_t i = 0; i < n;) {
        intptr_t end = n - i < FACTOR_DOT_BLOCK ? n : i + FACTOR_DOT_BLOCK;
        TYPED(FactorLanes) lanes = {0};
        for (; i + FACTOR_LANES <= end; i += FACTOR_LANES)
            lanes += LANES_AT(x + i) * LANES_AT(y + i);
        Real block = FACTOR_SUM(lanes) + lost;
        for (; i < end; i++)
            block += x[i] * y[i];
        Real sum = total + block;
        lost = block - (sum - total);
        total = sum;
    }
    return total;
}

static void TYPED(add_scaled)(Real *y, Real scale, const Real *x, intptr_t n)
{
    intptr_t i = 0;
    for (; i + FACTOR_LANES <= n; i += FACTOR_LANES)
        LANES_AT(y + i) += scale * LANES_AT(x + i);
    for (; i < n; i++)
        y[i] += scale * x[i];
}

static Real *TYPED(vector_at)(const Vectors *set, intptr_t index)
{
    return set->data + index * set->parts * set->length;
}

/* The same vectors from `first` on, in the same place. */
static Vectors TYPED(vectors_from)(const Vectors *set, intptr_t first)
{
    return (Vectors){TYPED(vector_at)(set, first), set->count - first, set->length, set->parts};
}

static Number TYPED(number_at)(const Vectors *set, intptr_t index, intptr_t element)
{
    const Real *at = TYPED(vector_at)(set, index) + element;
    return (Number){*at, set->parts == 2 ? at[set->length] : 0};
}

static void TYPED(set_number)(const Vectors *set, intptr_t index, intptr_t element, Number z)
{
    Real *at = TYPED(vector_at)(set, index) + element;
    *at = z.real;
    if (set->parts == 2)
        at[set->length] = z.imaginary;
}

static Number TYPED(conjugate)(Number z)
{
    return (Number){z.real, -z.imaginary};
}

static Number TYPED(negated_product)(Number x, Number y)
{
    return (Number){x.imaginary * y.imaginary - x.real * y.real,
                    -(x.real * y.imaginary + x.imaginary * y.real)};
}

/* y += scale * x, from element `start` on, for two vectors that are shaped like those of `set`. */
static void TYPED(add_multiple)(const Vectors *set, Real *y, Number scale, const Real *x,
                                intptr_t start)
{
    intptr_t n = set->length - start;
    intptr_t second = start + set->length;
    TYPED(add_scaled)(y + start, scale.real, x + start, n);
    if (set->parts == 2) {
        TYPED(add_scaled)(y + start, -scale.imaginary, x + second, n);
        TYPED(add_scaled)(y + second, scale.imaginary, x + start, n);
        TYPED(add_scaled)(y + second, scale.real, x + second, n);
    }
}

/* The reflection H = I - tau v v* on the elements from `start` on, where v is the first of `normal`
 * and its element `start` is 1. */
typedef struct {
    Vectors normal;
    intptr_t start;
    Number tau;
} Reflection;

/* Turns the vector x in `h->normal` into v, such that H* x is a real multiple of one axis, and
 * gives that multiple. Its sign is LAPACK's. */
static Real TYPED(find_reflection)(Reflection *h)
{
    const Vectors *x = &h->normal;
    intptr_t rest = h->start + 1;
    Number head = TYPED(number_at)(x, 0, h->start);
    TYPED(set_number)(x, 0, h->start, (Number){1, 0});
    h->tau = (Number){0, 0};
    Real scale = TYPED(absolute)(head.imaginary);
    for (intptr_t part = 0; part < x->parts; part++)
        for (intptr_t i = rest; i < x->length; i++)
            scale = TYPED(larger)(scale, TYPED(absolute)(x->data[part * x->length + i]));
    if (scale == 0)
        return head.real;

    /* Relative to the largest element, no square that matters overflows or vanishes. */
    scale = TYPED(larger)(scale, TYPED(absolute)(head.real));
    head = (Number){head.real / scale, head.imaginary / scale};
    Real squares = head.real * head.real + head.imaginary * head.imaginary;
    for (intptr_t part = 0; part < x->parts; part++) {
        Real *run = x->data + part * x->length;
        for (intptr_t i = rest; i < x->length; i++)
            run[i] /= scale;
        squares += TYPED(dot)(run + rest, run + rest, x->length - rest);
    }
    Real image = TYPED(square_root)(squares);
    image = head.real < 0 ? image : -image;
    h->tau = (Number){(image - head.real) / image, -head.imaginary / image};

    Number gap = {image - head.real, -head.imaginary};
    Real size = gap.real * gap.real + gap.imaginary * gap.imaginary;
    Number inverse = {gap.real / size, -gap.imaginary / size};
    for (intptr_t i = rest; i < x->length; i++)
        TYPED(set_number)(x, 0, i, TYPED(negated_product)(TYPED(number_at)(x, 0, i), inverse));
    return image * scale;
}

/* Multiplies each vector by I - tau v v*. */
static void TYPED(reflect_each)(const Vectors *set, const Real *v, intptr_t start, Number tau)
{
    intptr_t n = set->length - start;
    intptr_t second = start + set->length;
    if (tau.real == 0 && tau.imaginary == 0)
        return;
    for (intptr_t k = 0; k < set->count; k++) {
        Real *x = TYPED(vector_at)(set, k);
        Number along = {TYPED(dot)(v + start, x + start, n), 0};
        if (set->parts == 2) {
            along.real += TYPED(dot)(v + second, x + second, n);
            along.imaginary =
                TYPED(dot)(v + start, x + second, n) - TYPED(dot)(v + second, x + start, n);
        }
        TYPED(add_multiple)(set, x, TYPED(negated_product)(tau, along), v, start);
    }
}

/* Multiplies the rows from `first` on by H from the right. `sum` has room for one column. */
static void TYPED(reflect_rows)(const Vectors *columns, intptr_t first, const Reflection *h,
                                Real *sum)
{
    if (h->tau.real == 0 && h->tau.imaginary == 0)
        return;
    for (intptr_t i = 0; i < columns->parts * columns->length; i++)
        sum[i] = 0;
    for (intptr_t k = h->start; k < columns->count; k++) {
        Number weight = TYPED(number_at)(&h->normal, 0, k);
        TYPED(add_multiple)(columns, sum, weight, TYPED(vector_at)(columns, k), first);
    }
    for (intptr_t k = h->start; k < columns->count; k++) {
        Number weight = TYPED(conjugate)(TYPED(number_at)(&h->normal, 0, k));
        weight = TYPED(negated_product)(h->tau, weight);
        TYPED(add_multiple)(columns, TYPED(vector_at)(columns, k), weight, sum, first);
    }
}
