/* Calls libstream.so through the header's names, and through the plain ones that dlsym finds. */
#include "stream.h"

#include <dlfcn.h>
#include <stdio.h>

typedef IngotStatus Init(IngotContext *, size_t, void *, size_t);
typedef IngotStatus Peek(IngotContext *, double, float *);

static INGOT_ALIGNED unsigned char arena[1 << 16], state[STREAM_STATE_BYTES];

int main(void)
{
    void *object = dlopen("libstream.so", RTLD_NOW);
    Init *init = NULL;
    Peek *peek = NULL;
    *(void **)&init = dlsym(object, "stream_init");
    *(void **)&peek = dlsym(object, "stream_run_peek");
    IngotContext context;
    if (!init || !peek || init(&context, sizeof context, arena, sizeof arena) != INGOT_OK) {
        return 1;
    }
    context.state = state;
    context.state_bytes = sizeof state;

    const float x[] = {1, 2, 3}, bias[] = {1, 1, 1};
    const int64_t row = 2;
    float scaled[3], total[2];
    int64_t shape[1];
    if (stream_reset(&context) || stream_run(&context, 3, x, bias, &row, scaled, 3, shape) ||
        peek(&context, 0.5, total)) {
        return 2;
    }
    printf("%g %g\n", (double)scaled[2], (double)total[0]);
    return 0;
}
