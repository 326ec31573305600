/* The program that an emulator runs: one call, from the file "request" to the file "response". The
 * build includes the model's header first, and defines MODEL as its IngotModel. With COUNTS defined
 * it marks the call for counter.c, or if that is 2 each step, and lists them in the file "steps".
 */
#include "harness.h"

#include <stdlib.h>

#ifndef MODEL
#define MODEL {0}
#endif

static IngotModel model = MODEL;

#ifdef COUNTS
static IngotStatus (*plain_call)(IngotContext *, int32_t, const IngotTensor *);

/* They differ, so that no compiler merges them. */
__attribute__((noipa, aligned(32))) static int32_t count_start(void)
{
    return 0;
}

__attribute__((noipa, aligned(32))) static int32_t count_stop(void)
{
    return 1;
}

static int32_t after_step(void *steps, int32_t step)
{
    count_stop();
    fprintf(steps, "%ld\n", (long)step);
    return count_start();
}

static IngotStatus counted_call(IngotContext *context, int32_t entry, const IngotTensor *tensors)
{
    FILE *steps = context->user = fopen("steps", "w");
    if (!steps)
        abort();
    context->after_step = COUNTS == 2 ? after_step : NULL;
    count_start();
    IngotStatus status = plain_call(context, entry, tensors);
    count_stop();
    fputs("-1\n", steps);
    fclose(steps);
    return status;
}
#endif

int main(void)
{
#ifdef COUNTS
    plain_call = model.call;
    model.call = counted_call;
#endif
    FILE *request = fopen("request", "rb"), *response = fopen("response", "wb");
    const char *problem =
        request && response ? harness_call(&model, request, response) : "cannot open the request";
    if (problem)
        fprintf(stderr, "%s\n", problem);
    if (request)
        fclose(request);
    if (response)
        fclose(response);
    return problem != NULL;
}
