/* Evaluates sources, elementwise operations, and what runs along axes. */
#include "ir/evaluate/memory.h"
#include "ir/value_facts.h"

#include "ir/map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The arithmetic that most time goes into. Gives false for any other. */
static bool apply_f32(ElementOp op, float *out, const float *x, const float *y, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (op == ELEMENT_ADD)
            out[i] = x[i] + y[i];
        else if (op == ELEMENT_SUB)
            out[i] = x[i] - y[i];
        else if (op == ELEMENT_MUL)
            out[i] = x[i] * y[i];
        else if (op == ELEMENT_DIV)
            out[i] = x[i] / y[i];
        else if ((op == ELEMENT_MIN || op == ELEMENT_MAX) && islessgreater(x[i], y[i]))
            out[i] = (x[i] < y[i]) == (op == ELEMENT_MIN) ? x[i] : y[i];
        else if (op == ELEMENT_MIN || op == ELEMENT_MAX)
            out[i] =
                (float)element_apply(op, DTYPE_F32, DTYPE_F32, (Scalar[]){{x[i]}, {y[i]}}).real;
        else
            return false;
    }
    return true;
}

static void evaluate_elementwise(Memory *m, const Node *node, const Array *result)
{
    ElementOp op = node->attributes.element;
    int64_t count = array_count(result);
    int arity = node->operand_count;
    const void *data[3] = {0};
    for (int k = 0; k < arity; k++)
        data[k] = memory_slot(m, node->operands[k])->data;
    if (result->dtype == DTYPE_F32 && arity == 2 &&
        apply_f32(op, result->data, data[0], data[1], count))
        return;

    DType dtype = node->operands[arity - 1]->dtype;
    for (int64_t i = 0; i < count; i++) {
        Scalar operands[3];
        for (int k = 0; k < arity; k++)
            operands[k] = scalar_load(node->operands[k]->dtype, data[k], i);
        scalar_store(result->dtype, result->data, i,
                     element_apply(op, result->dtype, dtype, operands));
    }
}

/* Floats are accumulated in double. */
static Scalar accumulate(ElementOp op, DType dtype, Scalar total, const Array *x, int64_t index)
{
    DType wide = dtype_is_float(dtype) ? DTYPE_F64 : dtype;
    return element_apply(op, wide, wide, (Scalar[]){total, scalar_load(dtype, x->data, index)});
}

static void store_total(const Array *result, int64_t index, Scalar total)
{
    DType dtype = result->dtype;
    scalar_store(dtype, result->data, index,
                 dtype_is_float(dtype) ? scalar_from_double(dtype, total.real) : total);
}

static void evaluate_reduce(Memory *m, const Node *node, const Array *result)
{
    const Attributes *a = &node->attributes;
    Array x = memory_array(m, node->operands[0]);
    int order[MAX_RANK];
    int count = 0;
    for (uint32_t is_reduced = 0; is_reduced < 2; is_reduced++)
        for (int axis = 0; axis < x.rank; axis++)
            if ((a->axes >> axis & 1) == is_reduced)
                order[count++] = axis;
    Map same = map_identity(&node->operands[0]->shape);
    Walk *walk = array_count(&x) ? walk_new(m, &same, &x, count, order, x.dims, NULL) : NULL;

    int64_t totals = array_count(result);
    int64_t length = totals ? array_count(&x) / totals : 0;
    for (int64_t i = 0; i < totals; i++) {
        Scalar total = element_identity(a->element, x.dtype);
        for (int64_t start = 0; start < length; start += WALK_CHUNK) {
            int run = (int)min_int(WALK_CHUNK, length - start);
            const int64_t *offsets = walk_next(walk, run);
            for (int k = 0; k < run; k++)
                total = accumulate(a->element, x.dtype, total, &x, offsets[k]);
        }
        store_total(result, i, total);
    }
}

static void evaluate_scan(Memory *m, const Node *node, const Array *result)
{
    ElementOp op = node->attributes.element;
    Array x = memory_array(m, node->operands[0]);
    int axis = scanned_axis(node);
    int64_t length = x.dims[axis], columns = 1;
    for (int i = axis + 1; i < x.rank; i++)
        columns *= x.dims[i];
    Scalar total = {0};
    for (int64_t i = 0, count = array_count(&x); i < count; i++) {
        int64_t step = i % length, scan = i / length;
        int64_t at = (scan / columns * length + step) * columns + scan % columns;
        total = step ? accumulate(op, x.dtype, total, &x, at) : scalar_load(x.dtype, x.data, at);
        store_total(result, at, total);
    }
}

typedef struct {
    uint64_t rank;
    int64_t position;
} SortKey;

/* An unsigned number that orders as the element does. */
static uint64_t rank_of(DType dtype, Scalar element)
{
    const uint64_t top = 1ULL << 63;
    if (!dtype_is_float(dtype))
        return (uint64_t)element.integer ^ (dtype == DTYPE_U64 ? 0 : top);
    if (isnan(element.real))
        return UINT64_MAX;
    uint64_t magnitude = (uint64_t)element.integer & ~top;
    return element.real < 0 ? top - magnitude : top + magnitude;
}

static int compare_keys(const void *first, const void *second)
{
    const SortKey *a = first, *b = second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

static void evaluate_sort(Memory *m, const Node *node, const Array *result)
{
    Array x = memory_array(m, node->operands[0]);
    int64_t length = x.dims[x.rank - 1];
    int64_t kept = result->dims[x.rank - 1], next = 0;
    const void *ranks = node->operand_count > 1 ? memory_array(m, node->operands[1]).data : NULL;
    SortKey *keys = memory_scratch(m, length, sizeof *keys);
    for (int64_t start = 0, count = array_count(&x); start < count; start += length) {
        for (int64_t i = 0; i < length; i++) {
            uint64_t rank = rank_of(x.dtype, scalar_load(x.dtype, x.data, start + i));
            keys[i] = (SortKey){node->attributes.descending ? ~rank : rank, i};
        }
        qsort(keys, (size_t)length, sizeof *keys, compare_keys);
        for (int64_t i = 0; i < kept; i++, next++) {
            int64_t rank = ranks ? scalar_load(DTYPE_I64, ranks, next).integer : i;
            ((int64_t *)result->data)[next] = keys[max_int(min_int(rank, length - 1), 0)].position;
        }
    }
}

static void evaluate_random(Memory *m, const Array *result)
{
    int bits = result->dtype == DTYPE_F64 ? 53 : result->dtype == DTYPE_F32 ? 24 : 8;
    for (int64_t i = 0, count = array_count(result); i < count; i++) {
        uint64_t z = m->seed += 0x9e3779b97f4a7c15ULL; /* SplitMix64 */
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
        z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
        double fraction = ldexp((double)((z ^ z >> 31) >> (64 - bits)), -bits);
        scalar_store(result->dtype, result->data, i, scalar_from_double(result->dtype, fraction));
    }
}

static void compute(Memory *m, const Node *node, const Array *result)
{
    switch (node->op) {
    case OP_UNDEFINED:
        break;
    case OP_FILL:
        for (int64_t i = 0, count = array_count(result); i < count; i++)
            scalar_store(result->dtype, result->data, i, node->attributes.scalar);
        break;
    case OP_CLONE:
        if (array_count(result))
            memcpy(result->data, memory_slot(m, node->operands[0])->data, array_bytes(result));
        break;
    case OP_ELEMENTWISE:
        evaluate_elementwise(m, node, result);
        break;
    case OP_REDUCE:
        evaluate_reduce(m, node, result);
        break;
    case OP_SCAN:
        evaluate_scan(m, node, result);
        break;
    case OP_SORT:
        evaluate_sort(m, node, result);
        break;
    case OP_RANDOM:
        evaluate_random(m, result);
        break;
    default:
        UNREACHABLE();
    }
}

void evaluate_primitive(Memory *m, const Node *node)
{
    Op op = node->op;
    if (op == OP_CONSTANT) {
        memory_slot(m, node->results[0])->data = node->attributes.constant->array.data;
    } else if (op == OP_IOTA || op == OP_MAP || op == OP_GATHER || op == OP_SCATTER) {
        evaluate_indexing(m, node);
    } else if (op == OP_CONTRACT) {
        evaluate_contract(m, node);
    } else if (op == OP_FFT) {
        evaluate_fft(m, node);
    } else if (op == OP_FACTOR) {
        evaluate_factor(m, node);
    } else {
        Array result = memory_allocate(m, node->results[0]);
        compute(m, node, &result);
    }
    memory_free_scratch(m);
}
