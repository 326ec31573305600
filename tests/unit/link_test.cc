// The linker behind in-process runs, for an AArch64 host: the system's loader, under QEMU, must
// take its shared object, and the C API's test program must pass against it.
#include "scoped_context.h"

#include <gtest/gtest.h>

extern "C" {
#include "library/library.h"
}

namespace
{

bool succeeds(const std::string &command)
{
    return std::system(command.c_str()) == 0; // NOLINT(cert-env33-c)
}

} // namespace

TEST(Link, SharedObjectLoadsOnAArch64)
{
    if (!succeeds("(command -v aarch64-linux-gnu-gcc && command -v qemu-aarch64) > /dev/null"))
        GTEST_SKIP() << "needs aarch64-linux-gnu-gcc and qemu-aarch64; run tools/setup";
    ScopedContext context;
    Options options{};
    options.model_path = INGOT_SOURCE_DIR "/tests/compatibility/stream.ir";
    options.targets = "cortex-a53,cortex-a76";
    options.emits_shared = true;
    const char *folder = nullptr;
    ASSERT_TRUE(context.attempt([&] {
        const Library *library = library_build(context, &options);
        Outputs *outputs = outputs_new(context);
        folder = scratch_folder(context);
        library_write(library, outputs, folder);
        outputs_commit(outputs);
    })) << context.error();

    std::string there = std::string("cd '") + folder + "' && ";
    ASSERT_TRUE(succeeds(there + "aarch64-linux-gnu-gcc -I. '" INGOT_SOURCE_DIR
                                 "/tests/compatibility/api_v1.c' -L. -lstream -o program"));
    EXPECT_TRUE(succeeds(
        there +
        "qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=. ./program > /dev/null"));
}
