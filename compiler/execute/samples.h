/* Runs a pure program on samples while it is being compiled, perhaps for another machine. A copy of
 * it is compiled for this one, unless the reference evaluator would be done sooner. */
#ifndef INGOT_EXECUTE_SAMPLES_H
#define INGOT_EXECUTE_SAMPLES_H

#include "execute/executor.h"

/* For about `runs` calls. It lasts as long as `owner`. */
Executor *quickest_executor(Context *owner, const Snapshot *snapshot, int runs);

/* Shows the watched values as the samples run, and the progress. */
SampleRunner run_samples;

#endif
