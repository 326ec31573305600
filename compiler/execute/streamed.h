/* Feeds a streamed model signals of any length, a hop at a time. */
#ifndef INGOT_EXECUTE_STREAMED_H
#define INGOT_EXECUTE_STREAMED_H

#include "execute/executor.h"

/* How many whole hops the streamed inputs hold. Fails if they do not agree. */
int64_t count_hops(Context *context, const Model *model, const Array *signals);

/* The outputs of the call that takes hop number `hop` of the signals. */
Array *run_hop(Executor *executor, Context *call, const Model *model, const Array *signals,
               int64_t hop);

/* An executor whose streamed entry does what the model did before it was streamed. A sequence's
 * pieces are joined, and a window gives its result for the end of the signals. */
Executor *unstreamed_executor(Executor *executor, const Model *model);

#endif
