/* einsum, tensordot and inner. Every axis gets a label, and operands are contracted two at a time.
 * Diagonals and broadcasting need no steps of their own, because they are index maps. */
#include "operators/pairs.h"

#include <string.h>

/* The axes of an ellipsis come first, then A to Z and a to z: the order of an implicit result. */
enum { LETTERS = 26, LABEL_COUNT = MAX_RANK + 2 * LETTERS };

typedef struct {
    Value *x;
    int count;
    int labels[MAX_RANK];
} Term;

typedef struct {
    int count;
    Term *terms;
    Term result;
    Size sizes[LABEL_COUNT];
    Shape path; /* pairs of positions to contract, if the caller chose an order */
} Equation;

static int label_position(const Term *term, int label)
{
    for (int i = 0; i < term->count; i++)
        if (term->labels[i] == label)
            return i;
    return -1;
}

static void add_label(Builder *b, Term *term, int label)
{
    if (term->count == MAX_RANK)
        fail(b->context, "it needs more than %d dimensions, which is Ingot's limit", MAX_RANK);
    term->labels[term->count++] = label;
}

static void measure_labels(Builder *b, Equation *e)
{
    for (int t = 0; t < e->count; t++) {
        for (int axis = 0; axis < e->terms[t].count; axis++) {
            Size *size = &e->sizes[e->terms[t].labels[axis]];
            Shape own = shape_of(1, &e->terms[t].x->shape.dims[axis]);
            Shape known = shape_of(*size != NULL, size);
            *size = ir_broadcast_shapes(b, &known, &own).dims[0];
        }
    }
    for (int i = 0; i < e->result.count; i++)
        if (!e->sizes[e->result.labels[i]] || label_position(&e->result, e->result.labels[i]) != i)
            fail(b->context, "a subscript of the result is repeated, or belongs to no operand");
}

static Shape label_shape(const Equation *e, const Term *space, int first, int end)
{
    Shape shape = {0};
    for (int i = first; i < end; i++)
        shape_append(&shape, e->sizes[space->labels[i]]);
    return shape;
}

/* From the axes of `space` to the term's elements. */
static Map term_map(Builder *b, const Equation *e, const Term *term, const Term *space)
{
    Map map = {.rank = term->count};
    for (int axis = 0; axis < term->count; axis++) {
        int label = term->labels[axis];
        Size index = size_index(label_position(space, label), e->sizes[label]);
        Shape own = shape_of(1, &term->x->shape.dims[axis]);
        Shape full = shape_of(1, &e->sizes[label]);
        map.index[axis] = size_at(ir_broadcast_map(b, &own, &full).index[0], &index);
    }
    return map;
}

static Value *spread(Builder *b, const Equation *e, const Term *term, const Term *space)
{
    Map map = term_map(b, e, term, space);
    return ir_view(b, term->x, label_shape(e, space, 0, space->count), &map);
}

static void add_missing_labels(Builder *b, Term *space, const Term *term)
{
    for (int i = 0; i < term->count; i++)
        if (label_position(space, term->labels[i]) < 0)
            add_label(b, space, term->labels[i]);
}

/* Adds those of the term's labels that the result, a remaining term or `partner` has. */
static void add_needed_labels(Builder *b, const Equation *e, Term *kept, const Term *term,
                              const Term *partner)
{
    for (int i = 0; i < term->count; i++) {
        int label = term->labels[i];
        bool is_needed = label_position(&e->result, label) >= 0;
        is_needed |= partner && label_position(partner, label) >= 0;
        for (int t = 0; t < e->count; t++)
            is_needed |= label_position(&e->terms[t], label) >= 0;
        if (is_needed && label_position(kept, label) < 0)
            add_label(b, kept, label);
    }
}

static Term sum_down_to(Builder *b, const Equation *e, const Term *term, Term kept)
{
    Term space = kept;
    add_missing_labels(b, &space, term);
    uint32_t summed = axes_between(kept.count, space.count);
    kept.x = spread(b, e, term, &space);
    if (summed)
        kept.x = ir_drop_axes(b, sum_over(b, kept.x, summed), summed);
    return kept;
}

/* x and y have been taken out of the equation. */
static Term contract_pair(Builder *b, const Equation *e, Term x, Term y)
{
    Term *pair[] = {&x, &y};
    Term kept = e->count ? (Term){0} : e->result;
    for (int i = 0; i < 2; i++) {
        Term needed = {0};
        add_needed_labels(b, e, &needed, pair[i], pair[1 - i]);
        if (needed.count < pair[i]->count)
            *pair[i] = sum_down_to(b, e, pair[i], needed);
        add_needed_labels(b, e, &kept, pair[i], NULL);
    }
    Term space = kept;
    add_missing_labels(b, &space, &x);
    if (space.count == kept.count) {
        Value *left = spread(b, e, &x, &space);
        kept.x = ir_mul(b, left, spread(b, e, &y, &space));
        return kept;
    }
    Map x_map = term_map(b, e, &x, &space);
    Map y_map = term_map(b, e, &y, &space);
    kept.x = ir_contract(b, x.x->dtype, label_shape(e, &space, 0, kept.count),
                         label_shape(e, &space, kept.count, space.count), x.x, &x_map, y.x, &y_map);
    return kept;
}

static Term take_term(Equation *e, int64_t position)
{
    Term term = e->terms[position];
    e->count--;
    memmove(&e->terms[position], &e->terms[position + 1],
            (size_t)(e->count - position) * sizeof term);
    return term;
}

static Value *evaluate(Builder *b, Equation e)
{
    e.terms = duplicate(b->context, e.terms, (size_t)e.count, sizeof(Term));
    measure_labels(b, &e);
    if (e.count == 1)
        return sum_down_to(b, &e, &e.terms[0], e.result).x;
    for (int step = 0; e.count > 1; step += 2) {
        int64_t first = 0;
        int64_t second = step ? e.count - 1 : 1;
        if (step + 1 < e.path.rank) {
            first = min_int(e.path.dims[step]->value, e.path.dims[step + 1]->value);
            second = max_int(e.path.dims[step]->value, e.path.dims[step + 1]->value);
        }
        if (first < 0 || first == second || second >= e.count)
            fail(b->context, "`path` names an operand that does not exist");
        Term y = take_term(&e, second);
        Term product = contract_pair(b, &e, take_term(&e, first), y);
        e.terms[e.count++] = product;
    }
    return e.terms[0].x;
}

/* The product is linear in each operand, so one that is complex splits it in two. */
static Complex evaluate_from(Builder *b, Equation *e, const Argument *operands, int position)
{
    if (position == e->count)
        return (Complex){evaluate(b, *e), NULL};
    if (operands[position].kind != ARGUMENT_COMPLEX)
        return evaluate_from(b, e, operands, position + 1);
    Complex z = complex_split(b, operands[position].value);
    e->terms[position].x = z.real;
    Complex by_real = evaluate_from(b, e, operands, position + 1);
    e->terms[position].x = z.imaginary;
    Complex by_imaginary = evaluate_from(b, e, operands, position + 1);
    if (!by_real.imaginary)
        return (Complex){by_real.real, by_imaginary.real};
    z.real = ir_sub(b, by_real.real, by_imaginary.imaginary);
    z.imaginary = ir_add(b, by_real.imaginary, by_imaginary.real);
    return z;
}

static int letter_label(char c)
{
    if (c >= 'A' && c <= 'Z')
        return MAX_RANK + c - 'A';
    return c >= 'a' && c <= 'z' ? MAX_RANK + LETTERS + c - 'a' : -1;
}

/* Reads the subscripts in [text, end), with `ellipsis` axes for "...". */
static Term parse_term(Builder *b, const char *text, const char *end, int ellipsis)
{
    Term term = {0};
    for (; text < end; text++) {
        if (strncmp(text, "...", 3) == 0) {
            for (int i = ellipsis; i > 0; i--)
                add_label(b, &term, MAX_RANK - i);
            text += 2;
        } else if (letter_label(*text) >= 0) {
            add_label(b, &term, letter_label(*text));
        } else if (*text != ' ') {
            fail(b->context, "the equation may hold only letters, \"...\", commas and \"->\"");
        }
    }
    return term;
}

static Equation parse_equation(Builder *b, const char *text, Argument operands)
{
    Equation e = {operands.count, .terms = NEW_ARRAY(b->context, Term, operands.count)};
    int uses[LABEL_COUNT] = {0};
    int longest_ellipsis = 0;
    for (int t = 0; t < e.count; t++) {
        const char *end = text + strcspn(text, ",-");
        if ((*end == ',') != (t < e.count - 1) || !argument_is_tensor(operands.items[t]))
            fail(b->context, "the equation needs one term for each of its %d tensors", e.count);
        int rank = argument_shape(operands.items[t]).rank;
        int ellipsis = rank - parse_term(b, text, end, 0).count;
        e.terms[t] = parse_term(b, text, end, ellipsis);
        e.terms[t].x = operands.items[t].value;
        if (e.terms[t].count != rank)
            fail(b->context, "operand %d has %d dimensions, but %d subscripts", t, rank,
                 e.terms[t].count);
        longest_ellipsis = (int)max_int(longest_ellipsis, ellipsis);
        for (int axis = 0; axis < rank; axis++)
            uses[e.terms[t].labels[axis]]++;
        text = end + (*end == ',');
    }
    if (*text) {
        text += strncmp(text, "->", 2) == 0 ? 2 : 0;
        e.result = parse_term(b, text, text + strlen(text), longest_ellipsis);
        return e;
    }
    for (int label = 0; label < LABEL_COUNT; label++)
        if (label < MAX_RANK ? uses[label] > 0 : uses[label] == 1)
            add_label(b, &e.result, label);
    return e;
}

static Argument decompose_einsum(Builder *b, Call *call)
{
    enum { MOST_COMPLEX_OPERANDS = 8 };
    Argument operands = arg_list(call, "tensors");
    if (operands.count == 0)
        fail(b->context, "it needs at least one tensor");
    Equation e = parse_equation(b, arg_string_or(call, "equation", ""), operands);
    if (arg_list(call, "path").count <= MAX_RANK)
        e.path = arg_sizes(call, "path");
    DType dtype = operands.items[0].value->dtype;
    int complex_count = 0;
    bool sums = e.count > 1;
    for (int t = 0; t < e.count; t++) {
        dtype = promote_types(dtype, e.terms[t].x->dtype);
        complex_count += operands.items[t].kind == ARGUMENT_COMPLEX;
        for (int axis = 0; axis < e.terms[t].count; axis++)
            sums |= label_position(&e.result, e.terms[t].labels[axis]) < 0;
    }
    if (complex_count > MOST_COMPLEX_OPERANDS)
        fail(b->context, "Ingot's limit is %d complex operands", MOST_COMPLEX_OPERANDS);
    if (!sums && !complex_count)
        return argument_tensor(evaluate(b, e)); /* a view, as in eager */

    if (e.count == 1 && !dtype_is_float(dtype))
        dtype = DTYPE_I64;
    bool is_narrow = dtype_is_float(dtype) && dtype != DTYPE_F64;
    for (int t = 0; t < e.count; t++)
        e.terms[t].x = ir_cast(b, e.terms[t].x, is_narrow ? DTYPE_F32 : dtype);
    Complex z = evaluate_from(b, &e, operands.items, 0);
    Value *result = ir_cast(b, complex_count ? complex_join(b, z) : z.real, dtype);
    result = ir_fresh(b, result, FORMAT_CONTIGUOUS, 0, NULL);
    return complex_count ? argument_complex(result) : argument_tensor(result);
}

/* Sums axis x_axes[i] of `self` against axis y_axes[i] of `other`. */
static Value *paired_product(Builder *b, Call *call, int count, const int64_t *x_axes,
                             const int64_t *y_axes)
{
    Term terms[] = {{.x = arg_tensor(call, "self")}, {.x = arg_tensor(call, "other")}};
    Equation e = {.count = 2, .terms = terms};
    DType dtype = promote_types(terms[0].x->dtype, terms[1].x->dtype);
    for (int t = 0; t < 2; t++) {
        terms[t].x = ir_cast(b, terms[t].x, dtype);
        for (int axis = 0; axis < terms[t].x->shape.rank; axis++)
            add_label(b, &terms[t], t * MAX_RANK + axis);
    }
    for (int i = 0; i < count; i++)
        terms[1].labels[wrap_axis(b, y_axes[i], terms[1].count)] =
            wrap_axis(b, x_axes[i], terms[0].count);
    for (int t = 0; t < 2; t++)
        for (int axis = 0; axis < terms[t].count; axis++)
            if (label_position(&terms[1 - t], terms[t].labels[axis]) < 0)
                add_label(b, &e.result, terms[t].labels[axis]);
    return evaluate(b, e);
}

static Value *real_tensordot(Builder *b, Call *call)
{
    int64_t x_axes[MAX_RANK];
    int64_t y_axes[MAX_RANK];
    int count = arg_sizes(call, "dims_self").rank;
    arg_ints(call, "dims_self", count, 0, x_axes);
    arg_ints(call, "dims_other", count, 0, y_axes);
    return paired_product(b, call, count, x_axes, y_axes);
}

static Argument decompose_tensordot(Builder *b, Call *call)
{
    return apply_bilinear(b, call, real_tensordot, "self", "other");
}

static Value *decompose_inner(Builder *b, Call *call)
{
    const int64_t last = -1;
    bool sums = arg_tensor(call, "self")->shape.rank && arg_tensor(call, "other")->shape.rank;
    return paired_product(b, call, sums, &last, &last);
}

static const Operator rows[] = {
    {"aten.einsum", .general = decompose_einsum, .aliases = true},
    {"aten.tensordot", .general = decompose_tensordot},
    {"aten.inner", .tensor = decompose_inner},
};
OPERATOR_GROUP(einsum, rows);
