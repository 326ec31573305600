/* What every operator has in common: storage for its results, its in-place and `out=` forms, and
 * the refusal of arguments that its row does not know. */
#include "operators/apply.h"
#include "operators/element_type.h"

#include <string.h>

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; name && i < count; i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

static void refuse_unread_arguments(const Call *call)
{
    static const char *const irrelevant[] = {
        "device",        "pin_memory",    "non_blocking",
        "requires_grad", "cudnn_enabled", "_operands" /* for capture's own replay */};
    for (int i = 0; i < call->count; i++) {
        const Argument *argument = &call->arguments[i];
        if (call->was_read[i] || argument->kind == ARGUMENT_NONE ||
            is_among(argument->name, irrelevant, COUNT_OF(irrelevant)) ||
            (argument->kind == ARGUMENT_STRING && !strcmp(argument->string, "strided")))
            continue;
        fail(call->builder->context, "the argument `%s` is not supported",
             argument->name ? argument->name : "");
    }
}

static void collect_likes(Builder *b, Argument argument, int rank, ValueList *likes)
{
    for (int i = 0; argument.kind == ARGUMENT_LIST && i < argument.count; i++)
        collect_likes(b, argument.items[i], rank, likes);
    if (argument_is_tensor(argument) && argument_shape(argument).rank <= rank)
        PUSH(b->context, *likes, argument_part(b, argument, 0).value);
}

/* Gives each tensor storage of its own, with the strides that eager's result would have. */
static Argument make_fresh(const Call *call, Argument result, Format format)
{
    Builder *b = call->builder;
    if (result.kind == ARGUMENT_LIST) {
        result = argument_list(b, result.count, result.items);
        for (int i = 0; i < result.count; i++)
            result.items[i] = make_fresh(call, result.items[i], format);
    }
    if (!argument_is_tensor(result))
        return result;

    int rank = result.value->shape.rank;
    ValueList likes = {0};
    if (result.kind == ARGUMENT_TENSOR && format != FORMAT_CONTIGUOUS && rank > 1)
        for (int i = 0; i < call->count; i++)
            if (call->was_read[i])
                collect_likes(b, call->arguments[i], rank, &likes);
    if (format == FORMAT_PRESERVE)
        likes.count = likes.count && likes.items[0]->shape.rank == rank;
    result.value = ir_fresh(b, result.value, likes.count ? format : FORMAT_CONTIGUOUS, likes.count,
                            likes.items);
    return result;
}

static void argument_write(Builder *b, Argument target, Argument source)
{
    ir_write(b, target.value, argument_converted(b, source, argument_type(b, target)).value);
}

/* torch.can_cast: a result may lose precision, but not its category. */
static void require_castable(Builder *b, Argument target, Argument result)
{
    if (!argument_is_tensor(target) || !argument_is_tensor(result))
        fail(b->context, "cannot store %s in %s", argument_description(result),
             argument_description(target));
    DType from = result.value->dtype;
    DType to = target.value->dtype;
    if (result.kind == ARGUMENT_COMPLEX && target.kind != ARGUMENT_COMPLEX)
        fail(b->context, "a complex result cannot be stored in a real tensor");
    if ((dtype_is_float(from) && !dtype_is_float(to)) || (from != DTYPE_BOOL && to == DTYPE_BOOL))
        fail(b->context, "a result of type %s cannot be stored in a tensor of type %s",
             dtype_user_name(from), dtype_user_name(to));
}

const Value *view_base(const Value *value)
{
    while (value_is(value, OP_VIEW) || value_is(value, OP_RESHAPE) ||
           value_is(value, OP_CONTIGUOUS) || value_is(value, OP_AS_STRIDED) ||
           value_is(value, OP_REINTERPRET))
        value = value->node->operands[0];
    return value;
}

static Argument finish_in_place(Call *call, Argument result)
{
    Builder *b = call->builder;
    Argument self = arg_at(call, 0);
    require_castable(b, self, result);
    /* unsqueeze_ and the like change no element. */
    if (call->row->operands == OPERANDS_VIEWED || result.value == self.value)
        return result;
    argument_write(b, self, result);
    return self;
}

/* Eager gives an `out` of another shape new storage. */
static Argument finish_out(const Call *call, Argument out, Argument result)
{
    Builder *b = call->builder;
    require_castable(b, out, result);
    Shape wanted = argument_shape(result);
    Shape found = argument_shape(out);
    bool fits = wanted.rank == found.rank;
    for (int k = 0; fits && k < wanted.rank; k++)
        fits = ir_decide(b, size_equal(wanted.dims[k], found.dims[k]), !size_is(found.dims[k], 0),
                         "whether `out` has the result's shape");
    if (!fits) {
        if (out.kind == ARGUMENT_COMPLEX)
            shape_append(&wanted, ir_size(b, 2));
        out.value = ir_fill(b, out.value->dtype, wanted, (Scalar){0});
        out = make_fresh(call, out, FORMAT_CONTIGUOUS);
    }
    argument_write(b, out, result);
    return out;
}

/* The tensors to fill come last, and the row has not read them. */
static bool has_outs(const Call *call, int count)
{
    static const char *const names[] = {
        "out",
        "out0",
        "out1",
        "out2",
        "output",
        "values",
        "indices",
        "min",
        "max",
        "min_indices",
        "max_values",
        "U",
        "S",
        "V",
        "Vh",
        "Q",
        "R",
        "eigvals",
        "eigvecs",
        "solution",
        "residuals",
        "rank",
        "singular_values",
    };
    if (count == 0 || count > call->count)
        return false;
    for (int i = call->count - count; i < call->count; i++)
        if (call->was_read[i] || !argument_is_tensor(call->arguments[i]) ||
            !is_among(call->arguments[i].name, names, COUNT_OF(names)))
            return false;
    return count > 1 || !strncmp(call->arguments[call->count - 1].name, "out", 3);
}

static Argument finish_outs(Call *call, Argument result)
{
    if (result.kind != ARGUMENT_LIST)
        return finish_out(call, arg_at(call, call->count - 1), result);
    result = argument_list(call->builder, result.count, result.items);
    for (int i = 0; i < result.count; i++)
        result.items[i] =
            finish_out(call, arg_at(call, call->count - result.count + i), result.items[i]);
    return result;
}

/* No run gets to a use of such a value. */
static void refute_unused(const Call *call, int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        if (arguments[i].kind == ARGUMENT_UNUSED)
            ir_refute(call->builder, CHECK_PATH, "it uses a value that this path does not give");
        if (arguments[i].kind == ARGUMENT_LIST)
            refute_unused(call, arguments[i].count, arguments[i].items);
    }
}

Argument operator_apply(Call *call)
{
    Context *context = call->builder->context;
    Form form;
    call->row = operator_find(call->name, &form);
    if (!call->row)
        fail(context, "this needs %s, which is not supported", call->name);
    call->was_read = NEW_ARRAY(context, bool, call->count);
    if (!call->row->takes_unused)
        refute_unused(call, call->count, call->arguments);

    Argument result = operands_adapt_and_run(call);
    if (form == FORM_IN_PLACE)
        result = finish_in_place(call, result);
    else if (has_outs(call, result.kind == ARGUMENT_LIST ? result.count : 1))
        result = finish_outs(call, result);
    else if (form == FORM_COPY)
        result = make_fresh(call, result, FORMAT_CONTIGUOUS);
    else if (!call->row->aliases)
        result = make_fresh(call, result, call->row->format);
    refuse_unread_arguments(call);
    return argument_named(NULL, result);
}

Argument call_operator(Call *call, const char *name, int count, const Argument *arguments)
{
    Call inner = *call;
    inner.name = name;
    inner.count = count;
    inner.arguments = argument_list(call->builder, count, arguments).items;
    return operator_apply(&inner);
}

int64_t call_observed(const Call *call, int which)
{
    const Attributes *observed = &call->node->attributes;
    if (observed->size_count != 2 || !size_is_constant(observed->sizes[which]))
        return 0;
    return max_int(min_int(observed->sizes[which]->value, INT32_MAX), 0);
}

static bool is_used_from(const Node *node, const Region *region, const Value *value);

static bool is_used_in(int count, const Argument *arguments, const Value *value)
{
    for (const Argument *a = arguments; a < arguments + count; a++)
        if ((a->kind == ARGUMENT_VALUE && a->value == value) ||
            (a->kind == ARGUMENT_LIST && a->count && is_used_in(a->count, a->items, value)) ||
            (a->kind == ARGUMENT_REGION && is_used_from(a->region->first, a->region, value)))
            return true;
    return false;
}

static bool is_used_from(const Node *node, const Region *region, const Value *value)
{
    for (; node; node = node->next)
        if (node->attributes.argument_count &&
            is_used_in(node->attributes.argument_count, node->attributes.arguments, value))
            return true;
    for (int i = 0; i < region->yields.count; i++)
        if (region->yields.items[i] == value)
            return true;
    return false;
}

bool call_result_is_used(const Call *call, int index)
{
    const Node *node = call->node;
    if (call->name != node->attributes.name || call_has_effect(node))
        return true; /* It is a step of another operator, or fills an `out`. */
    return index < node->result_count &&
           is_used_from(node->next, node->parent, node->results[index]);
}

void call_observe(Call *call, Size symbol)
{
    const Attributes *observed = &call->node->attributes;
    if (symbol->kind != SIZE_SYMBOL || !symbol->symbol->location || observed->size_count != 2 ||
        !size_is_constant(observed->sizes[0]) || !size_is_constant(observed->sizes[1]))
        return;
    int64_t largest = max_int(observed->sizes[1]->value, -INT64_MAX);
    symbol->symbol->has_example = true;
    symbol->symbol->example = observed->sizes[0]->value;
    /* A count of elements has a proved bound, which a guess must not replace. */
    Range range = symbol->symbol->range;
    if (range.low >= 0 && range.high < INT32_MAX)
        return;
    symbol->symbol->observed = max_int(largest, -largest);
    symbol->symbol->cap =
        size_guess_cap((double)symbol->symbol->observed * call->builder->program->growth);
}
