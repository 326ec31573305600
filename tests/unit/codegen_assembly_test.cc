// The instructions that decide speed, read from the assembly.
#include "probe.h"

#include <algorithm>
#include <regex>

namespace
{

struct Expected {
    const char *target;
    int rows, vectors; // of the largest tile
    const char *multiply, *relu, *dot, *stack;
};

const Expected expectations[] = {
    {"x86-64-v3", 6, 2, "vfmadd231ps\t%ymm", "vmaxps", "vpmaddwd", "%rsp"},
    {"x86-64-v4", 6, 4, "vfmadd231ps\t%zmm", "vmaxps", "vpmaddwd", "%rsp"},
    {"cortex-a53", 12, 2, R"(fmla\t.*\.s\[\d\])", "fmax\t", "sadalp", R"(\[sp)"},
    {"cortex-a76", 12, 2, R"(fmla\t.*\.s\[\d\])", "fmax\t", R"(sdot\t.*\.4b\[\d\])", R"(\[sp)"},
    {"cortex-a7", 4, 2, "vfma.f32\tq", "vmax.f32", "vpadal.s16", R"(\[sp)"},
    {"cortex-m4", 4, 4, "vfma.f32", "vcmp", "smlad", R"(\[sp)"},
};

std::vector<Variant> expected_targets()
{
    std::vector<Variant> names;
    for (const Expected &row : expectations)
        names.emplace_back(row.target);
    return names;
}

int occurrences(const std::string &text, const char *pattern)
{
    std::regex expression(pattern);
    return static_cast<int>(
        std::distance(std::sregex_iterator(text.begin(), text.end(), expression), {}));
}

// From the last label before the first match to the branch back to that label.
std::string loop_around(const std::string &text, const char *pattern)
{
    std::smatch match;
    if (!std::regex_search(text, match, std::regex(pattern)))
        return "";
    size_t start = text.rfind("\n.L", match.position()) + 1;
    std::string label = text.substr(start, text.find(':', start) - start);
    return text.substr(start, text.find(label + "\n", start) - start);
}

class Assembly : public Probe
{
  protected:
    bool needs_to_run() const override
    {
        return false;
    }

    const Expected &expected() const
    {
        return *std::ranges::find(expectations, GetParam(), &Expected::target);
    }

    // A group of activations in every lane. NEON loads those of several rows together.
    Instruction *activation(LoopBuilder *b, Instruction *base, Size k, int row, DotShape shape)
    {
        int lanes = natural_lanes();
        int together = target.has_lane_multiply ? 4 : 1;
        Size at = size_add_int(size_mul_int(k, 16), row - row % together);
        Instruction *x = loop_load(b, loop_type(shape.x, together * shape.group), base,
                                   size_mul_int(at, shape.group));
        if (lanes == 1)
            return x;
        x = shape.group > 1 ? loop_reinterpret(b, x, DTYPE_I32) : x;
        std::vector<int> picks(lanes, row % together);
        x = together > 1 ? loop_shuffle(b, x, x, lanes, picks.data()) : loop_splat(b, x, lanes);
        return loop_reinterpret(b, x, shape.x);
    }

    std::string tile(int rows, int vectors, DotShape shape)
    {
        int lanes = natural_lanes();
        DType dtype = shape.x == DTYPE_F32 ? DTYPE_F32 : DTYPE_I32;
        add_function([&](LoopBuilder *b) {
            Instruction *base = b->function->parameters.items[0];
            std::vector<Instruction *> sums(static_cast<size_t>(rows) * vectors);
            for (Instruction *&sum : sums)
                sum = loop_variable(b, loop_integer(b, loop_type(dtype, lanes), 0));
            Size k = nullptr;
            LoopBuilder body = loop_for(b, constant(0), constant(64), 1, &k);
            std::vector<Instruction *> weights(vectors);
            for (int v = 0; v < vectors; v++) {
                Size at = size_add_int(size_mul_int(k, vectors), v + 32);
                weights[v] = loop_load(&body, loop_type(shape.y, lanes * shape.group), base,
                                       size_mul_int(at, int64_t{lanes} * shape.group));
            }
            for (int i = 0; i < rows * vectors; i++) {
                Instruction *x[] = {activation(&body, base, k, i / vectors, shape),
                                    weights[i % vectors], loop_get(&body, sums[i])};
                Instruction *sum = dtype == DTYPE_F32
                                       ? loop_element(&body, ELEMENT_MULADD, dtype, x)
                                       : loop_dot(&body, x[2], x[0], x[1]);
                sum->number = shape.order == DOT_IN_HALVES;
                loop_set(&body, sums[i], sum);
            }
            for (int i = 0; i < rows * vectors; i++)
                loop_store(b, base, constant(int64_t{i} * lanes), loop_get(b, sums[i]));
        });
        return assembly();
    }
};

TEST_P(Assembly, AFullTileStaysInRegisters)
{
    const Expected &e = expected();
    std::string loop = loop_around(tile(e.rows, e.vectors, {1, DTYPE_F32, DTYPE_F32}), e.multiply);
    EXPECT_EQ(occurrences(loop, e.multiply), e.rows * e.vectors) << loop;
    EXPECT_EQ(occurrences(loop, e.stack), 0) << loop;
    // The loads, the multiplications, and the loop's own few.
    EXPECT_LE(occurrences(loop, "\n\t"), e.rows * e.vectors + e.rows + e.vectors + 6) << loop;
}

TEST_P(Assembly, AnIntegerTileUsesTheDotInstruction)
{
    int rows = natural_lanes() == 1 ? 1 : 4;
    std::string loop = loop_around(tile(rows, 2, target.dot), expected().dot);
    EXPECT_GE(occurrences(loop, expected().dot), rows * 2) << loop;
    EXPECT_EQ(occurrences(loop, expected().stack), 0) << loop;
}

TEST_P(Assembly, ReluNeedsNoTestForNan)
{
    add_function([&](LoopBuilder *b) {
        Instruction *base = b->function->parameters.items[0];
        Instruction *x = loop_load(b, loop_type(DTYPE_F32, natural_lanes()), base, constant(0));
        loop_store(b, base, constant(0),
                   loop_binary(b, ELEMENT_MAX, x, loop_integer(b, x->type, 0)));
    });
    std::string text = assembly();
    EXPECT_EQ(occurrences(text, expected().relu), 1) << text;
    EXPECT_EQ(occurrences(text, "unord|blend"), 0) << text;
}

INSTANTIATE_TEST_SUITE_P(Targets, Assembly, testing::ValuesIn(expected_targets()), variant_label);

} // namespace
