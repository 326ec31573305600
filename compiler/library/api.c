/* The exported functions that every model has, and the tables of text behind them. */
#include "library/api.h"

#include "support/text.h"

#include <string.h>

static const char *const status_texts[INGOT_STATUS_COUNT] = {
    [INGOT_OK] = "no error",
    [INGOT_SIZE_OUT_OF_BOUNDS] = "a size is out of its bounds",
    [INGOT_SIZE_MISMATCH] = "sizes disagree",
    [INGOT_INDEX_OUT_OF_RANGE] = "an index is out of range",
    [INGOT_DIVISION_BY_ZERO] = "integer division by zero",
    [INGOT_PATH_NOT_TRACED] = "no example took this path",
    [INGOT_ASSERTION_FAILED] = "an assertion failed",
    [INGOT_OUTPUT_TOO_SMALL] = "an output's buffer is too small",
    [INGOT_CANCELLED] = "the run was cancelled",
    [INGOT_CUSTOM_OPERATOR_FAILED] = "a custom operator failed",
    [INGOT_ARENA_TOO_SMALL] = "the arena is too small",
    [INGOT_ARENA_MISALIGNED] = "the arena is not aligned to 64 bytes",
    [INGOT_BAD_STATE] = "the state is missing, short, misaligned, of another layout or not reset",
    [INGOT_BAD_WEIGHTS] = "the weights are missing, short, misaligned or of another layout",
    [INGOT_BAD_ARGUMENT] = "an argument is null or not valid",
    [INGOT_UNSUPPORTED_CPU] = "this CPU cannot run the model",
};

static const int32_t check_statuses[] = {
    [CHECK_SIZE_BOUND] = INGOT_SIZE_OUT_OF_BOUNDS,  [CHECK_SIZE_MISMATCH] = INGOT_SIZE_MISMATCH,
    [CHECK_INDEX] = INGOT_INDEX_OUT_OF_RANGE,       [CHECK_DIVISION] = INGOT_DIVISION_BY_ZERO,
    [CHECK_PATH] = INGOT_PATH_NOT_TRACED,           [CHECK_ASSERTION] = INGOT_ASSERTION_FAILED,
    [CHECK_CAPACITY] = INGOT_OUTPUT_TOO_SMALL,      [CHECK_CANCELLED] = INGOT_CANCELLED,
    [CHECK_STATE_BOUND] = INGOT_SIZE_OUT_OF_BOUNDS, [CHECK_EXTERNAL] = INGOT_CUSTOM_OPERATOR_FAILED,
};

LoopBuilder api_begin_function(Api *api, const char *name, LoopType result, bool is_exported)
{
    if (is_exported)
        name = format_string(api->context, "%s_%s", api->prefix, name);
    LoopBuilder b = loop_function_begin(api->module, name, result);
    b.function->is_exported = is_exported;
    b.function->is_cold = true;
    return b;
}

LoopFunction *api_end_function(LoopBuilder *b, Instruction *result)
{
    loop_return(b, result);
    loop_function_add(b->module, b->function);
    return b->function;
}

int32_t api_outcome(Api *api, int32_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PUSH(api->context, api->texts, format_string_list(api->context, format, arguments));
    va_end(arguments);
    return (api->texts.count - 1) << INGOT_TEXT_SHIFT | status;
}

void api_return_if(LoopBuilder *b, Instruction *condition, Instruction *result)
{
    LoopBuilder taken = loop_if(b, loop_bind(b, condition, (Range){0, 1}), NULL);
    loop_return(&taken, result);
}

Instruction *api_int32(LoopBuilder *b, int64_t value)
{
    return loop_integer(b, TYPE_INT32, value);
}

Instruction *api_compare(LoopBuilder *b, ElementOp op, Instruction *x, int64_t y)
{
    return loop_binary(b, op, x, loop_integer(b, x->type, y));
}

Instruction *api_conclude(Api *api, LoopBuilder *b, Instruction *context, Instruction *outcome)
{
    return CALL_RUNTIME(b, TYPE_INT32, "ingot_conclude", context, loop_data_address(b, api->layout),
                        outcome);
}

Instruction *api_weights(Api *api, LoopBuilder *b)
{
    if (api->library->options->has_weights_file || !api->variant->weights.bytes)
        return loop_integer(b, TYPE_POINTER, 0);
    return api->weights ? loop_data_address(b, api->weights)
                        : loop_symbol_address(b, weights_symbol(api->variant));
}

Instruction *api_arena_need(Api *api, LoopBuilder *b, int entry, Instruction *workers,
                            Instruction *sizes)
{
    LoopFunction *arena = api->variant->compilation->lowered.entries.items[entry].arena;
    Instruction *tensor_bytes = CALL_FUNCTION(b, arena, sizes);
    return CALL_RUNTIME(b, loop_index_type(b), "ingot_arena_need",
                        loop_data_address(b, api->layout), workers, tensor_bytes);
}

/* Only the file's own name is kept, so that a library does not depend on where its source was. */
static int32_t site_outcome(Api *api, const Site *site)
{
    int32_t status = check_statuses[site->kind];
    const char *message = site->message ? site->message : status_texts[status];
    const Location *at = site->location;
    if (at && at->file && (at->line || !at->module || !*at->module)) {
        const char *slash = strrchr(at->file, '/');
        message = format_string(api->context, "%s:%d: %s", slash ? slash + 1 : at->file, at->line,
                                message);
    } else if (at && at->module && *at->module) {
        message = format_string(api->context, "%s: %s", at->module, message);
    }
    if (!site->needs_reset)
        return api_outcome(api, status, "%s", message);
    return api_outcome(api, status | INGOT_NEEDS_RESET, "%s (the model needs a reset)", message);
}

static void add_tables(Api *api)
{
    const Variant *variant = api->variant;
    const Lowered *lowered = &variant->compilation->lowered;
    Text layout = text_new(api->context);
    text_append(&layout, &variant->layout, sizeof variant->layout);
    for (int i = 0; i < variant->spans.count; i++)
        text_append(&layout, &variant->spans.items[i], sizeof(IngotSpan));
    api->layout = loop_data_add(api->module, "api_layout", layout.data, layout.length, 8);

    int32_t *outcomes = NEW_ARRAY(api->context, int32_t, lowered->sites.count + 1);
    for (int i = 0; i < lowered->sites.count; i++)
        outcomes[i + 1] = site_outcome(api, &lowered->sites.items[i]);
    api->outcomes = loop_data_add(api->module, "api_outcomes", outcomes,
                                  (size_t)(lowered->sites.count + 1) * sizeof *outcomes, 4);
}

/* As ingot_text() reads it. */
static Instruction *look_up_text(Api *api, LoopBuilder *b, const char *name, int count,
                                 const char *const *texts, Instruction *number)
{
    Text table = text_new(api->context);
    uint32_t word = (uint32_t)count;
    text_append(&table, &word, sizeof word);
    word = (word + 2) * sizeof word;
    for (int i = 0; i <= count; i++) {
        text_append(&table, &word, sizeof word);
        word += i < count ? (uint32_t)strlen(texts[i]) + 1 : 0;
    }
    for (int i = 0; i <= count; i++) {
        const char *text = i < count ? texts[i] : "unknown";
        text_append(&table, text, strlen(text) + 1);
    }
    api->text_bytes += (int64_t)table.length;
    LoopData *data = loop_data_add(api->module, name, table.data, table.length, sizeof word);
    return CALL_RUNTIME(b, TYPE_POINTER, "ingot_text", loop_data_address(b, data), number);
}

static void export_error_text(Api *api)
{
    LoopBuilder b = api_begin_function(api, "error_text", TYPE_POINTER, true);
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *failure = CALL_RUNTIME(&b, TYPE_INT32, "ingot_failure_of", context);
    api_end_function(
        &b, look_up_text(api, &b, "api_errors", api->texts.count, api->texts.items, failure));
}

static void export_step_name(Api *api)
{
    const Lowered *lowered = &api->variant->compilation->lowered;
    const char **names = NEW_ARRAY(api->context, const char *, lowered->steps.count);
    for (int i = 0; i < lowered->steps.count; i++)
        names[i] = lowered->steps.items[i].name;
    LoopBuilder b = api_begin_function(api, "step_name", TYPE_POINTER, true);
    loop_parameter(&b, TYPE_POINTER);
    Instruction *step = loop_parameter(&b, TYPE_INT32);
    api_end_function(&b, look_up_text(api, &b, "api_steps", lowered->steps.count, names, step));
}

static void export_reset(Api *api)
{
    LoopBuilder b = api_begin_function(api, "reset", TYPE_INT32, true);
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *status = CALL_RUNTIME(&b, TYPE_INT32, "ingot_restore", context,
                                       loop_data_address(&b, api->layout), api_weights(api, &b));
    api_end_function(&b, api_conclude(api, &b, context, status));
}

/* A builder for what happens when `number` is `value`. */
static LoopBuilder when_equal(LoopBuilder *b, Instruction *number, int value)
{
    return loop_if(b, loop_bind(b, api_compare(b, ELEMENT_EQ, number, value), (Range){0, 1}), NULL);
}

static void export_call(Api *api, const EntryApi *entries)
{
    LoopBuilder b = api_begin_function(api, "call", TYPE_INT32, true);
    Instruction *context = loop_parameter(&b, TYPE_POINTER);
    Instruction *entry = loop_parameter(&b, TYPE_INT32);
    Instruction *tensors = loop_parameter(&b, TYPE_POINTER);
    for (int i = 0; i < api->library->signatures.count; i++) {
        LoopBuilder chosen = when_equal(&b, entry, i);
        Instruction *outcome = CALL_FUNCTION(&chosen, entries[i].call, context, tensors);
        loop_return(&chosen, api_conclude(api, &chosen, context, outcome));
    }
    int32_t outcome = api_outcome(api, INGOT_BAD_ARGUMENT, "there is no such entry point");
    api_end_function(&b, api_conclude(api, &b, context, api_int32(&b, outcome)));
}

static void export_call_arena_bytes(Api *api, const EntryApi *entries)
{
    LoopType size_type = loop_type(api->module->index_dtype, 1);
    LoopBuilder b = api_begin_function(api, "call_arena_bytes", size_type, true);
    Instruction *workers = loop_parameter(&b, TYPE_INT32);
    Instruction *entry = loop_parameter(&b, TYPE_INT32);
    Instruction *tensors = loop_parameter(&b, TYPE_POINTER);
    Instruction *none = loop_integer(&b, size_type, 0);
    for (int i = 0; i < api->library->signatures.count; i++) {
        LoopBuilder chosen = when_equal(&b, entry, i);
        Instruction *sizes =
            loop_local(&chosen, 8 * (api->library->signatures.items[i].sizes.count + 1));
        Instruction *outcome = CALL_FUNCTION(&chosen, entries[i].measure, tensors, sizes);
        api_return_if(&chosen, api_compare(&chosen, ELEMENT_NE, outcome, 0), none);
        loop_return(&chosen, api_arena_need(api, &chosen, i, workers, sizes));
    }
    api_end_function(&b, none);
}

static Instruction *is_supported(LoopBuilder *b, const Variant *variant)
{
    const char *name = format_string(b->context, "%s_cpu_supported", variant->prefix);
    return api_compare(b, ELEMENT_NE, loop_call_named(b, TYPE_INT32, name, 0, NULL), 0);
}

static void export_init(Api *api)
{
    const Library *library = api->library;
    const char *name = format_string(api->context, "init_%s", library->tag);
    LoopBuilder b = api_begin_function(api, name, TYPE_INT32, true);
    Instruction *parameters[4];
    for (int i = 0; i < 4; i++)
        parameters[i] = loop_parameter(&b, i % 2 ? loop_index_type(&b) : TYPE_POINTER);
    Instruction *status = loop_call_named(&b, TYPE_INT32, "ingot_set_up", 4, parameters);
    if (library->variants.count > 1) {
        api_return_if(&b, api_compare(&b, ELEMENT_NE, status, 0), status);
        for (int i = library->variants.count - 1; i >= 0; i--) {
            Instruction *fits = is_supported(&b, &library->variants.items[i]);
            LoopBuilder chosen = loop_if(&b, loop_bind(&b, fits, (Range){0, 1}), NULL);
            CALL_RUNTIME(&chosen, loop_void_type(), "ingot_choose_variant", parameters[0],
                         api_int32(&chosen, i));
            loop_return(&chosen, status);
        }
        status = api_int32(&b, INGOT_UNSUPPORTED_CPU);
    }
    api_end_function(&b, status);
}

/* Those that are the same whichever variant runs. */
static void export_common(Api *api)
{
    export_init(api);
    LoopBuilder b = api_begin_function(api, "status_text", TYPE_POINTER, true);
    Instruction *status = loop_parameter(&b, TYPE_INT32);
    Instruction *cause = loop_binary(&b, ELEMENT_AND, status, api_int32(&b, ~INGOT_NEEDS_RESET));
    api_end_function(
        &b, look_up_text(api, &b, "api_statuses", INGOT_STATUS_COUNT, status_texts, cause));

    Bytes descriptor = descriptor_bytes(api->library);
    api->text_bytes += (int64_t)descriptor.length;
    b = api_begin_function(api, "descriptor", TYPE_POINTER, true);
    api_end_function(&b,
                     loop_data_address(&b, loop_data_add(api->module, "api_descriptor",
                                                         descriptor.data, descriptor.length, 8)));
}

int64_t api_build_variant(const Library *library, const Variant *variant, bool inlines_weights)
{
    Api api = {.context = variant->compilation->context,
               .library = library,
               .variant = variant,
               .module = variant->compilation->lowered.module,
               .prefix = variant->prefix};
    for (int i = 0; i < INGOT_STATUS_COUNT; i++)
        PUSH(api.context, api.texts, status_texts[i]);
    add_tables(&api);
    if (inlines_weights) {
        Bytes weights = image_flatten(api.context, &variant->weights);
        api.weights =
            loop_data_add(api.module, "weights", weights.data, weights.length, INGOT_ALIGNMENT);
    }
    EntryApi *entries = NEW_ARRAY(api.context, EntryApi, library->signatures.count);
    for (int i = 0; i < library->signatures.count; i++)
        entries[i] = api_build_entry(&api, i);
    export_call(&api, entries);
    export_call_arena_bytes(&api, entries);
    export_reset(&api);
    export_step_name(&api);
    export_error_text(&api);
    if (library->variants.count == 1)
        export_common(&api);
    return api.text_bytes;
}

/* A function that takes a context goes to the context's variant. The rest ask for an arena's size,
 * and get the largest. They do no more than integer arithmetic, but even that may use instructions
 * that this CPU lacks, so only the variants that it can run are asked. */
static void export_dispatch(Api *api, const LoopFunction *model, const char *name)
{
    const Library *library = api->library;
    LoopBuilder b = api_begin_function(api, name, model->result, true);
    int count = model->parameters.count;
    Instruction **arguments = NEW_ARRAY(api->context, Instruction *, count);
    for (int i = 0; i < count; i++)
        arguments[i] = loop_parameter(&b, model->parameters.items[i]->type);
    bool has_context = arguments[0]->type.kind == LOOP_POINTER;
    Instruction *held = has_context ? CALL_RUNTIME(&b, TYPE_INT32, "ingot_variant_of", arguments[0])
                                    : loop_variable(&b, loop_integer(&b, model->result, 0));
    Instruction *result = NULL;
    for (int i = library->variants.count - 1; i >= 0; i--) {
        const Variant *variant = &library->variants.items[i];
        LoopBuilder chosen = b;
        if (i > 0)
            chosen =
                has_context
                    ? when_equal(&b, held, i)
                    : loop_if(&b, loop_bind(&b, is_supported(&b, variant), (Range){0, 1}), NULL);
        const char *callee = format_string(api->context, "%s_%s", variant->prefix, name);
        result = loop_call_named(&chosen, model->result, callee, count, arguments);
        if (!has_context) {
            result = loop_binary(&chosen, ELEMENT_MAX, result, loop_get(&chosen, held));
            loop_set(&chosen, held, result);
        } else if (i > 0) {
            loop_return(&chosen, result);
        }
    }
    api_end_function(&b, result);
}

LoopModule *api_build_dispatcher(const Library *library, int64_t *text_bytes)
{
    const Variant *first = &library->variants.items[0];
    Api api = {.context = library->context,
               .library = library,
               .module =
                   loop_module_new(library->context, first->compilation->target.pointer_bytes),
               .prefix = library->name};
    const LoopModule *model = first->compilation->lowered.module;
    for (int i = 0; i < model->functions.count; i++) {
        const LoopFunction *function = model->functions.items[i];
        if (function->is_exported)
            export_dispatch(&api, function, function->name + strlen(first->prefix) + 1);
    }
    export_common(&api);
    LoopBuilder b = api_begin_function(&api, "cpu_supported", TYPE_INT32, true);
    api_end_function(&b, loop_cast(&b, is_supported(&b, first), DTYPE_I32));
    *text_bytes += api.text_bytes;
    return api.module;
}
