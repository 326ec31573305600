// The harness behind `ingot run` must catch a model that strays outside its buffers.
#include "scoped_context.h"

#include <gtest/gtest.h>

extern "C" {
#include "execute/load.h"
#include "runtime/harness/harness.h"
}

namespace
{

constexpr int noise_entry = 2, noise_count = 8; // of stream.ir

template <int index> IngotStatus write_at(IngotContext *, int32_t, const IngotTensor *tensors)
{
    static_cast<volatile float *>(tensors[0].data)[index] = 1;
    return INGOT_OK;
}

const char *call_with(IngotModel model, decltype(IngotModel::call) call)
{
    struct {
        HarnessRequest header;
        HarnessTensor output;
    } request = {{noise_entry, 1, 0, 0}, {noise_count, {}}};
    model.call = call;
    FILE *in = fmemopen(&request, sizeof request, "rb"), *out = tmpfile();
    const char *problem = harness_call(&model, in, out);
    fclose(in);
    fclose(out);
    return problem;
}

} // namespace

TEST(HarnessDeathTest, CatchesWritesOnEitherSideOfAnOutput)
{
    ScopedContext context;
    Options options{};
    options.model_path = INGOT_SOURCE_DIR "/tests/compatibility/stream.ir";
    options.targets = "native";
    IngotModel model{};
    ASSERT_TRUE(context.attempt([&] { model = load_model(library_build(context, &options)); }))
        << context.error();

    EXPECT_EQ(call_with(model, write_at<noise_count - 1>), nullptr);
    EXPECT_NE(call_with(model, write_at<-1>), nullptr);
    EXPECT_DEATH(call_with(model, write_at<noise_count>), "");
}
