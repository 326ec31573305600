/* Restores the file "state" or, if there is none, resets. It then streams the file "in" to "out",
 * saves the state, and if it is a sequence finishes with what fills no hop. */
#include "../expect.h"
#include "model.h"

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES];
static float x[MODEL_X_HOP];

#ifdef MODEL_X_WINDOW
static void step(IngotContext *context, FILE *out)
{
    float y[MODEL_Y_COUNT];
    EXPECT(MODEL_X_WINDOW == 64 && model_run(context, x, y) == INGOT_OK);
    EXPECT(fwrite(y, sizeof y, 1, out) == 1);
}
#else
static void step(IngotContext *context, FILE *out)
{
    float y[MODEL_Y_HOP];
    int64_t shape[1];
    EXPECT(model_run(context, x, y, MODEL_Y_COUNT, shape) == INGOT_OK);
    EXPECT(fwrite(y, sizeof *y, (size_t)shape[0], out) == (size_t)shape[0]);
}

static void finish(IngotContext *context, int64_t rest, FILE *out)
{
    float y[MODEL_FINISH_Y_COUNT];
    int64_t shape[1];
    EXPECT(rest <= MODEL_FINISH_REST_MAX);
    EXPECT(model_run_finish(context, rest, x, y, MODEL_FINISH_Y_COUNT, shape) == INGOT_OK);
    EXPECT(shape[0] >= MODEL_Y_DELAY);
    EXPECT(fwrite(y, sizeof *y, (size_t)shape[0], out) == (size_t)shape[0]);
}
#endif

int main(void)
{
    IngotContext context;
    EXPECT(model_init(&context, arena, sizeof arena) == INGOT_OK);
    context.state = state;
    context.state_bytes = sizeof state;
    FILE *saved = fopen("state", "rb");
    if (saved) {
        EXPECT(fread(state, sizeof state, 1, saved) == 1 && fgetc(saved) == EOF);
        EXPECT(fclose(saved) == 0);
    } else {
        EXPECT(model_reset(&context) == INGOT_OK);
    }

    FILE *in = fopen("in", "rb");
    FILE *out = fopen("out", "wb");
    EXPECT(in && out);
    size_t count;
    while ((count = fread(x, sizeof *x, MODEL_X_HOP, in)) == MODEL_X_HOP)
        step(&context, out);
    saved = fopen("state", "wb");
    EXPECT(saved && fwrite(state, sizeof state, 1, saved) == 1);
#ifndef MODEL_X_WINDOW
    finish(&context, (int64_t)count, out);
#endif
    EXPECT((fclose(in) | fclose(out) | fclose(saved)) == 0);
    return 0;
}
