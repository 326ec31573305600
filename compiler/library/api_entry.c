/* The functions of one entry point. The typed call and the generic call both gather the arrays of
 * tensors and numbers that Entry.body takes, check the sizes, and enter the body the same way.
 *
 * A size is checked as a 64-bit integer before it is bound to its symbol, because the code that
 * uses a symbol relies on its range. */
#include "import/tensors.h"
#include "library/api.h"

/* The words of an IngotTensor. */
enum { TENSOR_DATA, TENSOR_SHAPE, TENSOR_CAPACITY, TENSOR_WORDS };

typedef struct {
    Api *api;
    Context *context;
    int index;
    const Entry *entry;
    const Function *function;
    const Signature *signature;
    int word_bytes;
    int number_count;
    int *slots; /* for each tensor: where `numbers` has its capacity and dims, or -1 */
    LoopFunction *check, *enter, *measure;
} EntryBuilder;

static Instruction *load_at(LoopBuilder *b, LoopType type, Instruction *pointer, int64_t index)
{
    return loop_load(b, type, pointer, size_constant(b->context, index));
}

static void store_at(LoopBuilder *b, Instruction *pointer, int64_t index, Instruction *x)
{
    loop_store(b, pointer, size_constant(b->context, index), x);
}

static LoopBuilder begin_private(const EntryBuilder *e, const char *job)
{
    const char *name = format_string(e->context, "api_%s_%d", job, e->index);
    return api_begin_function(e->api, name, TYPE_INT32, false);
}

static LoopBuilder begin_public(const EntryBuilder *e, const char *job, LoopType result)
{
    const char *name =
        format_string(e->context, "%s%s_%s", job, e->signature->suffix, e->api->library->tag);
    return api_begin_function(e->api, name, result, true);
}

static void return_if_failed(LoopBuilder *b, Instruction *outcome)
{
    api_return_if(b, api_compare(b, ELEMENT_NE, outcome, 0), outcome);
}

static void refuse_if(LoopBuilder *b, Instruction *condition, int32_t outcome)
{
    api_return_if(b, condition, api_int32(b, outcome));
}

static Instruction *is_outside(LoopBuilder *b, Instruction *x, Range range)
{
    Instruction *is_high = loop_binary(b, ELEMENT_LT, loop_integer(b, x->type, range.high), x);
    return loop_binary(b, ELEMENT_OR, api_compare(b, ELEMENT_LT, x, range.low), is_high);
}

/* What no axis can exceed on this target. */
static int64_t largest_dim(const EntryBuilder *e)
{
    return e->word_bytes == 8 ? (int64_t)1 << 48 : INT32_MAX;
}

static void refuse_unless_within(const EntryBuilder *e, LoopBuilder *b, Instruction *value,
                                 SizeSource source)
{
    Range range = source.symbol->symbol->range;
    range = (Range){max_int(range.low, -largest_dim(e)), min_int(range.high, largest_dim(e))};
    refuse_if(b, is_outside(b, value, range),
              api_outcome(e->api, INGOT_SIZE_OUT_OF_BOUNDS,
                          "size %s, from axis %d of input '%s', must be from %lld to %lld",
                          source.symbol->symbol->name, source.axis,
                          e->function->inputs.items[source.input].name, (long long)range.low,
                          (long long)range.high));
}

/* outcome check(const int64_t *sizes) */
static LoopFunction *build_check(const EntryBuilder *e, const SizeSource *sources)
{
    LoopBuilder b = begin_private(e, "check");
    Instruction *sizes = loop_parameter(&b, TYPE_POINTER);
    for (int i = 0; i < e->function->symbols.count; i++)
        refuse_unless_within(e, &b, load_at(&b, TYPE_INT64, sizes, sources[i].number), sources[i]);
    return api_end_function(&b, api_int32(&b, 0));
}

static void bind_sizes(const EntryBuilder *e, LoopBuilder *b, Instruction *sizes)
{
    for (int i = 0; i < e->function->symbols.count; i++)
        loop_bind_symbol(b, e->function->symbols.items[i], load_at(b, TYPE_INT64, sizes, i));
}

/* A tensor without elements may be null. */
static void refuse_null_tensors(const EntryBuilder *e, LoopBuilder *b, Instruction *tensors,
                                Instruction *numbers)
{
    bind_sizes(e, b, numbers);
    for (int i = 0; i < e->signature->tensors.count; i++) {
        Port port;
        const Shape *shape = &function_tensor(e->function, i, &port)->shape;
        Size has_elements = size_constant(e->context, 1);
        for (int axis = 0; axis < shape->rank && e->slots[i] < 0; axis++)
            has_elements =
                size_and(has_elements, size_nonnegative(size_add_int(shape->dims[axis], -1)));
        Instruction *is_used =
            e->slots[i] < 0
                ? loop_size(b, DTYPE_BOOL, has_elements)
                : api_compare(b, ELEMENT_NE, load_at(b, TYPE_INT64, numbers, e->slots[i]), 0);
        Instruction *is_null = api_compare(b, ELEMENT_EQ, load_at(b, TYPE_POINTER, tensors, i), 0);
        refuse_if(b, loop_binary(b, ELEMENT_AND, is_null, is_used),
                  api_outcome(e->api, INGOT_BAD_ARGUMENT, "%s '%s' is a null pointer",
                              i < e->function->inputs.count ? "input" : "output", port.name));
    }
}

/* outcome enter(IngotContext *, void *const *tensors, int64_t *numbers) */
static LoopFunction *build_enter(const EntryBuilder *e)
{
    Api *api = e->api;
    LoopBuilder b = begin_private(e, "enter");
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *tensors = loop_parameter(&b, TYPE_POINTER);
    Instruction *numbers = loop_parameter(&b, TYPE_POINTER);
    return_if_failed(&b, CALL_FUNCTION(&b, e->check, numbers));
    refuse_null_tensors(e, &b, tensors, numbers);

    Instruction *run = loop_local(&b, (int64_t)(sizeof(IngotRun) / sizeof(void *)) * e->word_bytes);
    Instruction *tensor_bytes = CALL_FUNCTION(&b, e->entry->arena, numbers);
    Instruction *layout = loop_data_address(&b, api->layout), *weights = api_weights(api, &b);
    return_if_failed(&b, CALL_RUNTIME(&b, TYPE_INT32, "ingot_begin", run, context, layout, weights,
                                      tensor_bytes));
    Instruction *arguments[] = {run, NULL, NULL, NULL, tensors, numbers};
    for (int i = 0; i < 3; i++)
        arguments[1 + i] = load_at(&b, TYPE_POINTER, run, i);
    Instruction *result = loop_call(&b, e->entry->body, COUNT_OF(arguments), arguments);
    Size site = loop_bind(&b, result, (Range){0, INT32_MAX});
    return api_end_function(&b,
                            loop_load(&b, TYPE_INT32, loop_data_address(&b, api->outcomes), site));
}

static Instruction *load_field(const EntryBuilder *e, LoopBuilder *b, Instruction *tensors,
                               int index, int field)
{
    LoopType type = field == TENSOR_CAPACITY
                        ? loop_type(e->word_bytes == 8 ? DTYPE_U64 : DTYPE_U32, 1)
                        : TYPE_POINTER;
    return load_at(b, type, tensors, index * TENSOR_WORDS + field);
}

static LoopBuilder unless_null(LoopBuilder *b, Instruction *pointer)
{
    return loop_if(b, loop_bind(b, api_compare(b, ELEMENT_NE, pointer, 0), (Range){0, 1}), NULL);
}

static void check_input_shape(const EntryBuilder *e, LoopBuilder *b, Instruction *tensors,
                              int input)
{
    Port port;
    const Value *value = function_tensor(e->function, input, &port);
    Instruction *shape = load_field(e, b, tensors, input, TENSOR_SHAPE);
    LoopBuilder given = unless_null(b, shape);
    Instruction *differs = loop_integer(&given, loop_type(DTYPE_BOOL, 1), 0);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Instruction *dim = loop_size(&given, DTYPE_I64, value->shape.dims[axis]);
        Instruction *found = load_at(&given, TYPE_INT64, shape, axis);
        differs =
            loop_binary(&given, ELEMENT_OR, differs, loop_binary(&given, ELEMENT_NE, found, dim));
    }
    refuse_if(
        &given, differs,
        api_outcome(e->api, INGOT_SIZE_MISMATCH, "input '%s' must have the shape %s%s", port.name,
                    shape_text(e->context, &value->shape),
                    shape_is_static(&value->shape) ? "" : ", and agree with the other inputs"));
}

/* outcome measure(const IngotTensor *, int64_t *sizes) */
static LoopFunction *build_measure(const EntryBuilder *e, const SizeSource *sources)
{
    LoopBuilder b = begin_private(e, "measure");
    Instruction *tensors = loop_parameter(&b, TYPE_POINTER);
    Instruction *sizes = loop_parameter(&b, TYPE_POINTER);
    if (e->signature->tensors.count)
        refuse_if(&b, api_compare(&b, ELEMENT_EQ, tensors, 0), INGOT_BAD_ARGUMENT);
    for (int i = 0; i < e->function->inputs.count; i++)
        if (!shape_is_static(&function_tensor(e->function, i, NULL)->shape))
            refuse_if(&b,
                      api_compare(&b, ELEMENT_EQ, load_field(e, &b, tensors, i, TENSOR_SHAPE), 0),
                      api_outcome(e->api, INGOT_BAD_ARGUMENT, "input '%s' needs a shape",
                                  e->function->inputs.items[i].name));
    for (int i = 0; i < e->function->symbols.count; i++) {
        SizeSource source = sources[i];
        Instruction *shape = load_field(e, &b, tensors, source.input, TENSOR_SHAPE);
        Instruction *found = load_at(&b, TYPE_INT64, shape, source.axis);
        Range possible = {0, largest_dim(e)};
        refuse_if(&b, is_outside(&b, found, possible), INGOT_SIZE_OUT_OF_BOUNDS);
        Size dim = function_tensor(e->function, source.input, NULL)->shape.dims[source.axis];
        Size solved = solve_for(dim, source.symbol, loop_bind(&b, found, possible));
        Instruction *value = loop_size(&b, DTYPE_I64, solved);
        refuse_unless_within(e, &b, value, source);
        store_at(&b, sizes, source.number, value);
        loop_bind_symbol(&b, source.symbol, value);
    }
    for (int i = 0; i < e->function->inputs.count; i++)
        check_input_shape(e, &b, tensors, i);
    return api_end_function(&b, api_int32(&b, 0));
}

/* A capacity is cut to what the body's arithmetic can hold. */
static void offer_capacity(const EntryBuilder *e, LoopBuilder *b, Instruction *numbers, int tensor,
                           Instruction *capacity)
{
    Instruction *most = loop_integer(b, capacity->type, largest_dim(e));
    store_at(b, numbers, e->slots[tensor],
             loop_cast(b, loop_binary(b, ELEMENT_MIN, capacity, most), DTYPE_I64));
    for (int axis = 0; axis < function_tensor(e->function, tensor, NULL)->shape.rank; axis++)
        store_at(b, numbers, e->slots[tensor] + 1 + axis, loop_integer(b, TYPE_INT64, 0));
}

static void give_shape(const EntryBuilder *e, LoopBuilder *b, Instruction *numbers, int tensor,
                       Instruction *pointer)
{
    const Shape *shape = &function_tensor(e->function, tensor, NULL)->shape;
    LoopBuilder given = unless_null(b, pointer);
    for (int axis = 0; axis < shape->rank; axis++)
        store_at(&given, pointer, axis,
                 e->slots[tensor] < 0
                     ? loop_size(&given, DTYPE_I64, shape->dims[axis])
                     : load_at(&given, TYPE_INT64, numbers, e->slots[tensor] + 1 + axis));
}

static Instruction *local_tensors(const EntryBuilder *e, LoopBuilder *b)
{
    return loop_local(b, max_int(1, e->signature->tensors.count) * e->word_bytes);
}

static Instruction *local_numbers(const EntryBuilder *e, LoopBuilder *b)
{
    return loop_local(b, max_int(1, e->number_count) * 8);
}

/* outcome call(IngotContext *, const IngotTensor *) */
static LoopFunction *build_generic_call(const EntryBuilder *e)
{
    LoopBuilder b = begin_private(e, "call");
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *given = loop_parameter(&b, TYPE_POINTER);
    Instruction *tensors = local_tensors(e, &b), *numbers = local_numbers(e, &b);
    return_if_failed(&b, CALL_FUNCTION(&b, e->measure, given, numbers));
    int count = e->signature->tensors.count, first_output = e->function->inputs.count;
    for (int i = 0; i < count; i++)
        store_at(&b, tensors, i, load_field(e, &b, given, i, TENSOR_DATA));
    for (int i = first_output; i < count; i++) {
        Instruction *capacity = load_field(e, &b, given, i, TENSOR_CAPACITY);
        if (e->slots[i] >= 0) {
            offer_capacity(e, &b, numbers, i, capacity);
            continue;
        }
        Port port;
        int64_t needed =
            shape_count(e->context, &function_tensor(e->function, i, &port)->shape)->value;
        give_shape(e, &b, numbers, i, load_field(e, &b, given, i, TENSOR_SHAPE));
        refuse_if(&b, api_compare(&b, ELEMENT_LT, capacity, needed),
                  api_outcome(e->api, INGOT_OUTPUT_TOO_SMALL, "output '%s' needs %lld elements",
                              port.name, (long long)needed));
    }
    Instruction *outcome = CALL_FUNCTION(&b, e->enter, context, tensors, numbers);
    for (int i = first_output; i < count; i++)
        if (e->slots[i] >= 0)
            give_shape(e, &b, numbers, i, load_field(e, &b, given, i, TENSOR_SHAPE));
    return api_end_function(&b, outcome);
}

static Instruction *take_sizes(const EntryBuilder *e, LoopBuilder *b)
{
    Instruction *numbers = local_numbers(e, b);
    for (int i = 0; i < e->function->symbols.count; i++)
        store_at(b, numbers, i, loop_parameter(b, TYPE_INT64));
    return numbers;
}

/* A Python number is passed by value. */
static Instruction *take_tensor(const EntryBuilder *e, LoopBuilder *b, int index)
{
    Port port;
    DType dtype = function_tensor(e->function, index, &port)->dtype;
    if (index >= e->function->inputs.count || !is_number_port(port))
        return loop_parameter(b, TYPE_POINTER);
    Instruction *local = loop_local(b, 8);
    store_at(b, local, 0, loop_parameter(b, loop_type(dtype == DTYPE_BOOL ? DTYPE_U8 : dtype, 1)));
    return local;
}

static void export_run(const EntryBuilder *e)
{
    LoopBuilder b = begin_public(e, "run", TYPE_INT32);
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *numbers = take_sizes(e, &b), *tensors = local_tensors(e, &b);
    int count = e->signature->tensors.count;
    Instruction **shapes = NEW_ARRAY(e->context, Instruction *, count);
    for (int i = 0; i < count; i++) {
        store_at(&b, tensors, i, take_tensor(e, &b, i));
        if (e->slots[i] < 0)
            continue;
        offer_capacity(
            e, &b, numbers, i,
            loop_parameter(&b, loop_type(e->word_bytes == 8 ? DTYPE_U64 : DTYPE_U32, 1)));
        shapes[i] = loop_parameter(&b, TYPE_POINTER);
    }
    Instruction *outcome = CALL_FUNCTION(&b, e->enter, context, tensors, numbers);
    for (int i = 0; i < count; i++)
        if (shapes[i])
            give_shape(e, &b, numbers, i, shapes[i]);
    api_end_function(&b, api_conclude(e->api, &b, context, outcome));
}

static void export_arena_bytes(const EntryBuilder *e)
{
    LoopBuilder b = begin_public(e, "arena_bytes", loop_type(e->api->module->index_dtype, 1));
    Instruction *workers = loop_parameter(&b, TYPE_INT32);
    Instruction *sizes = take_sizes(e, &b);
    Instruction *outcome = CALL_FUNCTION(&b, e->check, sizes);
    api_return_if(&b, api_compare(&b, ELEMENT_NE, outcome, 0),
                  loop_integer(&b, loop_index_type(&b), 0));
    api_end_function(&b, api_arena_need(e->api, &b, e->index, workers, sizes));
}

EntryApi api_build_entry(Api *api, int index)
{
    const Compilation *c = api->variant->compilation;
    const Entry *entry = &c->lowered.entries.items[index];
    EntryBuilder e = {.api = api,
                      .context = api->context,
                      .index = index,
                      .entry = entry,
                      .function = entry->function,
                      .signature = &api->library->signatures.items[index],
                      .word_bytes = c->target.pointer_bytes,
                      .number_count = entry->function->symbols.count};
    e.slots = NEW_ARRAY(e.context, int, e.signature->tensors.count);
    for (int i = 0; i < e.signature->tensors.count; i++) {
        const Shape *shape = &function_tensor(e.function, i, NULL)->shape;
        bool has_slot = i >= e.function->inputs.count && !shape_is_static(shape);
        e.slots[i] = has_slot ? e.number_count : -1;
        e.number_count += has_slot ? 1 + shape->rank : 0;
    }
    const SizeSource *sources = size_sources(e.context, e.function);
    e.check = build_check(&e, sources);
    e.enter = build_enter(&e);
    e.measure = build_measure(&e, sources);
    export_run(&e);
    export_arena_bytes(&e);
    return (EntryApi){build_generic_call(&e), e.measure};
}
