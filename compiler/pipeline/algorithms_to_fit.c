/* A limit on RAM rules out the hungry algorithms, unless the usual schedule meets it anyway. To
 * find that out, a copy of the program goes through the passes up to the arena's plan. */
#include "ir/snapshot.h"
#include "pipeline/compilation.h"
#include "restructure/restructure.h"
#include "schedule/schedule.h"

static Schedule without_limits(Schedule schedule)
{
    schedule.options.ram_limit_bytes = schedule.options.ram_count = 0;
    schedule.options.tuning = NULL; /* whose algorithms might not fit */
    return schedule;
}

typedef struct {
    Schedule schedule;
    Snapshot snapshot;
    Context *context;
    bool fits;
} Trial;

static void try_usual_schedule(void *data)
{
    Trial *trial = data;
    trial->schedule.program = snapshot_copy(trial->context, &trial->snapshot);
    Schedule usual = without_limits(trial->schedule);
    choose_algorithms(&usual);
    restructure(&trial->schedule);
    choose_layouts(&trial->schedule);
    fuse(&trial->schedule);
    trial->fits = fits_limits(&trial->schedule);
}

void choose_algorithms_to_fit(Compilation *c)
{
    Trial trial = {.schedule = c->schedule};
    if (limits_ram(&c->schedule.options) && !c->target.has_scarce_ram) {
        trial.snapshot = snapshot_of(c->model.program);
        trial.context = context_beside(c->context);
        context_try(trial.context, try_usual_schedule, &trial);
    }
    Schedule schedule = trial.fits ? without_limits(c->schedule) : c->schedule;
    choose_algorithms(&schedule);
}
