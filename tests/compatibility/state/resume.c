/* Restores the file "state" or, if there is none, resets. It then calls forward for each input in
 * the file "in", writes the results to "out", and saves the state. */
#include "../expect.h"
#include "model.h"

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES];
static float x[MODEL_X_COUNT], y[MODEL_Y_COUNT];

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
    while (fread(x, sizeof x, 1, in) == 1) {
        EXPECT(model_run(&context, x, y) == INGOT_OK);
        EXPECT(fwrite(y, sizeof y, 1, out) == 1);
    }
    saved = fopen("state", "wb");
    EXPECT(saved && fwrite(state, sizeof state, 1, saved) == 1);
    EXPECT((fclose(in) | fclose(out) | fclose(saved)) == 0);
    return 0;
}
