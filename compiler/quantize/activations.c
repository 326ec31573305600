/* Gives activations their integer forms, on demand from what reads them. What only moves or picks
 * elements is done on the form of its source. Anything else gets a calibrated grid.
 *
 * Once an integral value has its own form, all its uses read that, so no float copy is stored. */
#include "quantize/quantizer.h"

#include "quantize/float_bits.h"

#include <math.h>

Value *low_byte_of(Builder *b, Value *x)
{
    return ir_cast(b, ir_elementwise(b, ELEMENT_BITCAST, DTYPE_I32, &x), DTYPE_I8);
}

Value *round_to_int8(Builder *b, Value *x, int zero)
{
    return low_byte_of(b, ir_binary_number(b, ELEMENT_ADD, x, ROUNDING_BIAS + zero));
}

IntegerRange range_of(Grid grid)
{
    int32_t most = (1 << grid.bits) - 1;
    return grid.bits == BYTE_BITS
               ? integer_range(DTYPE_I8, grid.zero)
               : (IntegerRange){grid.bits == HALF_BITS ? DTYPE_I16 : DTYPE_I32, 0, -most, most};
}

Value *steps_of(Builder *b, Form form)
{
    return ir_binary_number(b, ELEMENT_SUB, ir_cast(b, form.integers, DTYPE_I32), form.grid.zero);
}

/* After the value, and after the forms that it has so far. */
static Builder builder_after(const Quantizer *q, const Value *value)
{
    const Note *note = note_of(q, value);
    const Node *last = note->last ? note->last : value->node;
    Builder b = builder_at_end(q->program, note->region);
    b.before = last ? last->next : note->region->first;
    return b;
}

static void note_last(Note *note, const Builder *b)
{
    note->last = b->before ? b->before->previous : b->region->last;
}

static Value *dequantize(const Quantizer *q, Builder *b, Form form)
{
    if (form.grid.bits != BYTE_BITS && q->options->avoids_floats)
        return float_from_integer(b, steps_of(b, form),
                                  ir_integer(b, DTYPE_I32, ilogb(form.grid.scale)));
    Value *steps =
        ir_binary_number(b, ELEMENT_SUB, ir_cast(b, form.integers, DTYPE_F32), form.grid.zero);
    return ir_binary_number(b, ELEMENT_MUL, steps, form.grid.scale);
}

void give_form(Quantizer *q, Value *value, Width width, Form form)
{
    Note *note = note_of(q, value);
    note->forms[width] = form;
    if (!note->is_integral || width != note->is_fine || value_is(value, OP_MAP) ||
        (note->is_output && !note->is_fine && value->node))
        return;
    Builder b = builder_after(q, value);
    note->replacement = dequantize(q, &b, form);
    note_last(note, &b);
}

static Form form_at_most(Quantizer *q, Value *value, Width width)
{
    return width == FORM_WIDE ? own_form(q, value) : form_of(q, value, FORM_BYTES);
}

static Form move_integers(Quantizer *q, Builder *b, const Node *node, Width width)
{
    Form source = form_at_most(q, node->operands[0], width);
    const Attributes *a = &node->attributes;
    if (is_pick(node))
        return (Form){ir_reduce(b, a->element, source.integers, a->axes), source.grid};
    IntegerRange range = range_of(source.grid);
    bool is_lowest = node->operand_count > 1 && node->operands[1]->node->attributes.scalar.real < 0;
    Value *padding = ir_integer(b, range.dtype, is_lowest ? range.low : range.zero);
    return (Form){ir_map_or(b, source.integers, node->results[0]->shape, a->maps[0], padding),
                  source.grid};
}

/* Each part is brought to the grid of the whole. */
static Value *join_integers(Quantizer *q, Builder *b, const Value *joined, Grid grid)
{
    if (value_is(joined, OP_UNDEFINED))
        return ir_undefined(b, range_of(grid).dtype, joined->shape);
    const Node *node = joined->node;
    Value *base = join_integers(q, b, node->operands[0], grid);
    return ir_scatter(b, base, requantize(q, b, node->operands[1], grid), node->attributes.maps[0],
                      SCATTER_REPLACE, 0, NULL, NULL);
}

static Value *choose_integers(Quantizer *q, Builder *b, const Node *node, Grid grid)
{
    Value *operands[3] = {node->operands[0]};
    for (int i = node->operand_count - 2; i < node->operand_count; i++)
        operands[i] = requantize(q, b, node->operands[i], grid);
    return ir_elementwise(b, node->attributes.element, range_of(grid).dtype, operands);
}

/* What a recurrent layer reads at each step is stored for the whole sequence, so it gets i16. */
static Grid grid_for(const Note *note, Width width)
{
    if (width == FORM_WIDE)
        return choose_wide_grid(note->statistics,
                                note->is_gate && note->is_read_in_loop ? HALF_BITS : WORD_BITS);
    return note->byte_grid.scale ? note->byte_grid : choose_byte_grid(note->statistics);
}

static Form build_form(Quantizer *q, Builder *b, Value *value, Width width)
{
    const Note *note = note_of(q, value);
    const Node *node = note->is_integral ? value->node : NULL;
    if (node && (is_move(node) || is_pick(node)))
        return move_integers(q, b, node, width);
    if (node && collected_part(q, value))
        return collect_integers(q, value, form_at_most(q, collected_part(q, value), width));
    Grid grid = grid_for(note, width);
    if (note->is_integral && note->forms[FORM_WIDE].integers)
        return (Form){requantize(q, b, value, grid), grid};
    if (node && note->source)
        return look_up_curve(q, b, value, width);
    if (node && node->op == OP_SCATTER)
        return (Form){join_integers(q, b, value, grid), grid};
    if (node && is_choice(value))
        return (Form){choose_integers(q, b, node, grid), grid};
    return (Form){compute_on_grid(q, b, value, grid), grid};
}

Form form_of(Quantizer *q, Value *value, Width width)
{
    Note *note = note_of(q, value);
    if (note->forms[width].integers)
        return note->forms[width];
    if (width == FORM_BYTES && note->is_integral && note->is_fine &&
        (note->source || (note->uses > 1 && !value_is(value, OP_MAP) && !value_is(value, OP_LOOP))))
        form_of(q, value, FORM_WIDE);
    Builder b = builder_after(q, value);
    const Location *outer = b.context->location;
    b.context->location = value->node ? value->node->location : outer;
    Form form = build_form(q, &b, value, width);
    note_last(note, &b);
    give_form(q, value, width, form);
    b.context->location = outer;
    return form;
}

Form own_form(Quantizer *q, Value *value)
{
    return form_of(q, value, note_of(q, value)->is_fine ? FORM_WIDE : FORM_BYTES);
}
