/* Checks what --stream names, finds which hops fit the model's strides, and runs the steps that
 * make a stream: follow the signals, time them, plan their rings, and build the functions. */
#include "stream/stream.h"

#include "import/tensors.h"
#include "ir/endless.h"
#include "passes/bind.h"
#include "passes/passes.h"
#include "stream/signals.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_HOP = 1 << 24 };

static int streamed_entry(const Program *program, const StreamOptions *options)
{
    require_input(program, "--stream", options->items[0].name);
    int entry = 0;
    while (input_named(program->functions.items[entry], options->items[0].name) < 0)
        entry++;
    return entry;
}

static Feed feed_for(const Program *program, const Function *function, StreamedInput given)
{
    Context *context = program->context;
    context->subject = NULL;
    require_input(program, "--stream", given.name);
    context->subject = "--stream";
    int input = input_named(function, given.name);
    if (input < 0)
        fail(context, "entry point '%s' has no input '%s', and only one can be streamed",
             function->name, given.name);
    Port port = function->inputs.items[input];
    const Value *value = function->body->parameters.items[input];
    int rank = value->shape.rank - (port.kind == PORT_COMPLEX);
    if (given.axis < -rank || given.axis >= rank)
        fail(context, "input '%s' is %s, which has no axis %" PRId64, given.name,
             port_type_text(context, port, value), given.axis);
    if (given.hop > LONGEST_HOP)
        fail(context, "a hop can be at most %d steps", LONGEST_HOP);
    return (Feed){input, (int)(given.axis < 0 ? given.axis + rank : given.axis), given.hop};
}

static Size length_of(const Function *function, Feed feed)
{
    return function->body->parameters.items[feed.input]->shape.dims[feed.axis];
}

static bool is_in_a_length(const Program *program, const Function *function,
                           const StreamOptions *options, Size symbol)
{
    for (int i = 0; i < options->count; i++)
        if (size_contains(length_of(function, feed_for(program, function, options->items[i])),
                          symbol))
            return true;
    return false;
}

static bool is_in_streamed_input(const Function *function, const StreamOptions *options,
                                 Size symbol)
{
    for (int i = 0; i < options->count; i++) {
        const Shape *shape =
            &function->body->parameters.items[input_named(function, options->items[i].name)]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (size_contains(shape->dims[axis], symbol))
                return true;
    }
    return false;
}

/* The user's bound, or else the example's size, or else the least that is not 0. */
static int64_t fixed_value(const Symbol *symbol, const SettingList *bounds)
{
    for (int i = 0; i < bounds->count; i++)
        if (!strcmp(bounds->items[i].name, symbol->name))
            return symbol->range.high;
    return symbol->has_example ? symbol->example : max_int(symbol->range.low, 1);
}

/* Another entry point that has the same size keeps its bound. */
static void lift_bound(Model *model, Function *function, int index)
{
    const Program *program = model->program;
    Size symbol = function->symbols.items[index];
    int users = 0;
    for (int f = 0; f < program->functions.count; f++)
        for (int i = 0; i < program->functions.items[f]->symbols.count; i++)
            users += program->functions.items[f]->symbols.items[i] == symbol;
    if (users == 1) {
        size_make_endless(symbol);
        return;
    }
    Size own = size_symbol(program->context, symbol->symbol->name, symbol->symbol->range);
    size_make_endless(own);
    own->symbol->has_example = symbol->symbol->has_example;
    own->symbol->example = symbol->symbol->example;
    replace_input_size(model, function, index, own);
}

void open_streams(Model *model, const StreamOptions *options, const SettingList *bounds)
{
    Program *program = model->program;
    if (!options->count || program->stage != STAGE_CALLS)
        return;
    Function *function = program->functions.items[streamed_entry(program, options)];
    for (int i = function->symbols.count - 1; i >= 0; i--) {
        Size symbol = function->symbols.items[i];
        if (is_in_a_length(program, function, options, symbol))
            lift_bound(model, function, i);
        else if (is_in_streamed_input(function, options, symbol))
            replace_input_size(
                model, function, i,
                size_constant(program->context, fixed_value(symbol->symbol, bounds)));
    }
    program->context->subject = NULL;
}

static Length *length_for(Stream *s, Size symbol)
{
    for (int i = 0; i < s->lengths.count; i++)
        if (s->lengths.items[i].symbol == symbol)
            return &s->lengths.items[i];
    PUSH(s->context, s->lengths, (Length){symbol, 0, INT64_MIN, INT64_MAX});
    return &s->lengths.items[s->lengths.count - 1];
}

/* An input is as long as scale * symbol + offset. */
static void add_length(Stream *s, Feed feed)
{
    Size dim = length_of(s->whole, feed);
    const char *name = s->whole->inputs.items[feed.input].name;
    bool is_sum = dim->kind == SIZE_SUM && dim->count == 1;
    Size symbol = is_sum ? dim->operands[0] : dim;
    int64_t scale = is_sum ? dim->coefficients[0] : 1, offset = is_sum ? dim->value : 0;
    if (symbol->kind != SIZE_SYMBOL || scale < 1)
        fail(s->context, "the length of input '%s' is %s, but must grow with one size", name,
             size_text(dim));
    if (size_range(symbol).high < INT32_MAX - 1) /* passes have relied on it */
        fail(s->context,
             "the model's own checks limit input '%s' to %" PRId64 " steps, and a sequence has no "
             "limit. Give the axis a fixed length to stream a window",
             name, size_range(dim).high);
    if (feed.hop % scale) {
        s->misfit = s->whole->body->first;
        s->misfit_factor = scale / common_divisor(scale, feed.hop);
        return;
    }
    Length *length = length_for(s, symbol);
    if (length->step && length->step != feed.hop / scale)
        fail(s->context,
             "input '%s' is %s long, so its hop must keep the same proportion to the others'", name,
             size_text(dim));
    length->step = feed.hop / scale;
    length->first =
        max_int(length->first, offset > 0 ? -(offset / scale) : divide_up(-offset, scale));
    length->most_rest = length->step - ((length->first * scale + offset) % scale != 0);
}

static void check_other_inputs(const Stream *s)
{
    for (int i = 0; i < s->whole->inputs.count; i++) {
        const Value *input = s->whole->body->parameters.items[i];
        int streamed = NO_AXIS;
        for (int k = 0; k < s->feeds.count; k++)
            streamed = s->feeds.items[k].input == i ? s->feeds.items[k].axis : streamed;
        const char *name = s->whole->inputs.items[i].name;
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (axis != streamed && has_length(s, input->shape.dims[axis]))
                fail(s->context,
                     streamed == NO_AXIS
                         ? "input '%s' is as long as the signal along axis %d, so stream it too"
                         : "input '%s' is as long as the signal along axis %d too",
                     name, axis);
        if (streamed == NO_AXIS && is_sequence(s) && s->whole->inputs.items[i].is_written)
            fail(s->context, "the model writes to input '%s' once for a whole signal", name);
        *note_for(s, input) =
            (Note){.is_streamed = streamed != NO_AXIS, .varies = streamed == NO_AXIS};
    }
}

/* The signals if each hop were times / over of what it is. */
static Stream follow(const Stream *given, int64_t times, int64_t over)
{
    Stream s = {.context = given->context,
                .program = given->program,
                .whole = given->whole,
                .notes = NEW_ARRAY(given->context, Note, given->program->value_count),
                .node_signals = table_new(given->context)};
    for (int i = 0; i < given->feeds.count; i++) {
        Feed feed = given->feeds.items[i];
        feed.hop = feed.hop / over * times;
        PUSH(s.context, s.feeds, feed);
        if (!size_is_constant(length_of(s.whole, feed)) && !s.misfit)
            add_length(&s, feed);
    }
    if (s.misfit)
        return s;
    check_other_inputs(&s);
    (is_sequence(&s) ? follow_sequence : follow_window)(&s);
    return s;
}

static Drift drift_over(Size size, Size symbol, int64_t low, int64_t high)
{
    Probe probe = {.slot = NO_AXIS, .length_count = 1, .lengths = {{symbol, {low, high}, 1}}};
    return drift_of(&probe, size);
}

/* The least length that may pass the node's check, or that fills a piece such as x[:3]. */
static int64_t least_length(const Node *node, Size symbol)
{
    int64_t least = symbol->symbol->range.low;
    for (int64_t by = LONGEST_HOP; node->op == OP_CHECK && by; by /= 2)
        least += drift_over(node->attributes.size, symbol, least, least + by - 1).high ? 0 : by;
    for (int axis = 0; node->op == OP_MAP && axis < node->results[0]->shape.rank; axis++) {
        Size dim = node->results[0]->shape.dims[axis];
        Drift far = drift_over(dim, symbol, LONGEST_HOP, ENDLESS);
        for (int64_t by = LONGEST_HOP; far.low == far.high && by; by /= 2)
            least +=
                drift_over(dim, symbol, least + by - 1, least + by - 1).high < far.low ? by : 0;
    }
    return least;
}

/* Sizes such as max(length - 2, 0) become plain once the signals that are too short are ruled out.
 */
static void rule_out_short_signals(const Stream *s)
{
    bool has_narrowed = false;
    for (const Length *l = s->lengths.items; l < s->lengths.items + s->lengths.count; l++) {
        FOR_EACH_NODE (node, s->whole->body) {
            int64_t least = least_length(node, l->symbol);
            if (least > l->symbol->symbol->range.low && least < LONGEST_HOP) {
                size_narrow(l->symbol, (Range){least, INT64_MAX});
                has_narrowed = true;
            }
        }
    }
    if (has_narrowed)
        simplify(s->program);
}

static void check_feeds(const Stream *s)
{
    bool is_window = size_is_constant(length_of(s->whole, s->feeds.items[0]));
    if (s->feeds.count > MOST_STREAMED)
        fail(s->context, "at most %d inputs can be streamed", MOST_STREAMED);
    for (const Feed *feed = s->feeds.items; feed < s->feeds.items + s->feeds.count; feed++) {
        const char *name = s->whole->inputs.items[feed->input].name;
        Size length = length_of(s->whole, *feed);
        for (const Feed *other = s->feeds.items; other < feed; other++)
            if (other->input == feed->input)
                fail(s->context, "input '%s' is named twice", name);
        if (size_is_constant(length) != is_window)
            fail(s->context,
                 "input '%s' has a %s length and '%s' has not, but all must be windows or all "
                 "sequences",
                 name, is_window ? "dynamic" : "fixed",
                 s->whole->inputs.items[s->feeds.items[0].input].name);
        if (is_window && feed->hop > length->value)
            fail(s->context,
                 "a hop of %" PRId64 " is longer than the window of input '%s', %" PRId64,
                 feed->hop, name, length->value);
    }
}

/* The hops keep their proportions, so they are `multiple` times the least that do. A window needs
 * no more than the strides of the layers in which anything would be left to reuse. */
static void check_hop(const Stream *s, int64_t multiple)
{
    const Feed *first = s->feeds.items;
    Size length = length_of(s->whole, *first);
    int64_t unit = 1, best_unit = 1, least = first->hop / multiple;
    int64_t longest = size_is_constant(length) ? length->value / 2 : LONGEST_HOP;
    double best = 0;
    for (;;) {
        Stream tried = follow(s, unit, multiple);
        double work = size_is_constant(length) ? reused_work(&tried) : best + 1;
        best_unit = work > best ? unit : best_unit;
        best = work > best ? work : best;
        if (!tried.misfit || tried.misfit_factor > longest / least / unit)
            break;
        unit *= tried.misfit_factor;
    }
    if (size_is_constant(length) && (multiple % best_unit == 0 || best <= reused_work(s)))
        return;
    int64_t fitting = best_unit * least, below = max_int(first->hop / fitting, 1) * fitting;
    s->context->location = s->misfit->location;
    const char *problem = format_string(
        s->context,
        "a hop of %" PRId64 " does not fit the model's strides, from this layer on. Multiples of "
        "%" PRId64 " do, such as %" PRId64 " or %" PRId64,
        first->hop, fitting, below, below + fitting);
    if (multiple % best_unit == 0)
        fail(s->context, "no hop of up to %d steps fits this layer's stride", LONGEST_HOP);
    if (!size_is_constant(length) || reused_work(s) == 0)
        fail(s->context, "%s", problem);
    warn(s->context, "%s. As it is, these layers are computed whole in every call", problem);
}

void cut_streams(Model *model, const StreamOptions *options)
{
    Program *program = model->program;
    Context *context = program->context;
    if (!options->count || model->stream)
        return;
    int entry = streamed_entry(program, options);
    Stream given = {
        .context = context, .program = program, .whole = program->functions.items[entry]};
    int64_t multiple = 0;
    for (int i = 0; i < options->count; i++) {
        PUSH(context, given.feeds, feed_for(program, given.whole, options->items[i]));
        multiple = common_divisor(options->items[i].hop, multiple);
    }
    check_feeds(&given);
    for (int i = 0; i < given.whole->symbols.count; i++)
        if (is_in_a_length(program, given.whole, options, given.whole->symbols.items[i]))
            length_for(&given, given.whole->symbols.items[i]);
    rule_out_short_signals(&given);
    straighten_loops(&given);
    context->subject = "--stream";
    Stream s = follow(&given, 1, 1);
    if (s.misfit)
        check_hop(&s, multiple);
    for (int i = 0; is_sequence(&s) && i < program->functions.count; i++)
        if (!strcmp(program->functions.items[i]->name, FINISH_ENTRY))
            fail(context, "the model already has an entry point '" FINISH_ENTRY "'");
    if (is_sequence(&s))
        time_signals(&s);
    plan_stream(&s);
    prime_rings(&s);
    model->stream = describe_stream(&s, entry, program->functions.count);
    Function *functions[PHASE_COUNT] = {0};
    build_entries(&s, functions);
    program->functions.items[entry] = functions[PHASE_STEP];
    if (functions[PHASE_FINISH])
        PUSH(context, program->functions, functions[PHASE_FINISH]);
    model->examples.count = 0; /* their inputs are whole signals */
    context->subject = NULL;
    simplify(program);
    lay_out_state(program);
}
