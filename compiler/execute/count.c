/* Counts the instructions of one call under emulation, where time means nothing. */
#include "execute/emulator.h"
#include "execute/executor.h"
#include "execute/measure.h"
#include "library/describe.h"
#include "library/report.h"

#include <stdlib.h>

static json_t *describe_steps(Context *context, const Lowered *lowered, const int64_t *instructions,
                              const int64_t *calls)
{
    json_t *steps = json_array();
    for (int i = 0; i < lowered->steps.count; i++) {
        const Step *step = &lowered->steps.items[i];
        if (calls[i])
            json_array_append_new(
                steps,
                json_pack("{si ss so sI sI}", "step", i, "kernel", step->name, "source",
                          json_text(location_text(context, step_source(step))), "calls",
                          (json_int_t)calls[i], "instructions", (json_int_t)instructions[i]));
    }
    return steps;
}

json_t *count_instructions(const Library *library, Measurement what)
{
    Context *context = library->context;
    const Compilation *c = library_compilation(library);
    const Function *function = c->model.program->functions.items[what.entry];
    if (what.threads > 1)
        fail(context,
             "code for %s is emulated here, and its instructions are counted on one "
             "thread. `ingot compile --with-bench` makes a benchmark to run on the device.",
             c->target.name);
    Emulator emulator = emulator_prepare(library, what.wants_profile ? COUNT_STEPS : COUNT_CALL);
    Executor *executor = emulated_executor(library, emulator);
    Array *inputs = duplicate(context, what.inputs, (size_t)function->inputs.count, sizeof *inputs);
    show_progress(library->options, "measure");
    executor->run(executor, context, what.entry, inputs,
                  NEW_ARRAY(context, Array, function->outputs.count));
    show_progress(library->options, NULL);

    /* There is a count for each step that ran, and one for what followed the last. */
    char *counts = (char *)file_read(context, path_join(context, emulator.folder, "counts")).data;
    char *steps = (char *)file_read(context, path_join(context, emulator.folder, "steps")).data;
    int64_t *instructions = NEW_ARRAY(context, int64_t, c->lowered.steps.count);
    int64_t *calls = NEW_ARRAY(context, int64_t, c->lowered.steps.count), total = 0;
    for (long step = 0; step >= 0;) {
        int64_t count = strtoll(counts, &counts, 10);
        if (!count)
            fail(context, "%s gave no count of instructions", c->target.emulator);
        total += count;
        step = strtol(steps, &steps, 10);
        ASSERT(step < c->lowered.steps.count);
        if (step >= 0) {
            instructions[step] += count;
            calls[step]++;
        }
    }
    json_t *result = json_pack(
        "{ss so si sI sI}", "name", library->name, "target", json_text(c->target.name), "threads",
        1, "arena_bytes", (json_int_t)library->figures.arena, "instructions", (json_int_t)total);
    if (what.wants_profile)
        json_object_set_new(result, "steps",
                            describe_steps(context, &c->lowered, instructions, calls));
    return json_owned(context, result);
}
