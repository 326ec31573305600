/* `ingot bench`: times a model on this machine, or counts its instructions under emulation. */
#include "execute/measure.h"
#include "print.h"
#include "session.h"

json_t *measure_requested(const Request *request, const Library *library)
{
    const Compilation *c = library_compilation(library);
    int entry = chosen_entry(request, c->model.program);
    return measure(library, (Measurement){.entry = entry,
                                          .threads = (int)request->threads,
                                          .inputs = sample_inputs(request, c, entry),
                                          .runs = request->runs,
                                          .seconds = request->seconds,
                                          .wants_profile = request->wants_profile});
}

void command_bench(const Request *request)
{
    const Library *library = library_build(request->context, &request->options);
    const json_t *measurement = measure_requested(request, library);
    if (request->wants_json)
        fputs(json_pretty(request->context, measurement), stdout);
    else
        print_measurement(measurement);
}
