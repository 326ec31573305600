// The integer form, evaluated, against its definitions written out plainly.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "scoped_context.h"

extern "C" {
#include "ir/evaluate.h"
#include "ir/integer.h"
#include "ir/value_facts.h"
}

namespace
{

using Numbers = std::vector<int64_t>;

class Integers : public testing::Test
{
  protected:
    ScopedContext context;
    Program *program = program_new(context);
    Builder builder = builder_at_end(program, function_new(program, "f")->body);
    Builder *b = &builder;
    std::mt19937_64 random{0};

    Numbers draw(size_t count, int64_t low, int64_t high)
    {
        Numbers numbers(count);
        for (int64_t &number : numbers)
            number = std::uniform_int_distribution<int64_t>(low, high)(random);
        return numbers;
    }

    Numbers draw(size_t count, DType dtype)
    {
        Numbers numbers = draw(count, scalar_lowest(dtype).integer, scalar_highest(dtype).integer);
        numbers.back() = scalar_lowest(dtype).integer;
        return numbers;
    }

    Value *constant(DType dtype, const Numbers &dims, const Numbers &numbers)
    {
        Array array = array_new(context, dtype, static_cast<int>(dims.size()), dims.data());
        for (int64_t i = 0; i < array_count(&array); i++)
            scalar_store(dtype, array.data, i, Scalar{.integer = numbers.at(i)});
        return ir_array(b, array);
    }

    Value *row(DType dtype, const Numbers &numbers)
    {
        return constant(dtype, {static_cast<int64_t>(numbers.size())}, numbers);
    }

    Numbers evaluated(const Value *value)
    {
        const Array *array = evaluate_constant(program, value);
        Numbers numbers;
        for (int64_t i = 0; array && i < array_count(array); i++)
            numbers.push_back(scalar_load(array->dtype, array->data, i).integer);
        return numbers;
    }
};

// x / 2^bits to the nearest integer. `tie` is -1 for even, 0 for away from zero and 1 for up.
int64_t divided(__int128 x, int bits, int tie)
{
    __int128 below = x >> bits;
    __int128 twice_rest = 2 * (x - below * (__int128{1} << bits));
    if (twice_rest != __int128{1} << bits)
        return static_cast<int64_t>(below + (twice_rest > __int128{1} << bits));
    return static_cast<int64_t>(below + (tie < 0 ? below & 1 : tie > 0 || x > 0));
}

TEST_F(Integers, EachRoundingTreatsTiesAsItSays)
{
    enum { COUNT = 4000 };
    Numbers x = draw(COUNT, -300, 300);
    Numbers multipliers = draw(COUNT, 1 << 30, INT32_MAX);
    Numbers shifts = draw(COUNT, -6, 3);
    std::vector<double> scales;
    Numbers twice, cheap, even, wide, wide_x;
    for (int i = 0; i < COUNT; i++) {
        int64_t m = i % 2 ? multipliers[i] : i % 100 ? 1 << 30 : 0;
        int shift = static_cast<int>(i % 7 || shifts[i] > 0 ? shifts[i] : 5 * shifts[i]);
        x[i] *= i % 7 || shift > 0 ? 1 : 7000000;
        scales.push_back(std::ldexp(m, shift - 31));
        int64_t high = divided(__int128{x[i]} * (1 << std::max(shift, 0)) * m, 31, 1);
        twice.push_back(divided(high, std::max(-shift, 0), 0));
        cheap.push_back(divided(high, std::max(-shift, 0), 1));
        even.push_back(divided(__int128{x[i]} * m, 31 - shift, -1));
        wide_x.push_back(x[i] * (shift < -10 ? 1000 : 1));
        int64_t short_m = m < 0x7fff0000 ? (m + 0x8000) >> 16 : 0x7fff;
        wide.push_back(divided(__int128{wide_x[i]} * short_m, 15 - shift, 1));
    }
    Value *scale = ir_channel_scales(b, scales.data(), COUNT, 0, 1);
    Value *sums = row(DTYPE_I32, x);
    EXPECT_NE(twice, cheap);
    EXPECT_EQ(evaluated(ir_rescale(b, sums, scale, ROUND_AS_GEMMLOWP)), twice);
    EXPECT_EQ(evaluated(ir_rescale(b, sums, scale, ROUND_CHEAPLY)), cheap);
    EXPECT_EQ(evaluated(ir_rescale(b, sums, scale, ROUND_TO_EVEN)), even);
    EXPECT_EQ(evaluated(ir_rescale(b, row(DTYPE_I64, wide_x), scale, ROUND_AS_GEMMLOWP)), wide);
    for (int low : {-128, -5, -4}) {
        Numbers want;
        for (int64_t number : twice)
            want.push_back(std::clamp<int64_t>(number - 4, low, 100));
        IntegerRange range = {DTYPE_I8, -4, low, 100};
        EXPECT_EQ(evaluated(ir_requantize(b, sums, scale, ROUND_AS_GEMMLOWP, range)), want);
    }
}

TEST_F(Integers, AScaleThatNoMultiplierHoldsIsRefused)
{
    for (double scale : {1e10, double{NAN}}) {
        EXPECT_FALSE(context.attempt([&] {
            ir_rescale(b, ir_integer(b, DTYPE_I32, 1), ir_number(b, DTYPE_F64, scale),
                       ROUND_CHEAPLY);
        }));
        EXPECT_NE(context.error().find("below 2^30"), std::string::npos);
    }
}

TEST_F(Integers, DivisionByAPowerHoldsAtTheEnds)
{
    Numbers x, exponents, want;
    for (int64_t number : {INT32_MIN, INT32_MIN + 1, -6, -1, 0, 6, INT32_MAX}) {
        for (int exponent : {0, 1, 2, 31}) {
            x.push_back(number);
            exponents.push_back(exponent);
            want.push_back(divided(number, exponent, 0));
        }
    }
    EXPECT_EQ(evaluated(ir_divide_by_power(b, row(DTYPE_I32, x), row(DTYPE_I32, exponents))), want);
}

TEST_F(Integers, ATableIsReadInRisingOrder)
{
    for (DType dtype : {DTYPE_I8, DTYPE_U8}) {
        Numbers x = draw(100, dtype);
        EXPECT_EQ(evaluated(ir_lookup(b, row(dtype, x), ir_table_domain(b, dtype))), x);
    }
}

// A padded convolution along one axis. Spread out, it has the condition of a transposed one.
struct Convolution {
    static constexpr int length = 6, taps = 3;
    int channels, spread;
    Numbers x, weights, weight_zeros, bias;
    int64_t zero;

    Numbers sums() const
    {
        Numbers all;
        for (int at = 0; at < length; at++) {
            for (int channel = 0; channel < channels; channel++) {
                all.push_back(bias[channel]);
                for (int tap = 0, from = at - 1; tap < taps; tap++, from++)
                    if (from >= 0 && from % spread == 0 && from / spread < length)
                        all.back() += (x[from / spread] - zero) *
                                      (weights[channel * taps + tap] - weight_zeros[channel]);
            }
        }
        return all;
    }
};

TEST_F(Integers, ContractionsTakeOffZeroPointsAndPadWithThem)
{
    for (int trial = 0; trial < 300; trial++) {
        DType x_type = std::vector{DTYPE_I8, DTYPE_U8, DTYPE_I16}[random() % 3];
        DType weight_type = random() % 2 ? DTYPE_I8 : DTYPE_U8;
        Convolution c = {random() % 2 ? 1 : 4, random() % 2 ? 1 : 2, draw(c.length, x_type)};
        c.weights = draw(c.channels * c.taps, weight_type);
        c.weight_zeros = random() % 2 ? Numbers(c.channels) : draw(c.channels, weight_type);
        c.bias = draw(c.channels, -1000, 1000);
        c.zero = random() % 4 ? draw(2, x_type)[random() % 2] : 0;

        Shape shape = shape_from_ints(context, 2, Numbers{c.length, c.channels}.data());
        Shape summed = shape_from_ints(context, 1, Numbers{c.taps}.data());
        Size tap = size_index(2, summed.dims[0]);
        Size from = size_add_int(size_add(size_index(0, shape.dims[0]), tap), -1);
        IntegerOperand x = {
            row(x_type, c.x), {1, {size_div_int(from, c.spread)}}, ir_integer(b, x_type, c.zero)};
        map_require(&x.map, map_in_bounds(context, &x.map, &x.integers->shape));
        map_require(&x.map, size_equal(size_mod_int(from, c.spread), ir_size(b, 0)));
        IntegerOperand weights = {constant(weight_type, {c.channels, c.taps}, c.weights),
                                  {2, {size_index(1, shape.dims[1]), tap}},
                                  row(weight_type, c.weight_zeros)};
        Value *sums = ir_integer_contract(b, random() % 2 ? DTYPE_I32 : DTYPE_I64, shape, summed, x,
                                          weights, row(DTYPE_I32, c.bias));
        ASSERT_EQ(evaluated(sums), c.sums()) << "trial " << trial;
    }
}

} // namespace
