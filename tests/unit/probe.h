// Runs small loop functions as real code, on any target: each works on one shared block of memory,
// which goes to the program and comes back as a file.
#ifndef INGOT_TESTS_PROBE_H
#define INGOT_TESTS_PROBE_H

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

extern "C" {
#include "codegen/codegen.h"
}

// A target's name, which may be followed by "/" and a float ABI, "size" or "c".
using Variant = std::string;

// A few unlike targets, or all of them if INGOT_FULL is set.
std::vector<Variant> probe_variants();
std::string variant_label(const testing::TestParamInfo<Variant> &info);

struct Buffer {
    DType dtype;
    int64_t offset_bytes;
};

class Probe : public testing::TestWithParam<Variant>
{
  protected:
    void SetUp() override;
    void TearDown() override;
    virtual bool needs_to_run() const
    {
        return true;
    }

    Size constant(int64_t value);
    int natural_lanes() const; // of f32
    Buffer buffer(DType dtype, const std::vector<Scalar> &values);
    Buffer buffer(DType dtype, int64_t count);
    // The last bytes of the memory. On Linux, a read past them faults.
    Buffer tail(DType dtype, int64_t count) const;
    Instruction *pointer(LoopBuilder *b, Buffer buffer);
    Scalar read(Buffer buffer, int64_t index) const;

    void add_function(const std::function<void(LoopBuilder *)> &build);
    // Applies an operation to `count` elements, which is a multiple of `lanes`.
    Buffer add_map(ElementOp op, DType result, const std::vector<Buffer> &inputs, int64_t count,
                   int lanes);
    void run();
    std::string assembly();

    Context *context = nullptr;
    Target target{};
    LoopModule *module = nullptr;

  private:
    void add_entry();
    std::string write_code();

    std::vector<unsigned char> memory;
    std::string folder, option;
};

#endif
