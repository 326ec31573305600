/* Runs the integers in the file "in", and writes both outputs to "out". */
#include "../expect.h"
#include "model.h"

#if MODEL_SERVING_DEFAULT_IMAGE_0_ZERO_POINT != -7 || MODEL_IDENTITY_ZERO_POINT != -128
#error "zero points are integer constants"
#endif

static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES];
static int8_t image[MODEL_SERVING_DEFAULT_IMAGE_0_COUNT];
static int8_t scores[MODEL_IDENTITY_COUNT], features[MODEL_FEATURES_COUNT];
static const float scales[] = {MODEL_SERVING_DEFAULT_IMAGE_0_SCALE, MODEL_IDENTITY_SCALE,
                               MODEL_FEATURES_SCALE};

static const IngotTensorInfo *port(int32_t index)
{
    return ingot_tensor(model_descriptor(), ingot_entry(model_descriptor(), 0), index);
}

int main(void)
{
    EXPECT(scales[0] == 0.03F && scales[1] == 1.0F / 256 && scales[2] == 0.05F);
    for (int32_t i = 0; i < 3; i++)
        EXPECT(port(i)->scale == scales[i]);
    EXPECT(port(0)->zero_point == -7 && port(2)->zero_point == MODEL_FEATURES_ZERO_POINT);

    FILE *in = fopen("in", "rb");
    FILE *out = fopen("out", "wb");
    EXPECT(in && out && fread(image, sizeof image, 1, in) == 1);
    IngotContext context;
    EXPECT(model_init(&context, arena, sizeof arena) == INGOT_OK);
    EXPECT(model_run(&context, image, scores, features) == INGOT_OK);
    EXPECT(fwrite(scores, sizeof scores, 1, out) == 1);
    EXPECT(fwrite(features, sizeof features, 1, out) == 1);
    EXPECT((fclose(in) | fclose(out)) == 0);
    return 0;
}
