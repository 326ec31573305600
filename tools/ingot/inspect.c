/* `ingot inspect`: shows what the compiler makes of a model, as text, JSON or a page. */
#include "import/tensors.h"
#include "library/describe.h"
#include "print.h"
#include "session.h"
#include "support/embedded.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Request *request;
    const Library *library;
} Inspection;

static void print_size(Context *context, const Symbol *symbol)
{
    Range range = symbol->range;
    printf("  size    %s: from %lld %s\n", symbol->name, (long long)range.low,
           range.high == INT64_MAX ? "up, with no bound"
                                   : format_string(context, "to %lld", (long long)range.high));
}

/* Outputs have no types before decomposition. */
static void print_function(Context *context, const Function *function)
{
    printf("%s\n", function->name);
    for (int i = 0; i < function->inputs.count + function->outputs.count; i++) {
        Port port;
        const Value *value = function_tensor(function, i, &port);
        printf("  %-7s %s", i < function->inputs.count ? "input" : "output", port.name);
        if (value->dtype != DTYPE_COUNT)
            printf(": %s", port_type_text(context, port, value));
        printf("%s\n", port.is_written ? ", which the model writes to" : "");
    }
    for (int i = 0; i < function->symbols.count; i++)
        print_size(context, function->symbols.items[i]->symbol);
}

static int by_name(const void *x, const void *y)
{
    return strcmp(*(const char *const *)x, *(const char *const *)y);
}

static void print_model(const Compilation *c)
{
    for (int i = 0; i < c->model.program->functions.count; i++)
        print_function(c->context, c->model.program->functions.items[i]);
    int count = c->operators.count;
    const char **names = duplicate(c->context, c->operators.items, (size_t)count, sizeof *names);
    qsort(names, (size_t)count, sizeof *names, by_name);
    printf("\noperators\n");
    for (int first = 0, i = 1; i <= count; i++) {
        if (i < count && !strcmp(names[i], names[first]))
            continue;
        printf("  %5d  %s\n", i - first, names[first]);
        first = i;
    }
}

static void print_steps(const Compilation *c)
{
    const Lowered *lowered = &c->lowered;
    int width = 6;
    for (int i = 0; i < lowered->steps.count; i++)
        width = (int)max_int(width, (int64_t)strlen(lowered->steps.items[i].name));
    printf("\n%5s  %-*s %10s %10s  %s\n", "step", width, "kernel", "MFLOP", "weights", "source");
    for (int i = 0; i < lowered->steps.count; i++) {
        const Step *step = &lowered->steps.items[i];
        printf("%5d  %-*s %10.3f %10s  %s\n", i, width, step->name, (double)step->flops * 1e-6,
               bytes_text(c->context, step->weight_bytes),
               location_text(c->context, step_source(step)));
    }
    printf("\n");
}

/* The report goes into a script element, where only a "<" could end it. */
static void write_page(Context *context, const json_t *report, const char *path)
{
    static const char marker[] = "REPORT_JSON";
    const char *page = embedded_file("tools/ingot/page.html")->bytes, *gap = strstr(page, marker);
    Text text = text_new(context);
    text_append(&text, page, (size_t)(gap - page));
    for (const char *at = json_line(context, report); *at; at++)
        text_append(&text, *at == '<' ? "\\u003c" : at, *at == '<' ? 6 : 1);
    text_print(&text, "%s", gap + strlen(marker));
    Outputs *outputs = outputs_new(context);
    outputs_add(outputs, path, text.data, text.length);
    outputs_commit(outputs);
}

static void build(void *data)
{
    Inspection *inspection = data;
    inspection->library =
        library_build(inspection->request->context, &inspection->request->options);
}

static void show_import(void *compilation)
{
    run_pipeline(compilation, "prune");
    print_model(compilation);
}

/* A model that does not compile still has inputs and operators to show. */
static const Library *build_or_show_import(const Request *request)
{
    Inspection inspection = {request, NULL};
    if (context_try(request->context, build, &inspection) == STATUS_OK)
        return inspection.library;
    if (!request->wants_json && !request->html_path) {
        Context *again = context_beside(request->context);
        context_try(again, show_import, compilation_new(again, &request->options, NULL));
    }
    fail_verbatim(request->context, request->context->error);
}

void command_inspect(const Request *request)
{
    Context *context = request->context;
    const Options *options = &request->options;
    if (options->dump_after.count) {
        const char *first =
            format_string(context, "%.*s", (int)strcspn(options->targets, ","), options->targets);
        Target target = target_configure(context, first, options->overrides);
        run_pipeline(compilation_new(context, options, &target),
                     last_dumped_pass(context, options));
        return;
    }
    const Library *library = build_or_show_import(request);
    json_t *report = report_library(library);
    if (request->wants_profile)
        json_object_set(report, "profile", measure_requested(request, library));
    if (request->html_path)
        write_page(context, report, request->html_path);
    if (request->wants_json)
        fputs(json_pretty(context, report), stdout);
    if (request->wants_json || request->html_path)
        return;
    print_model(library_compilation(library));
    print_steps(library_compilation(library));
    print_summary(library);
    if (request->wants_profile) {
        printf("\n");
        print_measurement(json_object_get(report, "profile"));
    }
}
