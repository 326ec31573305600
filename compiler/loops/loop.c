/* Builds the loop IR. verify.c checks it. */
#include "loops/loop.h"

LoopType loop_type(DType dtype, int lanes)
{
    return (LoopType){LOOP_NUMBER, dtype, lanes};
}

LoopType loop_pointer_type(void)
{
    return (LoopType){.kind = LOOP_POINTER, .lanes = 1};
}

LoopType loop_void_type(void)
{
    return (LoopType){.kind = LOOP_VOID, .lanes = 1};
}

LoopType loop_index_type(const LoopBuilder *b)
{
    return loop_type(b->module->index_dtype, 1);
}

LoopModule *loop_module_new(Context *context, int pointer_bytes)
{
    LoopModule *module = NEW(context, LoopModule);
    module->context = context;
    module->index_dtype = pointer_bytes == 8 ? DTYPE_I64 : DTYPE_I32;
    return module;
}

LoopBuilder loop_function_begin(LoopModule *module, const char *name, LoopType result)
{
    LoopFunction *function = NEW(module->context, LoopFunction);
    function->name = name;
    function->result = result;
    return (LoopBuilder){module->context, module, function, &function->body};
}

void loop_function_add(LoopModule *module, LoopFunction *function)
{
    PUSH(module->context, module->functions, function);
}

LoopData *loop_data_add(LoopModule *module, const char *name, const void *contents, size_t bytes,
                        int alignment)
{
    LoopData *data = NEW(module->context, LoopData);
    *data = (LoopData){.name = name, .alignment = alignment, .bytes = bytes, .contents = contents};
    PUSH(module->context, module->data, data);
    return data;
}

/* Trailing operands that are NULL are left out. */
static Instruction *append(LoopBuilder *b, LoopOp op, LoopType type, int count,
                           Instruction *const *operands)
{
    while (count > 0 && !operands[count - 1])
        count--;
    Instruction *x = NEW(b->context, Instruction);
    x->op = op;
    x->id = b->function->instruction_count++;
    x->type = type;
    x->operand_count = count;
    x->operands = NEW_ARRAY(b->context, Instruction *, count);
    for (int i = 0; i < count; i++)
        x->operands[i] = operands[i];
    Block *block = op == LOOP_PARAMETER ? &b->function->parameters : b->block;
    PUSH(b->context, *block, x);
    return x;
}

Instruction *loop_parameter(LoopBuilder *b, LoopType type)
{
    return append(b, LOOP_PARAMETER, type, 0, NULL);
}

Instruction *loop_constant(LoopBuilder *b, LoopType type, Scalar value)
{
    Instruction *x = append(b, LOOP_CONSTANT, type, 0, NULL);
    x->scalar = value;
    return x;
}

Instruction *loop_integer(LoopBuilder *b, LoopType type, int64_t value)
{
    return loop_constant(b, type, scalar_from_int(type.dtype, value));
}

Instruction *loop_size(LoopBuilder *b, DType dtype, Size size)
{
    if (size_is_constant(size))
        return loop_integer(b, loop_type(dtype, 1), size->value);
    Instruction *x = append(b, LOOP_SIZE, loop_type(dtype, 1), 0, NULL);
    x->size = size;
    return x;
}

Size loop_bind(LoopBuilder *b, Instruction *x, Range range)
{
    Size symbol = size_symbol(b->context, "bound", range);
    loop_bind_symbol(b, symbol, x);
    return symbol;
}

void loop_bind_symbol(LoopBuilder *b, Size symbol, Instruction *x)
{
    if (!size_is_constant(symbol))
        append(b, LOOP_BIND, loop_void_type(), 1, &x)->symbol = symbol;
}

Instruction *loop_element(LoopBuilder *b, ElementOp op, DType result, Instruction *const *operands)
{
    const ElementInfo *info = element_info(op);
    LoopType type = operands[info->arity - 1]->type;

    if (info->gives_bool)
        type = loop_type(DTYPE_BOOL, type.lanes);
    else if (op == ELEMENT_CAST || op == ELEMENT_BITCAST)
        type = loop_type(result, type.lanes);
    Instruction *x = append(b, LOOP_ELEMENT, type, info->arity, operands);
    x->element = op;
    return x;
}

Instruction *loop_binary(LoopBuilder *b, ElementOp op, Instruction *x, Instruction *y)
{
    return loop_element(b, op, y->type.dtype, (Instruction *[]){x, y, NULL});
}

Instruction *loop_select(LoopBuilder *b, Instruction *condition, Instruction *x, Instruction *y)
{
    return loop_element(b, ELEMENT_SELECT, y->type.dtype, (Instruction *[]){condition, x, y});
}

Instruction *loop_cast(LoopBuilder *b, Instruction *x, DType dtype)
{
    if (x->type.dtype == dtype)
        return x;
    return loop_element(b, ELEMENT_CAST, dtype, (Instruction *[]){x, NULL, NULL});
}

Instruction *loop_block_dot(LoopBuilder *b, Instruction *sums, Instruction *x, Instruction *y)
{
    return append(b, LOOP_BLOCK_DOT, sums->type, 3, (Instruction *[]){sums, x, y});
}

Instruction *loop_reinterpret(LoopBuilder *b, Instruction *x, DType dtype)
{
    int bytes = dtype_bytes(x->type.dtype) * x->type.lanes;
    if (x->type.dtype == dtype)
        return x;
    return append(b, LOOP_REINTERPRET, loop_type(dtype, bytes / dtype_bytes(dtype)), 1, &x);
}

Instruction *loop_splat(LoopBuilder *b, Instruction *x, int lanes)
{
    if (x->type.lanes == lanes)
        return x;
    LoopType type = loop_type(x->type.dtype, lanes);
    if (x->op == LOOP_CONSTANT)
        return loop_constant(b, type, x->scalar);
    return append(b, LOOP_SPLAT, type, 1, &x);
}

Instruction *loop_ramp(LoopBuilder *b, LoopType type)
{
    return append(b, LOOP_RAMP, type, 0, NULL);
}

Instruction *loop_shuffle(LoopBuilder *b, Instruction *x, Instruction *y, int lanes,
                          const int *picks)
{
    y = y ? y : x;
    Instruction *shuffle =
        append(b, LOOP_SHUFFLE, loop_type(x->type.dtype, lanes), 2, (Instruction *[]){x, y});
    shuffle->picks = duplicate(b->context, picks, (size_t)lanes, sizeof(int));
    return shuffle;
}

Instruction *loop_extract(LoopBuilder *b, Instruction *x, int lane)
{
    return x->type.lanes == 1 ? x : loop_shuffle(b, x, x, 1, &lane);
}

Instruction *loop_insert(LoopBuilder *b, Instruction *x, int lane, Instruction *scalar)
{
    if (x->type.lanes == 1)
        return scalar;
    Instruction *insert = append(b, LOOP_INSERT, x->type, 2, (Instruction *[]){x, scalar});
    insert->number = lane;
    return insert;
}

Instruction *loop_reduce(LoopBuilder *b, ElementOp op, Instruction *x)
{
    if (x->type.lanes == 1)
        return x;
    Instruction *reduce = append(b, LOOP_REDUCE, loop_type(x->type.dtype, 1), 1, &x);
    reduce->element = op;
    return reduce;
}

Instruction *loop_dot(LoopBuilder *b, Instruction *sums, Instruction *x, Instruction *y)
{
    return append(b, LOOP_DOT, sums->type, 3, (Instruction *[]){sums, x, y});
}

Instruction *loop_load(LoopBuilder *b, LoopType type, Instruction *pointer, Size index)
{
    return loop_load_masked(b, type, pointer, index, NULL, NULL);
}

void loop_store(LoopBuilder *b, Instruction *pointer, Size index, Instruction *x)
{
    loop_store_masked(b, pointer, index, x, NULL, NULL);
}

static Size unless_all(Size active, int lanes)
{
    return active && size_range(active).low >= lanes ? NULL : active;
}

Instruction *loop_load_masked(LoopBuilder *b, LoopType type, Instruction *pointer, Size index,
                              Size active, Instruction *mask)
{
    Instruction *load = append(b, LOOP_LOAD, type, 2, (Instruction *[]){pointer, mask});
    load->size = index;
    load->active = unless_all(active, type.lanes);
    return load;
}

void loop_store_masked(LoopBuilder *b, Instruction *pointer, Size index, Instruction *x,
                       Size active, Instruction *mask)
{
    Instruction *store =
        append(b, LOOP_STORE, loop_void_type(), 3, (Instruction *[]){pointer, x, mask});
    store->size = index;
    store->active = unless_all(active, x->type.lanes);
}

Instruction *loop_gather(LoopBuilder *b, DType dtype, Instruction *pointer, Size index,
                         Instruction *offsets, Instruction *mask)
{
    int lanes = offsets->type.lanes;
    Instruction *gather = append(b, LOOP_GATHER, loop_type(dtype, lanes), 3,
                                 (Instruction *[]){pointer, offsets, mask});
    gather->size = index;
    return gather;
}

void loop_prefetch(LoopBuilder *b, Instruction *pointer, Size bytes)
{
    append(b, LOOP_PREFETCH, loop_void_type(), 1, &pointer)->size = bytes;
}

Instruction *loop_offset(LoopBuilder *b, Instruction *pointer, Size bytes)
{
    if (size_is(bytes, 0))
        return pointer;
    Instruction *offset = append(b, LOOP_OFFSET, loop_pointer_type(), 1, &pointer);
    offset->size = bytes;
    return offset;
}

Instruction *loop_local(LoopBuilder *b, int64_t bytes)
{
    Instruction *local = append(b, LOOP_LOCAL, loop_pointer_type(), 0, NULL);
    local->number = bytes;
    return local;
}

Instruction *loop_function_address(LoopBuilder *b, LoopFunction *function)
{
    Instruction *address = append(b, LOOP_ADDRESS, loop_pointer_type(), 0, NULL);
    address->function = function;
    return address;
}

Instruction *loop_data_address(LoopBuilder *b, LoopData *data)
{
    Instruction *address = append(b, LOOP_ADDRESS, loop_pointer_type(), 0, NULL);
    address->data = data;
    return address;
}

Instruction *loop_symbol_address(LoopBuilder *b, const char *name)
{
    Instruction *address = append(b, LOOP_ADDRESS, loop_pointer_type(), 0, NULL);
    address->name = name;
    return address;
}

Instruction *loop_variable(LoopBuilder *b, Instruction *first)
{
    return append(b, LOOP_VARIABLE, first->type, 1, &first);
}

Instruction *loop_get(LoopBuilder *b, Instruction *variable)
{
    return append(b, LOOP_GET, variable->type, 1, &variable);
}

void loop_set(LoopBuilder *b, Instruction *variable, Instruction *x)
{
    append(b, LOOP_SET, loop_void_type(), 2, (Instruction *[]){variable, x});
}

Instruction *loop_call(LoopBuilder *b, LoopFunction *function, int count,
                       Instruction *const *arguments)
{
    Instruction *call = append(b, LOOP_CALL, function->result, count, arguments);
    call->function = function;
    return call;
}

Instruction *loop_call_named(LoopBuilder *b, LoopType result, const char *name, int count,
                             Instruction *const *arguments)
{
    Instruction *call = append(b, LOOP_CALL, result, count, arguments);
    call->name = name;
    return call;
}

void loop_break(LoopBuilder *b)
{
    append(b, LOOP_BREAK, loop_void_type(), 0, NULL);
}

void loop_return(LoopBuilder *b, Instruction *x)
{
    append(b, LOOP_RETURN, loop_void_type(), 1, &x);
}

static LoopBuilder nest(const LoopBuilder *b, Block **block)
{
    *block = NEW(b->context, Block);
    return (LoopBuilder){b->context, b->module, b->function, *block};
}

/* What a counter can be: from the lowest start to the last step below the highest end. */
static Range counter_range(Size begin, Size end, int64_t step)
{
    Range range = {size_range(begin).low, size_range(end).high};
    if (range.high == INT64_MAX)
        return range;
    range.high = max_int(range.low, range.high - 1);
    if (size_is_constant(begin))
        range.high -= (range.high - range.low) % step;
    return range;
}

LoopBuilder loop_for(LoopBuilder *b, Size begin, Size end, int64_t step, Size *counter)
{
    Instruction *loop = append(b, LOOP_FOR, loop_void_type(), 0, NULL);
    loop->size = begin;
    loop->end = end;
    loop->number = step;
    loop->symbol = size_symbol(b->context, "counter", counter_range(begin, end, step));
    *counter = loop->symbol;
    return nest(b, &loop->blocks[0]);
}

LoopBuilder loop_if(LoopBuilder *b, Size condition, LoopBuilder *otherwise)
{
    Instruction *branch = append(b, LOOP_IF, loop_void_type(), 0, NULL);
    branch->size = condition;
    LoopBuilder taken = nest(b, &branch->blocks[0]);
    LoopBuilder not_taken = nest(b, &branch->blocks[1]);
    if (otherwise)
        *otherwise = not_taken;
    return taken;
}
