/* Runs the pixels and then the floats in the file "in", and writes floats to "out". */
#include "../expect.h"
#include "model.h"

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES];
static uint8_t image[MODEL_IMAGE_COUNT];
static int8_t readings[MODEL_READINGS_COUNT], y[MODEL_OUTPUT_0_COUNT];

int main(void)
{
    FILE *in = fopen("in", "rb");
    FILE *out = fopen("out", "wb");
    EXPECT(in && out && fread(image, sizeof image, 1, in) == 1);
    for (int i = 0; i < MODEL_READINGS_COUNT; i++) {
        float real;
        EXPECT(fread(&real, sizeof real, 1, in) == 1);
        float steps = real / MODEL_READINGS_SCALE + MODEL_READINGS_ZERO_POINT;
        readings[i] = (int8_t)(steps + (steps < 0 ? -0.5F : 0.5F));
    }
    IngotContext context;
    EXPECT(model_init(&context, arena, sizeof arena) == INGOT_OK);
    EXPECT(model_run(&context, image, readings, y) == INGOT_OK);
    for (int i = 0; i < MODEL_OUTPUT_0_COUNT; i++) {
        float real = MODEL_OUTPUT_0_SCALE * (float)(y[i] - MODEL_OUTPUT_0_ZERO_POINT);
        EXPECT(fwrite(&real, sizeof real, 1, out) == 1);
    }
    EXPECT((fclose(in) | fclose(out)) == 0);
    return 0;
}
