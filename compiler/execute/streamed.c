#include "execute/streamed.h"

#include "stream/signal_arrays.h"

#include <inttypes.h>

typedef struct {
    Executor base;
    Executor *streamed;
    const Model *model;
} Unstreamed;

static const Function *step_of(const Model *model)
{
    return model->program->functions.items[stream_entry(model)];
}

int64_t count_hops(Context *context, const Model *model, const Array *signals)
{
    const Function *step = step_of(model);
    int64_t count = -1;
    for (int i = 0, first = 0; i < step->inputs.count; i++) {
        StreamPort port = stream_input(model, i);
        if (port.axis == NO_AXIS)
            continue;
        int64_t own = signals[i].dims[port.axis] / port.hop;
        if (count >= 0 && own != count)
            fail(context, "input '%s' holds %" PRId64 " hops, but input '%s' holds %" PRId64,
                 step->inputs.items[first].name, count, step->inputs.items[i].name, own);
        count = own;
        first = i;
    }
    if (count >= INT32_MAX)
        fail(context, "the signal has %" PRId64 " hops, and the limit is %d", count, INT32_MAX - 1);
    return count;
}

static Array *run_from(Executor *executor, Context *call, const Model *model, int entry,
                       const Array *signals, int64_t hop)
{
    const Function *step = step_of(model);
    Array *inputs = duplicate(call, signals, (size_t)step->inputs.count, sizeof(Array));
    for (int i = 0; i < step->inputs.count; i++) {
        StreamPort port = stream_input(model, i);
        if (port.axis != NO_AXIS)
            inputs[i] = array_steps(call, &signals[i], port.axis, hop * port.hop,
                                    min_int(port.hop, signals[i].dims[port.axis] - hop * port.hop));
    }
    Array *outputs = NEW_ARRAY(call, Array, step->outputs.count);
    executor->run(executor, call, entry, inputs, outputs);
    return outputs;
}

Array *run_hop(Executor *executor, Context *call, const Model *model, const Array *signals,
               int64_t hop)
{
    return run_from(executor, call, model, stream_entry(model), signals, hop);
}

static void run_sequence(const Unstreamed *self, Context *call, const Array *signals,
                         Array *outputs)
{
    const Model *model = self->model;
    int count = (int)count_hops(call, model, signals), output_count = step_of(model)->outputs.count;
    Array *pieces = NEW_ARRAY(call, Array, (int64_t)output_count * (count + 1));
    for (int hop = 0; hop <= count; hop++) {
        int entry = hop < count ? stream_entry(model) : stream_finish_entry(model);
        const Array *given = run_from(self->streamed, call, model, entry, signals, hop);
        for (int i = 0; i < output_count; i++)
            outputs[i] = pieces[(int64_t)i * (count + 1) + hop] = given[i];
    }
    for (int i = 0; i < output_count; i++)
        if (stream_output(model, i).axis != NO_AXIS)
            outputs[i] = arrays_joined(call, count + 1, &pieces[(int64_t)i * (count + 1)],
                                       stream_output(model, i).axis);
}

/* Zeros go before the signals, as before any stream, so that they end with a hop. */
static void run_window(const Unstreamed *self, Context *call, const Array *given, Array *outputs)
{
    const Model *model = self->model;
    const Function *step = step_of(model);
    Array *signals = duplicate(call, given, (size_t)step->inputs.count, sizeof(Array));
    int64_t count = 1;
    for (int i = 0; i < step->inputs.count; i++) {
        StreamPort port = stream_input(model, i);
        if (port.axis != NO_AXIS)
            count = max_int(count, divide_up(given[i].dims[port.axis], port.hop));
    }
    for (int i = 0; i < step->inputs.count; i++) {
        StreamPort port = stream_input(model, i);
        if (port.axis != NO_AXIS)
            signals[i] = array_steps(call, &given[i], port.axis,
                                     given[i].dims[port.axis] - count * port.hop, count * port.hop);
    }
    for (int64_t hop = 0; hop < count; hop++) {
        const Array *latest = run_hop(self->streamed, call, model, signals, hop);
        for (int i = 0; i < step->outputs.count; i++)
            outputs[i] = latest[i];
    }
}

static void run(Executor *base, Context *call, int function, Array *inputs, Array *outputs)
{
    const Unstreamed *self = (Unstreamed *)base;
    if (function != stream_entry(self->model))
        self->streamed->run(self->streamed, call, function, inputs, outputs);
    else if (stream_finish_entry(self->model) >= 0)
        run_sequence(self, call, inputs, outputs);
    else
        run_window(self, call, inputs, outputs);
}

static void reset(Executor *base)
{
    Executor *streamed = ((Unstreamed *)base)->streamed;
    streamed->reset(streamed);
}

Executor *unstreamed_executor(Executor *executor, const Model *model)
{
    if (!model->stream)
        return executor;
    Unstreamed *self = NEW(model->program->context, Unstreamed);
    *self = (Unstreamed){{run, reset, executor->seed}, executor, model};
    return &self->base;
}
