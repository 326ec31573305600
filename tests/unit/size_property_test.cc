// Builds random sizes beside their plain values at some points. However a size was simplified, it
// must have those values, lie within its bounds, and read back from its text.
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "scoped_context.h"

extern "C" {
#include "ir/text/scanner.h"
}

namespace
{

constexpr int POINTS = 24;
using Values = std::array<int64_t, POINTS>;

struct Sample {
    Size size;
    Values values;
    std::string recipe;
};

int64_t floor_divide(int64_t a, int64_t b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

struct Operation {
    const char *name;
    Size (*build)(Size, Size);
    int64_t (*compute)(int64_t, int64_t);
    bool divides;
};

constexpr Operation operations[] = {
    {"add", size_add, [](int64_t a, int64_t b) { return a + b; }},
    {"add", size_add, [](int64_t a, int64_t b) { return a + b; }},
    {"sub", size_sub, [](int64_t a, int64_t b) { return a - b; }},
    {"mul", size_mul, [](int64_t a, int64_t b) { return a * b; }},
    {"mul", size_mul, [](int64_t a, int64_t b) { return a * b; }},
    {"div", size_div, floor_divide, true},
    {"div", size_div, floor_divide, true},
    {"mod", size_mod, [](int64_t a, int64_t b) { return a - b * floor_divide(a, b); }, true},
    {"min", size_min, min_int},
    {"max", size_max, max_int},
    {"less", size_less, [](int64_t a, int64_t b) -> int64_t { return a < b; }},
    {"equal", size_equal, [](int64_t a, int64_t b) -> int64_t { return a == b; }},
};

class Generator
{
  public:
    explicit Generator(unsigned seed) : random(seed)
    {
        add_symbol("n", {1, 9}, {1, 9});
        add_symbol("m", {1, INT64_MAX}, {1, 20});
        add_symbol("k", {0, 6}, {0, 6});
        add_symbol("z", RANGE_ANY, {-9, 9});
        add_index(constant(between(2, 12)));
        add_index(leaves[0]);
        add_index(apply(operations[3], leaves[1], constant(between(1, 4))));
    }

    Sample expression(int depth)
    {
        if (depth == 0 || between(0, 5) == 0)
            return between(0, 2) ? leaves[between(0, std::ssize(leaves) - 1)]
                                 : constant(between(-4, 8));
        const Operation &operation = operations[between(0, std::ssize(operations) - 1)];
        Sample a = expression(depth - 1);
        Sample b = expression(static_cast<int>(between(0, depth - 1)));
        for (int64_t value : b.values)
            if (operation.divides && value == 0)
                return apply(operation, a, constant(between(2, 6)));
        return apply(operation, a, b);
    }

    int64_t evaluate(Size size, int point)
    {
        std::pair<Generator *, int> at = {this, point};
        auto look_up = [](Size leaf, void *data) -> int64_t {
            auto [self, index] = *static_cast<std::pair<Generator *, int> *>(data);
            for (const Sample &sample : self->leaves)
                if (sample.size == leaf)
                    return sample.values[index];
            return INT64_MIN;
        };
        return size_evaluate(size, look_up, &at);
    }

    Size read_back(Size size)
    {
        std::string text = size_text(size);
        Scanner scanner = scanner_new(context, text.data(), text.size());
        for (const Sample &leaf : leaves)
            table_set_string(scanner.symbols, leaf.recipe.c_str(), leaf.size);
        scanner.slots = extents.data();
        scanner.slot_count = static_cast<int>(extents.size());
        return scan_size(&scanner);
    }

  private:
    int64_t between(int64_t low, int64_t high)
    {
        return low + static_cast<int64_t>(random() % static_cast<uint64_t>(high - low + 1));
    }

    Sample constant(int64_t value)
    {
        Sample sample = {size_constant(context, value), {}, std::to_string(value)};
        sample.values.fill(value);
        return sample;
    }

    static Sample apply(const Operation &operation, const Sample &a, const Sample &b)
    {
        Sample result = {operation.build(a.size, b.size),
                         {},
                         std::string(operation.name) + "(" + a.recipe + ", " + b.recipe + ")"};
        for (int i = 0; i < POINTS; i++)
            result.values[i] = operation.compute(a.values[i], b.values[i]);
        return result;
    }

    void add_symbol(const char *name, Range range, Range sampled)
    {
        leaves.push_back({size_symbol(context, name, range), {}, name});
        for (int64_t &value : leaves.back().values)
            value = between(sampled.low, sampled.high);
    }

    void add_index(const Sample &extent)
    {
        Sample index = {size_index(static_cast<int>(extents.size()), extent.size),
                        {},
                        "#" + std::to_string(extents.size()) + "<" + extent.recipe};
        for (int i = 0; i < POINTS; i++)
            index.values[i] = between(0, extent.values[i] - 1);
        extents.push_back(extent.size);
        leaves.push_back(index);
    }

    ScopedContext context;
    std::mt19937 random;
    std::vector<Sample> leaves;
    std::vector<Size> extents;
};

void check_sample(Generator &generator, const Sample &sample)
{
    SCOPED_TRACE(sample.recipe + " became " + size_text(sample.size));
    Range range = size_range(sample.size);
    Size lowest = size_lowest(sample.size), highest = size_highest(sample.size);
    Size again = generator.read_back(sample.size);
    for (int i = 0; i < POINTS; i++) {
        int64_t value = sample.values[i];
        ASSERT_EQ(generator.evaluate(sample.size, i), value);
        ASSERT_EQ(generator.evaluate(again, i), value);
        ASSERT_TRUE(range.low <= value && value <= range.high) << value;
        ASSERT_TRUE(!lowest || generator.evaluate(lowest, i) <= value) << size_text(lowest);
        ASSERT_TRUE(!highest || generator.evaluate(highest, i) >= value) << size_text(highest);
    }
}

} // namespace

TEST(SizeProperty, SimplifyingKeepsValuesAndBoundsHold)
{
    for (unsigned seed = 0; seed < 200; seed++) {
        Generator generator(seed);
        for (int i = 0; i < 100 && !HasFailure(); i++)
            check_sample(generator, generator.expression(4));
    }
}

// The tails of a tiled loop take remainders of remainders of a convolution's output size.
TEST(SizeProperty, ARemainderOfARemainderSimplifies)
{
    ScopedContext context;
    Size n = size_symbol(context, "n", {1, 1000}), k = size_symbol(context, "k", {1, 9});
    for (int64_t stride = 1; stride <= 3; stride++) {
        for (int64_t dilation = 1; dilation <= 4; dilation++) {
            for (int64_t padding = 0; padding <= 8; padding++) {
                Size span = size_add_int(size_sub(n, size_mul_int(k, dilation)), padding);
                Size x = size_add_int(size_div_int(span, stride), 1);
                for (int64_t tile : {4, 6, 14})
                    ASSERT_EQ(size_mod_int(size_mod_int(x, tile), 2), size_mod_int(x, 2));
            }
        }
    }
}
