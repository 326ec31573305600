/* Describes a stream as JSON, which the report shows and a dump keeps, and reads that back for the
 * header and the commands. */
#include "formats/json_fields.h"
#include "stream/signals.h"
#include "stream/stream.h"

#include <math.h>

/* The operations of a layer over its whole length, roughly; 0 for what only moves data. */
static double work_of(const Stream *s, const Node *node)
{
    if (node->op != OP_CONTRACT && node->op != OP_FFT && node->op != OP_REDUCE &&
        node->op != OP_ELEMENTWISE && node->op != OP_LOOP)
        return 0;
    double work = 0;
    if (node->op == OP_LOOP) {
        FOR_EACH_NODE (inner, node->regions[0])
            work += work_of(s, inner);
        Size passes = node->attributes.size;
        return passes && size_is_constant(passes) ? work * (double)passes->value : work;
    }
    const Value *x =
        node->op == OP_REDUCE || node->op == OP_FFT ? node->operands[0] : node->results[0];
    Size count = shape_count(s->context, &x->shape);
    for (int i = 0; node->op == OP_CONTRACT && i < node->attributes.size_count; i++)
        count = size_mul(count, node->attributes.sizes[i]);
    work = (double)size_range(count).low;
    if (node->op == OP_FFT) {
        Size length = x->shape.dims[node->results[0]->shape.rank - 2];
        work *= 2 * log2(fmax((double)size_range(length).low, 2));
    }
    return work;
}

double reused_work(const Stream *s)
{
    double work = 0;
    for (int i = s->feeds.count; i < s->signals.count; i++) {
        const Signal *signal = s->signals.items[i];
        if (signal->is_streamed && signal->node->op != OP_ELEMENTWISE)
            work += work_of(s, signal->node);
    }
    return work;
}

static int64_t computed_columns(const Signal *signal)
{
    int64_t columns = 0;
    for (int i = 0; i < signal->computed[PHASE_STEP].count; i++)
        columns += span_length(signal->computed[PHASE_STEP].items[i]);
    return columns;
}

static json_t *ascii(Context *context, const char *text)
{
    char *copy = format_string(context, "%s", text ? text : "");
    for (char *at = copy; *at; at++)
        *at = *at & 0x80 ? '?' : *at;
    return json_string(copy);
}

static json_t *describe_layer(const Stream *s, const Node *node, const Signal *signal)
{
    const Location *at = node->location ? node->location : &(Location){0};
    json_t *layer = json_pack("{ss so so si sb}", "operation", op_info(node->op)->name, "module",
                              ascii(s->context, at->module), "code", ascii(s->context, at->code),
                              "line", at->line, "moves", signal != NULL);
    if (signal)
        json_object_update_new(layer,
                               json_pack("{sI sI}", "columns", (json_int_t)signal->length->value,
                                         "computed", (json_int_t)computed_columns(signal)));
    return layer;
}

static void describe_reuse(const Stream *s, json_t *stream)
{
    json_t *layers = json_array();
    double whole = 0, done = 0;
    FOR_EACH_NODE (node, s->whole->body) {
        double work = work_of(s, node);
        if (work == 0 || !note_for(s, node->results[0])->is_streamed)
            continue;
        const Signal *signal = signal_of(s, node->results[0]);
        whole += work;
        done +=
            signal ? work * (double)computed_columns(signal) / (double)signal->length->value : work;
        if (node->op != OP_ELEMENTWISE)
            json_array_append_new(layers, describe_layer(s, node, signal));
    }
    json_object_set_new(stream, "reused", json_real(whole > 0 ? 1 - done / whole : 0));
    json_object_set_new(stream, "layers", layers);
}

static json_t *describe_port(const Stream *s, const Value *value, bool is_input)
{
    const Signal *signal = signal_of(s, value);
    if (!signal || (!is_input && !is_sequence(s)))
        return json_null();
    json_t *port = json_pack("{si sI}", "axis", signal->axis, "hop", (json_int_t)signal->step);
    if (!is_sequence(s))
        json_object_set_new(port, "window", json_integer(signal->length->value));
    if (!is_input) {
        Probe far = probe_after(s, NULL, FAR_HOPS);
        int64_t given = FAR_HOPS * signal->step + sink_span(signal, PHASE_STEP).begin;
        json_object_set_new(port, "delay",
                            json_integer(drift_of(&far, signal->length).low - given));
    }
    return port;
}

json_t *describe_stream(const Stream *s, int entry, int finish_entry)
{
    json_t *inputs = json_array(), *outputs = json_array();
    const Region *body = s->whole->body;
    for (int i = 0; i < body->parameters.count; i++)
        json_array_append_new(inputs, describe_port(s, body->parameters.items[i], true));
    for (int i = 0; i < body->yields.count; i++)
        json_array_append_new(outputs, describe_port(s, body->yields.items[i], false));
    json_t *stream = json_pack("{ss si so so}", "kind", is_sequence(s) ? "sequence" : "window",
                               "entry", entry, "inputs", inputs, "outputs", outputs);
    if (is_sequence(s))
        json_object_set_new(stream, "finish_entry", json_integer(finish_entry));
    else
        describe_reuse(s, stream);
    return keep_json(s->context, stream);
}

static int64_t number_at(const json_t *object, const char *key, int64_t otherwise)
{
    const json_t *number = json_object_get(object, key);
    return number ? json_integer_value(number) : otherwise;
}

int stream_entry(const Model *model)
{
    return (int)number_at(model->stream, "entry", -1);
}

int stream_finish_entry(const Model *model)
{
    return (int)number_at(model->stream, "finish_entry", -1);
}

static StreamPort port_at(const Model *model, const char *side, int number)
{
    const json_t *port = json_array_get(json_object_get(model->stream, side), (size_t)number);
    return (StreamPort){(int)number_at(port, "axis", NO_AXIS), number_at(port, "hop", 0),
                        number_at(port, "window", 0), number_at(port, "delay", 0)};
}

StreamPort stream_input(const Model *model, int input)
{
    return port_at(model, "inputs", input);
}

StreamPort stream_output(const Model *model, int output)
{
    return port_at(model, "outputs", output);
}
