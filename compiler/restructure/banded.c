#include "restructure/banded.h"

#include "cost/estimate.h"
#include "ir/map.h"
#include "restructure/rewrites.h"

#include <string.h>

typedef struct {
    const Array *array;
    Size offset, summed;
    int64_t row, column;
} Reader;

static int64_t position(Size leaf, void *data)
{
    const Reader *reader = data;
    return leaf == reader->summed ? reader->column : reader->row;
}

static const char *element_at(Reader *reader, int64_t column)
{
    reader->column = column;
    return (const char *)reader->array->data +
           size_evaluate(reader->offset, position, reader) * dtype_bytes(reader->array->dtype);
}

static bool is_zero(Reader *reader, int64_t column)
{
    Scalar x = scalar_load(reader->array->dtype, element_at(reader, column), 0);
    return dtype_is_float(reader->array->dtype) ? x.real == 0 : x.integer == 0;
}

static const NonzeroRuns *find_runs(Context *context, const Value *x, const Map *map,
                                    const Shape *result, Size summed, bool with_elements)
{
    Reader reader = {value_array(x), size_constant(context, 0), summed, 0, 0};
    uint32_t slots = map_slots(map), row_slots = slots & ~(1U << summed->value);
    if (!reader.array || array_count(reader.array) > INT32_MAX || map->condition ||
        row_slots == slots || __builtin_popcount(row_slots) != 1 || row_slots >> result->rank)
        return NULL;
    for (int i = 0; i < map->rank; i++)
        reader.offset = size_add(size_mul_int(reader.offset, reader.array->dims[i]), map->index[i]);
    int axis = __builtin_ctz(row_slots);
    Size rows = result->dims[axis], columns = summed->operands[0];
    if (reader.offset->latest >= 0 || !size_is_constant(rows) || !size_is_constant(columns) ||
        rows->value < 1 || rows->value * columns->value > array_count(reader.array))
        return NULL;

    NonzeroRuns *runs = NEW(context, NonzeroRuns);
    *runs = (NonzeroRuns){.axis = axis, .count = rows->value};
    runs->rows = allocate(context, (size_t)runs->count, sizeof *runs->rows);
    for (reader.row = 0; reader.row < runs->count; reader.row++) {
        int64_t first = 0, end = columns->value;
        while (end > 0 && is_zero(&reader, end - 1))
            end--;
        while (first < end && is_zero(&reader, first))
            first++;
        const int32_t row[] = {(int32_t)first, (int32_t)(end - first), (int32_t)runs->total};
        memcpy(runs->rows[reader.row], row, sizeof row);
        runs->total += end - first;
        runs->longest = max_int(runs->longest, end - first);
    }
    if (!with_elements)
        return runs;
    size_t bytes = (size_t)dtype_bytes(x->dtype);
    char *next = runs->elements = allocate(context, (size_t)runs->total + 1, bytes);
    for (reader.row = 0; reader.row < runs->count; reader.row++)
        for (int i = 0; i < runs->rows[reader.row][1]; i++, next += bytes)
            memcpy(next, element_at(&reader, runs->rows[reader.row][0] + i), bytes);
    return runs;
}

const NonzeroRuns *find_nonzero_runs(Context *context, const Value *x, const Map *map,
                                     const Shape *result, Size summed)
{
    return find_runs(context, x, map, result, summed, true);
}

bool choose_banded(const Schedule *schedule, const Node *node)
{
    const Target *target = schedule->target;
    const Value *result = node->results[0];
    const Attributes *a = &node->attributes;
    Size summed = NULL;
    for (int i = 0; i < a->size_count; i++) {
        if (summed && !size_is(a->sizes[i], 1))
            return false;
        summed = size_is(a->sizes[i], 1) ? summed : size_index(result->shape.rank + i, a->sizes[i]);
    }
    for (int i = 0; summed && summed->kind == SIZE_INDEX && i < 2; i++) {
        const NonzeroRuns *runs = find_runs(schedule->program->context, node->operands[i],
                                            a->maps[i], &result->shape, summed, false);
        if (!runs)
            continue;
        double all = (double)runs->count * (double)summed->operands[0]->value;
        double dense = all * costs.dense_product_instructions /
                       (target_lanes(target, DTYPE_F32) * (double)max_int(target->fma_units, 1));
        double banded = costs.run_start_instructions * (double)runs->count +
                        costs.run_product_instructions * (double)runs->total;
        return (double)runs->total <= costs.banded_share * all &&
               banded < dense * (target->has_scarce_ram ? 1 : costs.banded_gain);
    }
    return false;
}
