/* Writes NAME_bench.c: the sources in runtime/harness for this kind of system, joined into one
 * file, with one call's inputs and the outputs that they should give. */
#include "import/tensors.h"
#include "session.h"
#include "support/embedded.h"
#include "support/text.h"

#include <string.h>

enum { WORDS_PER_LINE = 4 };

static void append_tensor(Text *text, int index, const Array *array, bool needs_buffer)
{
    size_t bytes = array_bytes(array), words = bytes / 8 + 1;
    text_print(text, "static const uint64_t data_%d[] = {", index);
    for (size_t i = 0; i < words; i++)
        text_print(text, "%s0x%llx,", i % WORDS_PER_LINE ? " " : "\n    ",
                   (unsigned long long)load_little((const uint8_t *)array->data + 8 * i,
                                                   i + 1 < words ? 8 : (int)(bytes % 8)));
    text_print(text, "\n};\nstatic const int64_t shape_%d[] = {", index);
    for (int axis = 0; axis < array->rank; axis++)
        text_print(text, "%lld, ", (long long)array->dims[axis]);
    text_print(text, "0};\n");
    if (needs_buffer)
        text_print(text, "static uint64_t buffer_%d[%zu];\n", index, words);
}

static void append_case(Text *text, const Request *request, const Library *library, int entry,
                        const Array *inputs, const Array *outputs)
{
    Context *context = text->context;
    const Function *function = library_compilation(library)->model.program->functions.items[entry];
    int count = function->inputs.count + function->outputs.count;
    Text rows = text_new(context);
    for (int i = 0; i < count; i++) {
        bool is_input = i < function->inputs.count;
        const Array *array = is_input ? &inputs[i] : &outputs[i - function->inputs.count];
        bool needs_buffer = !is_input || function->inputs.items[i].is_written;
        append_tensor(text, i, array, needs_buffer);
        text_print(&rows, "    {data_%d, %s, %lld, shape_%d},\n", i,
                   needs_buffer ? format_string(context, "buffer_%d", i) : "NULL",
                   (long long)array_count(array), i);
    }
    const char *macro = upper_case(context, library->name);
    const char *figures =
        request->options.emits_c /* which the user's compiler decides */
            ? "0, 0"
            : format_string(context, "%s_FLASH_BYTES, %s_STACK_BYTES", macro, macro);
    text_print(
        text,
        "\nstatic const BenchTensor stored_tensors[] = {\n%s    {NULL, NULL, 0, NULL},\n};\n"
        "static IngotTensor call_tensors[%d];\nstatic int64_t call_shapes[%d][16];\n"
        "static INGOT_ALIGNED unsigned char call_arena[%s_ARENA_BYTES];\n"
        "static INGOT_ALIGNED unsigned char call_state[%s_STATE_BYTES + 1];\n"
        "static uint64_t step_ticks[%s_STEPS + 1];\n\n"
        "const BenchCase bench_case = {\n    %s_MODEL, %s_cpu_supported, %d, stored_tensors,\n"
        "    call_tensors, call_shapes, call_arena, call_state, step_ticks,\n"
        "    %s, %g,\n};\n",
        rows.data, count + 1, count + 1, macro, macro, macro, macro, library->name, entry, figures,
        chosen_tolerance(request, library_compilation(library)));
}

/* Only the first example starts from the first state, and its outputs are the float model's. */
static const Array *expected_outputs(const Request *request, const Compilation *c, int entry,
                                     const Array *inputs)
{
    const Example *example = first_example(request, c, entry);
    if (example && example == c->model.examples.items && !is_quantizing(request))
        return example->outputs.items;
    Session reference = session_of_reference(request);
    show_progress(&request->options, "evaluate the benchmark's outputs");
    int count = c->model.program->functions.items[entry]->inputs.count;
    return session_call(request, &reference, entry, copy_arrays(request->context, count, inputs));
}

const char *device_bench_text(const Request *request, const Library *library)
{
    const Compilation *c = library_compilation(library);
    int entry = chosen_entry(request, c->model.program);
    const Array *inputs = sample_inputs(request, c, entry);
    Text text = text_new(request->context);
    text_print(
        &text,
        "/* The on-device benchmark of %s, written by Ingot. */\n#define %s\n#include \"%s.h\"\n\n",
        library->name,
        c->target.system == SYSTEM_NONE ? "INGOT_BENCH_MOST_RUNS 100" : "_POSIX_C_SOURCE 200809L",
        library->name);
    append_embedded_source(&text, "runtime/harness/bench.h");
    if (c->target.system != SYSTEM_NONE)
        append_embedded_source(&text, "runtime/ingot_pool.h");
    append_embedded_source(&text, c->target.system == SYSTEM_NONE
                                      ? "runtime/harness/bench_bare.c"
                                      : "runtime/harness/bench_hosted.c");
    append_embedded_source(&text, "runtime/harness/bench.c");
    append_case(&text, request, library, entry, inputs,
                expected_outputs(request, c, entry, inputs));
    return text.data;
}
