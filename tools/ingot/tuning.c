/* Gives --tune its file, and the inputs to time the model on. */
#include "execute/tune.h"
#include "session.h"

/* What `run` and `verify` are given may be a whole signal rather than one call's inputs. */
static const Array *inputs_to_time(const Tuner *tuner, const Compilation *c, int entry)
{
    Request request = *(const Request *)tuner->data;
    bool takes_signals = request.command->flag_groups & (FLAGS_RUN | FLAGS_VERIFY);
    if ((takes_signals && c->model.stream) || entry != chosen_entry(&request, c->model.program))
        request.inputs.count = request.sizes.count = 0;
    request.context = c->context;
    return sample_inputs(&request, c, entry);
}

void begin_tuning(Request *request)
{
    if (!request->tuning_path || request->uses_reference)
        return;
    Tuner *tuner = NEW(request->context, Tuner);
    *tuner = (Tuner){tuning_file_read(request->context, request->tuning_path), inputs_to_time,
                     request, request->is_quiet};
    request->options.tune = tune;
    request->options.tuner = tuner;
}

void finish_tuning(const Request *request)
{
    if (request->options.tuner)
        tuning_file_save(request->options.tuner->file);
}
