/* `ingot inspect`: shows what the compiler makes of a model. */
#include "request.h"

void command_inspect(const Request *request)
{
    Context *context = request->context;
    const Options *options = &request->options;
    Target target = target_configure(context, options->targets, options->overrides);
    run_pipeline(compilation_new(context, options, &target), last_dumped_pass(context, options));
}
