/* Evaluates a contraction as a batch of matrix products. The result's axes are sorted by which
 * operands use them. For each point of those that both use, the operand with fewer rows is copied
 * out whole, and the other a row at a time. Floats add up in double, and integers wrap in 64 bits.
 */
#include "ir/evaluate/memory.h"

#include "ir/map.h"

typedef struct {
    Array array;
    uint32_t slots; /* those that its map uses */
    int64_t rows;
    Walk *walk;
} Side;

static Side side_of(Memory *m, const Node *node, int index)
{
    return (Side){.array = memory_array(m, node->operands[index]),
                  .slots = map_slots(node->attributes.maps[index])};
}

static void read_elements(const Side *side, int64_t total, Scalar *out)
{
    const Array *array = &side->array;
    for (int64_t start = 0; start < total; start += WALK_CHUNK) {
        int count = (int)min_int(WALK_CHUNK, total - start);
        const int64_t *offsets = walk_next(side->walk, count);
        for (int i = 0; i < count; i++, out++) {
            if (offsets[i] < 0)
                *out = (Scalar){0};
            else if (array->dtype == DTYPE_F32)
                out->real = ((const float *)array->data)[offsets[i]];
            else
                *out = scalar_load(array->dtype, array->data, offsets[i]);
        }
    }
}

static Scalar dot(DType dtype, const Scalar *x, const Scalar *y, int64_t count)
{
    if (!dtype_is_float(dtype)) {
        uint64_t sum = 0;
        for (int64_t k = 0; k < count; k++)
            sum += (uint64_t)x[k].integer * (uint64_t)y[k].integer;
        return scalar_from_int(dtype, (int64_t)sum);
    }
    /* Eight sums in four vectors, so that none waits for another. */
    typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
    Pair a = {0}, b = {0}, c = {0}, d = {0};
    int64_t k = 0;
    for (; k + 8 <= count; k += 8) {
        const Pair *p = (const Pair *)(x + k), *q = (const Pair *)(y + k);
        a += p[0] * q[0];
        b += p[1] * q[1];
        c += p[2] * q[2];
        d += p[3] * q[3];
    }
    a += b + c + d;
    double sum = a[0] + a[1];
    for (; k < count; k++)
        sum += x[k].real * y[k].real;
    return scalar_from_double(dtype, sum);
}

static void store_products(const Array *result, Walk *output, const Scalar *row,
                           const Scalar *matrix, int64_t rows, int64_t depth)
{
    for (int64_t start = 0; start < rows; start += WALK_CHUNK) {
        int count = (int)min_int(WALK_CHUNK, rows - start);
        const int64_t *offsets = walk_next(output, count);
        for (int i = 0; i < count; i++)
            scalar_store(result->dtype, result->data, offsets[i],
                         dot(result->dtype, row, matrix + (start + i) * depth, depth));
    }
}

typedef struct {
    int count;
    int slots[MAX_SLOTS];
} Order;

/* Appends the slots in `mask`, and gives the product of their extents. */
static int64_t append_slots(Order *order, uint32_t mask, const int64_t *extents)
{
    int64_t points = 1;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (mask >> slot & 1) {
            order->slots[order->count++] = slot;
            points *= extents[slot];
        }
    }
    return points;
}

void evaluate_contract(Memory *m, const Node *node)
{
    const Attributes *a = &node->attributes;
    Array result = memory_allocate(m, node->results[0]);
    int64_t extents[MAX_SLOTS] = {0};
    for (int slot = 0; slot < result.rank + a->size_count; slot++) {
        extents[slot] =
            slot < result.rank ? result.dims[slot] : memory_size(m, a->sizes[slot - result.rank]);
        if (extents[slot] <= 0)
            return;
    }

    Side sides[] = {side_of(m, node, 0), side_of(m, node, 1)};
    uint32_t kept = (1U << result.rank) - 1;
    uint32_t summed = ((1U << a->size_count) - 1) << result.rank;
    uint32_t own[] = {kept & ~sides[1].slots, kept & sides[1].slots & ~sides[0].slots};
    uint32_t shared = kept & ~own[0] & ~own[1];
    int64_t depth = 0;
    for (int i = 0; i < 2; i++) {
        Order order = {0};
        append_slots(&order, shared, extents);
        sides[i].rows = append_slots(&order, own[i], extents);
        depth = append_slots(&order, summed, extents);
        sides[i].walk =
            walk_new(m, a->maps[i], &sides[i].array, order.count, order.slots, extents, NULL);
    }

    int held = sides[1].rows < sides[0].rows;
    Order order = {0};
    int64_t batches = append_slots(&order, shared, extents);
    append_slots(&order, own[!held], extents);
    append_slots(&order, own[held], extents);
    Map places = map_identity(&node->results[0]->shape);
    Walk *output = walk_new(m, &places, &result, order.count, order.slots, extents, NULL);

    Scalar *matrix = memory_scratch(m, sides[held].rows, (size_t)depth * sizeof(Scalar));
    Scalar *row = memory_scratch(m, depth, sizeof(Scalar));
    for (int64_t batch = 0; batch < batches; batch++) {
        read_elements(&sides[held], sides[held].rows * depth, matrix);
        for (int64_t i = 0; i < sides[!held].rows; i++) {
            read_elements(&sides[!held], depth, row);
            store_products(&result, output, row, matrix, sides[held].rows, depth);
        }
    }
}
