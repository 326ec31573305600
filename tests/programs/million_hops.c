/* Feeds a stream the period of hops in the file "in" over and over, a million hops in all, and
 * writes the last period's results to "out". Once the past has filled the state, each period must
 * give the very same bytes as the one before. */
#include "../compatibility/expect.h"
#include "model.h"

#include <string.h>

enum { PERIOD = 125, PERIODS = 8000, PERIODS_TO_SETTLE = 8 };

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES];
static float x[PERIOD][MODEL_X_COUNT], y[PERIOD][MODEL_Y_COUNT], before[PERIOD][MODEL_Y_COUNT];

int main(void)
{
    IngotContext context;
    EXPECT(model_init(&context, arena, sizeof arena) == INGOT_OK);
    context.state = state;
    context.state_bytes = sizeof state;
    EXPECT(model_reset(&context) == INGOT_OK);
    FILE *in = fopen("in", "rb");
    EXPECT(in && fread(x, sizeof x, 1, in) == 1 && fclose(in) == 0);

    for (int period = 0; period < PERIODS; period++) {
        for (int hop = 0; hop < PERIOD; hop++) {
#ifdef MODEL_Y_DELAY
            int64_t shape[3];
            EXPECT(model_run(&context, x[hop], y[hop], MODEL_Y_COUNT, shape) == INGOT_OK);
            EXPECT(shape[2] == MODEL_Y_HOP || hop * MODEL_Y_HOP < MODEL_Y_DELAY);
#else
            EXPECT(model_run(&context, x[hop], y[hop]) == INGOT_OK);
#endif
        }
        EXPECT(period < PERIODS_TO_SETTLE || memcmp((void *)y, (void *)before, sizeof y) == 0);
        memcpy(before, y, sizeof y);
    }
    FILE *out = fopen("out", "wb");
    EXPECT(out && fwrite(y, sizeof y, 1, out) == 1 && fclose(out) == 0);
    return 0;
}
