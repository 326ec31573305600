/* Makes the first function's float inputs and outputs i8, with their grids written on the ports. */
#include "quantize/quantizer.h"

#include "import/tensors.h"

static bool is_converted(const Quantizer *q, Port port, const Value *value, const char *role)
{
    Context *context = q->program->context;
    if (!dtype_is_float(value->dtype))
        return false;
    context->location = NULL;
    if (port.kind != PORT_TENSOR || value->dtype != DTYPE_F32 || port.is_written)
        fail(context, "--integer-io needs read-only float32 tensors, but %s '%s' is %s%s", role,
             port.name, port.is_written ? "a mutated " : "", port_type_text(context, port, value));
    if (!statistics_are_finite(note_of(q, value)->statistics) ||
        statistics_are_constant(note_of(q, value)->statistics))
        fail(context,
             "--integer-io finds no range for %s '%s', which over the calibration samples is "
             "constant or not finite",
             role, port.name);
    return true;
}

static void write_grid(Port *port, Grid grid)
{
    port->scale = (float)grid.scale;
    port->zero_point = grid.zero;
}

static void start_input(Quantizer *q, Function *function, int index)
{
    Region *body = function->body;
    Value *old = body->parameters.items[index];
    Note *note = note_of(q, old);
    Form form = {region_add_parameter(q->program, body, DTYPE_I8, old->shape),
                 choose_byte_grid(note->statistics)};
    body->parameters.items[index] = body->parameters.items[--body->parameters.count];
    write_grid(&function->inputs.items[index], form.grid);
    note->is_integral = true;
    note->is_fine = false;
    give_form(q, old, FORM_BYTES, form);
    value_replace(old, note->replacement);
}

/* The largest outputs are those that a caller looks for, so none that was seen is clipped. */
static void keep_whole_range(Quantizer *q, Value *output)
{
    while (output->node && (is_move(output->node) || is_pick(output->node)) &&
           statistics_are_finite(note_of(q, output->node->operands[0])->statistics)) {
        Extent extent = extent_of(note_of(q, output)->statistics);
        note_of(q, output)->byte_grid = byte_grid_between(extent.low, extent.high);
        output = output->node->operands[0];
    }
    Extent extent = extent_of(note_of(q, output)->statistics);
    note_of(q, output)->byte_grid = byte_grid_between(extent.low, extent.high);
}

void start_integer_ports(Quantizer *q)
{
    Function *function = q->program->functions.items[0];
    const Region *body = function->body;
    for (int i = 0; i < function->inputs.count; i++)
        if (is_converted(q, function->inputs.items[i], body->parameters.items[i], "input"))
            start_input(q, function, i);
    for (int i = 0; i < function->outputs.count; i++)
        if (is_converted(q, function->outputs.items[i], body->yields.items[i], "output"))
            keep_whole_range(q, body->yields.items[i]);
}

void finish_integer_ports(Quantizer *q)
{
    Function *function = q->program->functions.items[0];
    for (int i = 0; i < function->outputs.count; i++) {
        Value **output = &function->body->yields.items[i];
        if ((*output)->dtype != DTYPE_F32)
            continue;
        Form form = form_of(q, *output, FORM_BYTES);
        *output = form.integers;
        write_grid(&function->outputs.items[i], form.grid);
    }
}
