/* Turns one float contraction into a layer in blocks (ir/block_sums.h), with weights of 4 or 8
 * bits.
 *
 * A few terms of a transformer's input are tens of times the rest. Two changes of basis, which the
 * weights undo, keep them from spoiling their blocks. Terms that are known to be large are scaled
 * down. And at 8 bits, where the input's rounding matters as much as the weights', every eight are
 * mixed, so that one large term becomes eight of a third its size. */
#include "quantize/quantizer.h"

#include "cost/estimate.h"
#include "quantize/block_rows.h"
#include "quantize/round_blocks.h"

#include <math.h>
#include <string.h>

enum { NIBBLE_ZERO = 8, MIXED_LENGTH = 8 };

typedef struct {
    int bits;
    int64_t depth;
    const float *balance, *importance; /* for each term; the first may be NULL */
    IntegerWeights *made;
} Rounder;

static void store_block(const Rounder *r, int64_t block, const int8_t *integers)
{
    enum { HALF = BLOCK_LENGTH / 2 };
    uint8_t *bytes = r->made->integers->array.data;
    if (r->bits == BYTE_BITS)
        memcpy(bytes + block * BLOCK_LENGTH, integers, BLOCK_LENGTH);
    for (int i = 0; r->bits == NIBBLE_BITS && i < HALF; i++)
        bytes[block * HALF + i] = (uint8_t)((integers[i] + NIBBLE_ZERO) |
                                            (integers[HALF + i] + NIBBLE_ZERO) << NIBBLE_BITS);
}

static void round_weights(const Array *weights, void *data)
{
    const Rounder *r = data;
    uint16_t *scales = r->made->scales->array.data;
    int64_t block = 0;
    for (int64_t row = 0, rows = array_count(weights) / r->depth; row < rows; row++) {
        for (int64_t first = 0; first < r->depth; first += BLOCK_LENGTH, block++) {
            float x[BLOCK_LENGTH] = {0};
            int8_t integers[BLOCK_LENGTH];
            memcpy(x, (const float *)weights->data + row * r->depth + first,
                   (size_t)min_int(BLOCK_LENGTH, r->depth - first) * sizeof(float));
            for (int i = 0; r->balance && i < BLOCK_LENGTH; i++)
                x[i] /= r->balance[first + i];
            if (r->bits == BYTE_BITS)
                unmix(x, BLOCK_LENGTH, MIXED_LENGTH);
            scales[block] = round_block(x, r->importance + first, BLOCK_LENGTH, r->bits, integers);
            store_block(r, block, integers);
        }
    }
}

/* The factors that move half of each term's excess, in the logarithm, into the weights. They leave
 * `sizes` as what remains. NULL if none is worthwhile. Layers that share an input get one constant,
 * and so round that input once. */
static Constant *balance_terms(Quantizer *q, float *sizes, int64_t count, int bits)
{
    const float worthwhile_size = 2;
    float *factors = NEW_ARRAY(q->program->context, float, count);
    bool is_worthwhile = false;
    for (int64_t i = 0; i < count; i++) {
        factors[i] = 1 / sqrtf(bits == NIBBLE_BITS ? sizes[i] : fmaxf(sizes[i], 1));
        is_worthwhile |=
            sizes[i] > worthwhile_size || (bits == NIBBLE_BITS && sizes[i] < 1 / worthwhile_size);
    }
    if (!is_worthwhile)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        sizes[i] *= factors[i];
    Constant *balance = table_get(q->balances, factors, (size_t)count * sizeof(float));
    if (!balance) {
        balance = NEW(q->program->context, Constant);
        balance->array = (Array){DTYPE_F32, 2, {count / BLOCK_LENGTH, BLOCK_LENGTH}, factors};
        table_set(q->balances, factors, (size_t)count * sizeof(float), balance);
    }
    return balance;
}

bool scores_vocabulary(const Quantizer *q, const Node *node)
{
    enum { LARGEST_RATIO = 4 }; /* of a feed-forward layer's width to its depth */
    int side = weight_side(node);
    const Array *weights = side < 0 ? NULL : value_array(node->operands[side]);
    for (int i = 0; weights && weights->rank == 2 && i < q->tables.count; i++) {
        const Array *table = value_array(q->tables.items[i]);
        int64_t words = table->dims[0], depth = array_count(weights) / max_int(words, 1);
        if (table == weights ||
            ((weights->dims[0] == words || weights->dims[1] == words) &&
             words > LARGEST_RATIO * depth && node_summed_count(node) == (double)depth))
            return true;
    }
    return false;
}

static double weight_count(const Quantizer *q, const Node *node)
{
    int side = weight_side(node);
    return side < 0 || !suits_blocks(node, side) || scores_vocabulary(q, node)
               ? 0
               : shape_typical_count(&node->operands[side]->shape);
}

/* A small layer loses about as much to rounding as a large one, and costs little to spare, as the
 * keys and values of grouped attention do. */
static bool is_minor(const Quantizer *q, const Node *node)
{
    double largest = 0, total = 0, minor = 0;
    for (int i = 0; i < q->nodes.count; i++)
        largest = fmax(largest, weight_count(q, q->nodes.items[i]));
    double limit = costs.minor_layer * largest;
    for (int i = 0; i < q->nodes.count; i++) {
        double count = weight_count(q, q->nodes.items[i]);
        total += count;
        minor += count <= limit ? count : 0;
    }
    return weight_count(q, node) <= limit && minor <= costs.minor_layers * total;
}

/* The first layer that has them decides how they are rounded, so that they ship once. */
static IntegerWeights weights_in_blocks(Quantizer *q, Builder *b, const Node *node, int side,
                                        const WeightLayout *layout, const Shape *shape)
{
    Value *weights = node->operands[side];
    IntegerWeights *made = cached_weights(q, weights, layout, WEIGHTS_IN_BLOCKS, NULL);
    if (made->integers)
        return *made;
    /* Four bits in a head would cost half as much again as in all the other layers. */
    bool has_nibbles = q->options->mode == QUANTIZE_INT4_DYNAMIC && !scores_vocabulary(q, node) &&
                       !is_minor(q, node);
    Shape summed = shape_of(node->attributes.size_count, node->attributes.sizes);
    Rounder r = {has_nibbles ? NIBBLE_BITS : BYTE_BITS, shape_count(b->context, &summed)->value,
                 .made = made};
    int64_t count = round_up(r.depth, BLOCK_LENGTH);
    float *sizes = input_sizes(q, b, node, side, count);
    made->balance = balance_terms(q, sizes, count, r.bits);
    for (int64_t i = 0; i < count; i++)
        sizes[i] = has_nibbles ? sizes[i] * sizes[i] : 1;
    r.importance = sizes;
    r.balance = made->balance ? made->balance->array.data : NULL;
    made->integers = blocks_constant(b->context, has_nibbles ? DTYPE_U8 : DTYPE_I8, shape,
                                     BLOCK_LENGTH * r.bits / BYTE_BITS);
    made->integers->name = weights->node->attributes.constant->name;
    made->scales = blocks_constant(b->context, DTYPE_BF16, shape, 1);
    evaluate_in_order(b, weights, layout, round_weights, &r);
    return *made;
}

Value *quantize_in_blocks(Quantizer *q, Builder *b, const Node *node)
{
    const double largest = 1e30; /* which leaves room to balance them */
    int side = weight_side(node);
    WeightLayout layout;
    if (side < 0 || !suits_blocks(node, side) ||
        !integer_layout_of(b->context, node, side, &layout))
        return NULL;
    if (q->options->mode == QUANTIZE_INT8_DYNAMIC && node_summed_count(node) <= SHORT_ROW &&
        !scores_vocabulary(q, node))
        return NULL;
    if (!cached_weights(q, node->operands[side], &layout, WEIGHTS_IN_BLOCKS, NULL)->integers &&
        !array_is_within(value_array(node->operands[side]), largest))
        return NULL;
    BlockView view = block_view(b, node, !side, BLOCK_LENGTH);
    BlockView columns = block_view(b, node, side, BLOCK_LENGTH);
    IntegerWeights made = weights_in_blocks(q, b, node, side, &layout, &columns.shape);
    bool has_nibbles = made.integers->array.dtype == DTYPE_U8;

    Value *rows = seen_in_blocks(b, node->operands[!side], &view);
    rows = made.balance ? ir_mul(b, rows, ir_constant(b, made.balance)) : rows;
    BlockOperand weights = {ir_constant(b, made.integers),
                            ir_cast(b, ir_constant(b, made.scales), DTYPE_F32),
                            has_nibbles ? ir_number(b, DTYPE_F32, NIBBLE_ZERO) : NULL, columns.map};
    return ir_block_contract(
        b, node->results[0]->shape,
        round_input(b, has_nibbles ? rows : mixed(b, rows, MIXED_LENGTH), &view), weights);
}

bool is_table_lookup(const Node *node)
{
    const Array *table = node->op == OP_GATHER ? value_array(node->operands[0]) : NULL;
    return table && table->dtype == DTYPE_F32 && table->rank == 2;
}

Value *look_up_in_blocks(Quantizer *q, Builder *b, const Node *node)
{
    const Attributes *a = &node->attributes;
    const Value *table = node->operands[0];
    Shape shape = node->results[0]->shape;
    WeightLayout layout = plain_layout(table, 1);
    const IntegerWeights *made = cached_weights(q, table, &layout, WEIGHTS_IN_BLOCKS, NULL);
    int last = shape.rank - 1;
    Size depth = table->shape.dims[1], term = a->maps[0]->index[1];
    if (!made->integers || last < 0 || shape.rank == MAX_RANK || shape.dims[last] != depth ||
        depth->value % MIXED_LENGTH || term != size_index(last, depth) ||
        size_slots(a->maps[0]->index[0]) >> last & 1)
        return NULL;
    for (int i = 1; i < node->operand_count; i++) { /* each row must be one of the table's */
        const Node *index = node->operands[i]->node;
        if (!index || index->op != OP_MAP || index->operand_count > 1 ||
            map_slots(index->attributes.maps[0]) >> last & 1)
            return NULL;
    }
    Map map = {3, {a->maps[0]->index[0], size_div_int(term, BLOCK_LENGTH), ir_size(b, 0)}, NULL};
    Value *scales = gather_from(b, node, ir_constant(b, made->scales), &map);
    map.index[2] = size_mod_int(term, BLOCK_LENGTH);
    Value *rows =
        mixed(b, ir_mul(b, gather_from(b, node, ir_constant(b, made->integers), &map), scales),
              MIXED_LENGTH);
    Map terms = {2, {map.index[1], map.index[2]}, NULL};
    return made->balance ? ir_mul(b, rows, ir_map(b, ir_constant(b, made->balance), shape, &terms))
                         : rows;
}
