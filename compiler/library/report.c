/* Describes a program as JSON, for N.json, the Python package and `ingot inspect`. */
#include "library/report.h"

#include "library/describe.h"
#include "support/table.h"

#include <stdlib.h>
#include <string.h>

enum { REPORT_FORMAT = 1 };

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *json = json_string(text);
    if (json)
        return json;
    char *ascii = strdup(text);
    ASSERT(ascii);
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    json = json_string(ascii);
    free(ascii);
    return json;
}

static void release_json(void *json)
{
    json_decref(json);
}

json_t *json_owned(Context *context, json_t *json)
{
    context_defer(context, release_json, json);
    return json;
}

static const char *json_format(Context *context, const json_t *json, size_t flags)
{
    char *text = json_dumps(json, flags | JSON_REAL_PRECISION(9));
    ASSERT(text);
    context_defer(context, free, text);
    return text;
}

const char *json_line(Context *context, const json_t *json)
{
    return json_format(context, json, JSON_COMPACT);
}

const char *json_pretty(Context *context, const json_t *json)
{
    return format_string(context, "%s\n", json_format(context, json, JSON_INDENT(2)));
}

static json_t *report_bound(int64_t bound)
{
    return bound == INT64_MAX || bound == INT64_MIN ? json_null() : json_integer(bound);
}

static json_t *report_port(Port port, const Value *value)
{
    static const char *const kinds[] = {[PORT_TENSOR] = "tensor",
                                        [PORT_COMPLEX] = "complex",
                                        [PORT_INT] = "int",
                                        [PORT_FLOAT] = "float",
                                        [PORT_BOOL] = "bool"};
    json_t *shape = json_array(), *largest = json_array();
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Size dim = value->shape.dims[axis];
        json_array_append_new(shape, size_is_constant(dim) ? json_integer(dim->value)
                                                           : json_text(size_text(dim)));
        json_array_append_new(largest, report_bound(size_capped_range(dim).high));
    }
    json_t *json =
        json_pack("{so ss ss so so}", "name", json_text(port.name), "kind", kinds[port.kind],
                  "type", dtype_user_name(value->dtype), "shape", shape, "largest_shape", largest);
    if (port.scale != 0)
        json_object_update_new(
            json, json_pack("{sf si}", "scale", (double)port.scale, "zero_point", port.zero_point));
    return json;
}

static json_t *report_function(const Function *function)
{
    json_t *sizes = json_array(), *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < function->symbols.count; i++) {
        const Symbol *symbol = function->symbols.items[i]->symbol;
        json_array_append_new(sizes, json_pack("{ss so so}", "name", symbol->name, "min",
                                               report_bound(symbol->range.low), "max",
                                               report_bound(symbol->range.high)));
    }
    for (int i = 0; i < function->inputs.count; i++) {
        Port port = function->inputs.items[i];
        json_t *input = report_port(port, function->body->parameters.items[i]);
        json_object_set_new(input, "position", json_integer(port.position));
        json_object_set_new(input, "written", json_boolean(port.is_written));
        json_array_append_new(inputs, input);
    }
    for (int i = 0; i < function->outputs.count; i++)
        json_array_append_new(
            outputs, report_port(function->outputs.items[i], function->body->yields.items[i]));
    return json_pack("{so so so so so}", "name", json_text(function->name), "sizes", sizes,
                     "inputs", inputs, "outputs", outputs, "structure",
                     json_text(function->structure));
}

static json_t *report_operators(const Compilation *c)
{
    json_t *counts = json_object();
    for (int i = 0; i < c->operators.count; i++) {
        const char *name = c->operators.items[i];
        json_object_set_new(counts, name,
                            json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    return counts;
}

json_t *report_program(const Compilation *c)
{
    const Program *program = c->model.program;
    json_t *entries = json_array();
    for (int i = 0; i < program->functions.count; i++)
        json_array_append_new(entries, report_function(program->functions.items[i]));
    return json_owned(c->context,
                      json_pack("{si si so so sO*}", "format", REPORT_FORMAT, "operators",
                                c->operators.count, "operator_counts", report_operators(c),
                                "entries", entries, "stream", c->model.stream));
}

json_t *report_target(const Target *target)
{
    return json_pack("{so so so so so sb}", "name", json_text(target->name), "triple",
                     json_text(target->triple), "cpu", json_text(target->cpu), "features",
                     json_text(target->features), "float_abi", json_text(target->float_abi), "pic",
                     target->is_pic);
}

static json_t *report_memory(const Figures *f)
{
    const struct {
        const char *key;
        int64_t bytes;
    } rows[] = {{"arena_bytes", f->arena},    {"live_bytes", f->live},
                {"worker_bytes", f->worker},  {"state_bytes", f->state},
                {"stack_bytes", f->stack},    {"flash_bytes", f->flash},
                {"code_bytes", f->code},      {"text_bytes", f->texts},
                {"weight_bytes", f->weights}, {"alignment", INGOT_ALIGNMENT}};
    json_t *memory = json_object();
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        json_object_set_new(memory, rows[i].key, json_integer(rows[i].bytes));
    return memory;
}

static json_t *report_arenas(const Library *library)
{
    const ScheduleOptions *options = &library->options->schedule;
    json_t *arenas = json_array();
    for (int i = 0; i < options->ram_count; i++)
        json_array_append_new(arenas, json_pack("{ss sI sI sb}", "name", options->rams[i].name,
                                                "bytes", (json_int_t)library->figures.arenas[i],
                                                "limit", (json_int_t)options->rams[i].bytes,
                                                "has_scratch", i == library->figures.worker_arena));
    return arenas;
}

static json_t *report_step(Context *context, const Step *step)
{
    json_t *sources = json_array();
    Table *seen = table_new(context);
    for (int i = 0; i < step->sources.count; i++) {
        const char *source = location_text(context, step->sources.items[i]);
        if (*source && !table_get_string(seen, source))
            json_array_append_new(sources, json_text(source));
        table_set_string(seen, source, source);
    }
    return json_pack("{ss so sI sI sI sI}", "kernel", step->name, "sources", sources, "flops",
                     (json_int_t)step->flops, "bytes_moved", (json_int_t)step->bytes_moved,
                     "weight_bytes", (json_int_t)step->weight_bytes, "scratch_bytes",
                     (json_int_t)step->scratch_bytes);
}

static void report_entry(const Library *library, const Entry *entry, int index, json_t *json)
{
    Context *context = library->context;
    json_t *buffers = json_array();
    for (int i = 0; i < entry->allocations.count; i++) {
        const Allocation *a = &entry->allocations.items[i];
        json_array_append_new(buffers, json_pack("{so si sI sI si si}", "holds",
                                                 json_text(allocation_text(context, a)), "arena",
                                                 a->arena, "offset", (json_int_t)a->offset, "bytes",
                                                 (json_int_t)a->bytes, "first_step", a->first_step,
                                                 "last_step", a->last_step));
    }
    const char *name =
        format_string(context, "%s_run%s", library->name, library->signatures.items[index].suffix);
    json_object_update_new(json, json_pack("{ss sI sI so}", "function", name, "arena_bytes",
                                           (json_int_t)entry->arena_bytes +
                                               library_compilation(library)->plan->scratch_bytes,
                                           "live_bytes", (json_int_t)entry->live_bytes, "buffers",
                                           buffers));
}

json_t *report_library(const Library *library)
{
    Context *context = library->context;
    const Compilation *c = library_compilation(library);
    const Lowered *lowered = &c->lowered;
    json_t *report = report_program(c);
    for (int i = 0; i < lowered->entries.count; i++)
        report_entry(library, &lowered->entries.items[i], i,
                     json_array_get(json_object_get(report, "entries"), (size_t)i));

    json_t *targets = json_array(), *sizes = json_array(), *steps = json_array();
    for (int i = 0; i < library->variants.count; i++)
        json_array_append_new(targets,
                              report_target(&library->variants.items[i].compilation->target));
    for (int i = 0; i < lowered->plan->capped_symbols.count; i++) {
        Size size = lowered->plan->capped_symbols.items[i];
        const Symbol *symbol = size->symbol;
        json_array_append_new(sizes,
                              json_pack("{ss sI sb so}", "name", symbol->label, "max",
                                        (json_int_t)size_planned_bound(size), "guessed",
                                        symbol->cap_origin == CAP_GUESSED, "source",
                                        json_text(location_text(context, symbol->location))));
    }
    for (int i = 0; i < lowered->steps.count; i++)
        json_array_append_new(steps, report_step(context, &lowered->steps.items[i]));

    json_t *whole =
        json_pack("{si ss ss ss so so so so si}", "format", REPORT_FORMAT, "ingot", INGOT_VERSION,
                  "name", library->name, "tag", library->tag, "target", report_target(&c->target),
                  "targets", targets, "memory", report_memory(&library->figures), "data_sizes",
                  sizes, "kernels", lowered->kernel_count);
    json_object_set_new(whole, "weights_file", json_boolean(library->options->has_weights_file));
    json_object_set_new(whole, "xnnpack", json_boolean(library->options->schedule.uses_xnnpack));
    json_object_update(whole, report);
    json_object_set_new(whole, "arenas", report_arenas(library));
    json_object_set_new(whole, "steps", steps);
    return json_owned(context, whole);
}
