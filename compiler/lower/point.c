/* Terms and sizes at a point. A size that varies by lane holds an index: the lane's own, or one
 * that stands for a vector read from memory. */
#include "lower/point.h"

enum { LANE_SLOT = -1, KNOWN_VECTOR = -1, KNOWN_LOOKUP = -2, KNOWN_INTEGER = -100 };

void point_enter(Point *p, LoopBuilder *b)
{
    p->b = b;
    p->known = table_new(b->context);
}

void point_set_vector(Point *p, Size first, Size active)
{
    const Tile *tile = &p->nest->tile;
    p->active = active && !size_is(active, tile->lanes) ? active : NULL;
    p->lane = size_index(LANE_SLOT, p->active && size_is_constant(active)
                                        ? active
                                        : size_constant(first->context, tile->lanes));
    p->at[tile->vector_axis] = size_add(first, p->lane);
}

typedef struct {
    const void *first, *second, *active;
    int64_t kind;
} Key;

Instruction *point_recall(const Point *p, int kind, const void *first, const void *second)
{
    Key key = {first, second, p->active, kind};
    return table_get(p->known, &key, sizeof key);
}

Instruction *point_remember(Point *p, int kind, const void *first, const void *second,
                            Instruction *value)
{
    Key key = {first, second, p->active, kind};
    table_set(p->known, &key, sizeof key, value);
    return value;
}

Instruction *lanewise(LoopBuilder *b, ElementOp op, DType result, Instruction *x, Instruction *y,
                      Instruction *z)
{
    Instruction *operands[] = {x, y, z};
    int lanes = 1;
    for (size_t i = 0; i < COUNT_OF(operands) && operands[i]; i++)
        lanes = (int)max_int(lanes, operands[i]->type.lanes);
    for (size_t i = op == ELEMENT_SELECT; i < COUNT_OF(operands) && operands[i]; i++)
        operands[i] = loop_splat(b, operands[i], lanes);
    return loop_element(b, op, result, operands);
}

static Size look_up(Point *p, const Lookup *lookup)
{
    Instruction *value = point_term(p, lookup->term);
    Size known = (Size)point_recall(p, KNOWN_LOOKUP, value, lookup->index);
    if (known)
        return known;
    if (value->type.lanes == 1) {
        known = loop_bind(p->b, value, size_range(lookup->index));
    } else {
        known = size_index(p->nest->slot_count++, lookup->index->operands[0]);
        point_remember(p, KNOWN_VECTOR, known, NULL, value);
    }
    point_remember(p, KNOWN_LOOKUP, value, lookup->index, (Instruction *)known);
    return known;
}

static Size leaf_at_point(Size leaf, void *data)
{
    Point *p = data;
    if (leaf->kind != SIZE_INDEX)
        return NULL;
    for (int i = 0; i < p->nest->axis_count; i++)
        if (p->nest->axes[i] == leaf)
            return p->at[i];
    for (int i = 0; i < p->nest->formula->lookups.count; i++)
        if (p->nest->formula->lookups.items[i].index == leaf)
            return look_up(p, &p->nest->formula->lookups.items[i]);
    UNREACHABLE();
}

Size point_size(Point *p, Size size)
{
    return size && size->has_index ? size_rewrite(size, leaf_at_point, p) : size;
}

static bool fits_32_bits(Size size)
{
    for (int i = 0; i < size->count && size->kind != SIZE_INDEX; i++)
        if (!fits_32_bits(size->operands[i]))
            return false;
    Range range = size_range(size);
    return range.low > INT32_MIN && range.high < INT32_MAX;
}

static Instruction *number(Point *p, DType dtype, int64_t value)
{
    return loop_integer(p->b, loop_type(dtype, 1), value);
}

static Instruction *binary(Point *p, ElementOp op, Instruction *x, Instruction *y)
{
    return lanewise(p->b, op, x->type.dtype, x, y, NULL);
}

static Instruction *integer(Point *p, Size size, DType dtype);

static Instruction *floor_quotient(Point *p, Size size, DType dtype)
{
    Instruction *x = integer(p, size->operands[0], dtype),
                *y = integer(p, size->operands[1], dtype);
    Instruction *quotient = binary(p, ELEMENT_DIV, x, y);
    if (size_range(size->operands[0]).low >= 0 && size_range(size->operands[1]).low >= 0)
        return quotient;
    Instruction *zero = number(p, dtype, 0);
    Instruction *rest = binary(p, ELEMENT_SUB, x, binary(p, ELEMENT_MUL, quotient, y));
    Instruction *went_up = binary(p, ELEMENT_AND, binary(p, ELEMENT_NE, rest, zero),
                                  binary(p, ELEMENT_LT, binary(p, ELEMENT_XOR, rest, y), zero));
    return binary(p, ELEMENT_SUB, quotient, loop_cast(p->b, went_up, dtype));
}

static Instruction *polynomial(Point *p, Size size, DType dtype)
{
    bool is_sum = size->kind == SIZE_SUM;
    Instruction *total = number(p, dtype, is_sum ? size->value : 1);
    for (int varies = 0; varies < 2; varies++) { /* scalars first, so that they are splat once */
        for (int i = 0; i < size->count; i++) {
            if (size->operands[i]->has_index != varies)
                continue;
            Instruction *part = integer(p, size->operands[i], dtype);
            if (is_sum && size->coefficients[i] != 1)
                part = binary(p, ELEMENT_MUL, part, number(p, dtype, size->coefficients[i]));
            total = binary(p, is_sum ? ELEMENT_ADD : ELEMENT_MUL, total, part);
        }
    }
    return total;
}

static Instruction *compute_integer(Point *p, Size size, DType dtype)
{
    const Size *parts = size->operands;
    switch (size->kind) {
    case SIZE_CONSTANT:
        return number(p, dtype, size->value);
    case SIZE_SYMBOL:
        return loop_size(p->b, dtype, size);
    case SIZE_INDEX:
        if (size->value == LANE_SLOT)
            return loop_ramp(p->b, loop_type(dtype, p->nest->tile.lanes));
        return loop_cast(p->b, point_recall(p, KNOWN_VECTOR, size, NULL), dtype);
    case SIZE_SUM:
    case SIZE_PRODUCT:
        return polynomial(p, size, dtype);
    case SIZE_DIV:
        return floor_quotient(p, size, dtype);
    case SIZE_MOD:
        return binary(
            p, ELEMENT_SUB, integer(p, parts[0], dtype),
            binary(p, ELEMENT_MUL, floor_quotient(p, size, dtype), integer(p, parts[1], dtype)));
    case SIZE_NONNEGATIVE:
        return loop_cast(p->b, point_condition(p, size), dtype);
    default:
        return binary(p, size->kind == SIZE_MINIMUM ? ELEMENT_MIN : ELEMENT_MAX,
                      integer(p, parts[0], dtype), integer(p, parts[1], dtype));
    }
}

static Instruction *integer(Point *p, Size size, DType dtype)
{
    if (!size->has_index && dtype_bytes(dtype) <= dtype_bytes(p->b->module->index_dtype))
        return loop_size(p->b, dtype, size);
    Instruction *known = point_recall(p, KNOWN_INTEGER - (int)dtype, size, NULL);
    return known ? known
                 : point_remember(p, KNOWN_INTEGER - (int)dtype, size, NULL,
                                  compute_integer(p, size, dtype));
}

Instruction *point_integer(Point *p, Size size, DType dtype)
{
    if (dtype == DTYPE_COUNT)
        dtype = fits_32_bits(size) ? DTYPE_I32 : p->b->module->index_dtype;
    bool is_narrow = dtype == DTYPE_I32 || (size->has_index && fits_32_bits(size));
    return loop_cast(p->b, integer(p, size, is_narrow ? DTYPE_I32 : DTYPE_I64), dtype);
}

Instruction *point_condition(Point *p, Size condition)
{
    if (!condition->has_index)
        return loop_size(p->b, DTYPE_BOOL, condition);
    if (condition->kind == SIZE_PRODUCT) {
        Instruction *all = point_condition(p, condition->operands[0]);
        for (int i = 1; i < condition->count; i++)
            all = binary(p, ELEMENT_AND, all, point_condition(p, condition->operands[i]));
        return all;
    }
    bool is_comparison = condition->kind == SIZE_NONNEGATIVE;
    Instruction *x =
        point_integer(p, is_comparison ? condition->operands[0] : condition, DTYPE_COUNT);
    return binary(p, is_comparison ? ELEMENT_LE : ELEMENT_NE, number(p, x->type.dtype, 0), x);
}

ElementOp fused_operands(const Term *term, const Term *operands[3])
{
    for (int i = 0; i < 2 && term->element == ELEMENT_ADD && dtype_is_float(term->dtype); i++) {
        const Term *product = term->operands[i];
        if (product->kind == TERM_ELEMENT && product->element == ELEMENT_MUL) {
            operands[0] = product->operands[0];
            operands[1] = product->operands[1];
            operands[2] = term->operands[1 - i];
            return ELEMENT_MULADD;
        }
    }
    for (int i = 0; i < term->operand_count; i++)
        operands[i] = term->operands[i];
    return term->element;
}

static Instruction *element_at(Point *p, const Term *term)
{
    if (term->element == ELEMENT_CAST && term->dtype == DTYPE_F16 &&
        formula_sums_halves(p->nest->formula))
        return point_half(p, term->operands[0]);
    const Term *terms[3] = {0};
    ElementOp op = fused_operands(term, terms);
    Instruction *operands[3] = {0};
    for (int i = 0; i < 3 && terms[i]; i++) {
        operands[i] = point_term(p, terms[i]);
        if (op == ELEMENT_SELECT && i == 0 && operands[0]->op == LOOP_CONSTANT)
            return point_term(p, terms[operands[0]->scalar.integer ? 1 : 2]);
    }
    return lanewise(p->b, op, term->dtype, operands[0], operands[1], operands[2]);
}

static Instruction *compute_term(Point *p, const Term *term)
{
    switch (term->kind) {
    case TERM_NUMBER:
        return loop_constant(p->b, loop_type(term->dtype, 1), term->scalar);
    case TERM_SIZE: {
        Size size = point_size(p, p->nest->accesses[term->id].offset);
        if (size_is_constant(size))
            return number(p, term->dtype, size->value);
        return term->dtype == DTYPE_BOOL ? point_condition(p, size)
                                         : point_integer(p, size, term->dtype);
    }
    case TERM_LOAD:
        return point_load(p, term);
    case TERM_ELEMENT:
        return term == p->nest->biased ? p->sum : element_at(p, term);
    default:
        return p->sum;
    }
}

/* With a `given` value, that is the term's from now on. */
static Instruction *known_term(Point *p, const Term *term, Instruction *given)
{
    const Nest *nest = p->nest;
    const Access *access = &nest->accesses[term->id];
    int key[MAX_AXES + 2] = {term->id}, count = 2;
    key[1] = p->active && varies_along(access, nest->tile.vector_axis) ? p->active->id : -1;
    for (int i = 0; i < nest->axis_count; i++)
        if (varies_along(access, i))
            key[count++] = p->at[i]->id;
    /* An odd number of bytes keeps these keys apart from the others. */
    size_t key_bytes = (size_t)count * sizeof key[0] + (count < MAX_AXES + 2);
    Instruction *value = given ? NULL : table_get(p->known, key, key_bytes);
    if (!value)
        table_set(p->known, key, key_bytes, value = given ? given : compute_term(p, term));
    return value;
}

Instruction *point_term(Point *p, const Term *term)
{
    return known_term(p, term, NULL);
}

void point_set_term(Point *p, const Term *term, Instruction *value)
{
    known_term(p, term, value);
}
