// Memory accesses, sizes, control flow and dot products as machine code.
#include "probe.h"

#include <cmath>
#include <random>

namespace
{

using Loops = Probe;

std::vector<Scalar> counting(DType dtype, int count)
{
    std::vector<Scalar> values(count);
    for (int i = 0; i < count; i++)
        values[i] = scalar_from_int(dtype, i + 1);
    return values;
}

// Each reads the last bytes before a guard page, and writes into zeros.
TEST_P(Loops, TouchOnlyActiveLanes)
{
    struct Case {
        Buffer stored, loaded;
        int lanes, active;
    };
    std::vector<Case> cases;
    int lanes = std::max(2, natural_lanes());
    for (DType dtype : {DTYPE_BOOL, DTYPE_U8, DTYPE_I16, DTYPE_F32, DTYPE_F64}) {
        for (int n = 0; n < 2 * (2 * lanes + 1); n++) {
            Case c = {buffer(dtype, 2L * lanes), buffer(dtype, 2L * lanes), 2 * lanes, n / 2};
            Buffer count = buffer(DTYPE_I32, {{.integer = c.active}});
            add_function([&](LoopBuilder *b) {
                Instruction *number =
                    loop_load(b, loop_type(DTYPE_I32, 1), pointer(b, count), constant(0));
                Size active = n % 2 ? loop_bind(b, number, {0, c.lanes}) : constant(c.active);
                LoopType type = loop_type(dtype, c.lanes);
                Instruction *x = loop_load_masked(b, type, pointer(b, tail(dtype, c.active)),
                                                  constant(0), active, nullptr);
                loop_store(b, pointer(b, c.loaded), constant(0), x);
                loop_store_masked(b, pointer(b, c.stored), constant(0), loop_integer(b, type, 1),
                                  active, nullptr);
            });
            cases.push_back(c);
        }
    }
    ASSERT_NO_FATAL_FAILURE(run());
    for (const Case &c : cases) {
        for (int i = 0; i < c.lanes; i++) {
            EXPECT_EQ(read(c.loaded, i).integer != 0, i < c.active) << c.active << " lane " << i;
            EXPECT_EQ(read(c.stored, i).integer != 0, i < c.active) << c.active << " lane " << i;
        }
    }
}

TEST_P(Loops, ObeyMasks)
{
    constexpr int lanes = 8;
    Buffer source = buffer(DTYPE_F32, counting(DTYPE_F32, 2 * lanes));
    Buffer flags = buffer(DTYPE_BOOL, counting(DTYPE_BOOL, lanes));
    Buffer output = buffer(DTYPE_F32, 5L * lanes);
    add_function([&](LoopBuilder *b) {
        LoopType type = loop_type(DTYPE_F32, lanes);
        Instruction *ramp = loop_ramp(b, loop_type(DTYPE_I32, lanes));
        Instruction *yes = loop_load(b, loop_type(DTYPE_BOOL, 1), pointer(b, flags), constant(0));
        Instruction *no = loop_binary(b, ELEMENT_LT, yes, yes);
        Instruction *odd = loop_cast(
            b, loop_binary(b, ELEMENT_AND, ramp, loop_integer(b, ramp->type, 1)), DTYPE_BOOL);
        odd = loop_binary(b, ELEMENT_AND, odd,
                          loop_load(b, odd->type, pointer(b, flags), constant(0)));
        Instruction *in = pointer(b, source);
        Instruction *out = pointer(b, output);
        Instruction *beyond = pointer(b, tail(DTYPE_F32, 0));
        Instruction *all = loop_load_masked(b, type, in, constant(0), nullptr, yes);
        loop_store(b, out, constant(0),
                   loop_binary(b, ELEMENT_ADD, all,
                               loop_load_masked(b, type, beyond, constant(0), nullptr, no)));
        loop_store(b, out, constant(lanes),
                   loop_load_masked(b, type, in, constant(0), constant(5), odd));
        loop_store_masked(b, out, constant(2L * lanes), all, nullptr, odd);
        loop_store_masked(b, out, constant(3L * lanes), all, nullptr, no);
        Instruction *offsets = loop_binary(b, ELEMENT_SUB, loop_integer(b, ramp->type, 0), ramp);
        loop_store(b, out, constant(4L * lanes),
                   loop_gather(b, DTYPE_F32, in, constant(9), offsets, odd));
    });
    ASSERT_NO_FATAL_FAILURE(run());
    for (int i = 0; i < lanes; i++) {
        int expected[] = {i + 1, i % 2 * (i < 5) * (i + 1), i % 2 * (i + 1), 0, i % 2 * (10 - i)};
        for (int row = 0; row < 5; row++)
            EXPECT_EQ(read(output, row * lanes + i).real, expected[row]) << row << " lane " << i;
    }
}

TEST_P(Loops, EvaluateSizesAsPythonDoes)
{
    const std::vector<std::function<Size(Size, Size)>> formulas = {
        [](Size x, Size y) {
            return size_select(size_equal(y, size_sub(y, y)), x, size_div(x, y));
        },
        [](Size x, Size y) {
            return size_select(size_equal(y, size_sub(y, y)), x, size_mod(x, y));
        },
        [](Size x, Size y) { return size_add(size_div_int(x, 4), size_mod_int(y, 8)); },
        [](Size x, Size y) { return size_mul(size_div_int(x, 3), size_mod_int(y, -3)); },
        [](Size x, Size y) { return size_div(size_add_int(x, 9), size_add_int(y, 10)); },
        [](Size x, Size y) { return size_sub(size_min(x, y), size_max_int(size_mul(x, y), 2)); },
        [](Size x, Size y) {
            return size_less(size_mul_int(x, 3000000000), size_mul_int(y, 3000000001));
        },
    };
    constexpr int64_t span = 18;
    Buffer output = buffer(DTYPE_I64, span * span * std::ssize(formulas));
    add_function([&](LoopBuilder *b) {
        Size x = nullptr;
        Size y = nullptr;
        LoopBuilder rows = loop_for(b, constant(-9), constant(9), 1, &x);
        LoopBuilder body = loop_for(&rows, constant(-9), constant(9), 1, &y);
        Size at = size_add_int(size_add(size_mul_int(x, span), y), 9 * span + 9);
        for (int k = 0; k < std::ssize(formulas); k++)
            loop_store(&body, pointer(&body, output), size_add_int(at, k * span * span),
                       loop_size(&body, DTYPE_I64, formulas[k](x, y)));
    });
    ASSERT_NO_FATAL_FAILURE(run());
    for (int64_t i = 0; i < span * span * std::ssize(formulas); i++) {
        Size expected =
            formulas[i / span / span](constant(i / span % span - 9), constant(i % span - 9));
        EXPECT_EQ(read(output, i).integer, expected->value) << i;
    }
}

// On a 32-bit target, the low half of this index would pass for one in range.
TEST_P(Loops, KeepAllBitsOfANumberReadFromData)
{
    Buffer index = buffer(DTYPE_I64, {{.integer = (1LL << 32) + 1}});
    add_function([&](LoopBuilder *b) {
        Instruction *at = pointer(b, index);
        Size x = loop_bind(b, loop_load(b, loop_type(DTYPE_I64, 1), at, constant(0)),
                           {INT64_MIN, INT64_MAX});
        loop_store(b, at, constant(0), loop_size(b, DTYPE_I64, size_within(x, constant(5))));
    });
    ASSERT_NO_FATAL_FAILURE(run());
    EXPECT_EQ(read(index, 0).integer, 0);
}

TEST_P(Loops, BranchBreakAndReduce)
{
    Buffer source = buffer(DTYPE_F32, counting(DTYPE_F32, 64));
    Buffer output = buffer(DTYPE_F32, 2);
    add_function([&](LoopBuilder *b) {
        LoopType type = loop_type(DTYPE_F32, 4);
        Instruction *total = loop_variable(b, loop_integer(b, type, 0));
        Size i = nullptr;
        LoopBuilder body = loop_for(b, constant(0), constant(64), 4, &i);
        LoopBuilder going;
        LoopBuilder done = loop_if(&body, size_less(constant(8), i), &going);
        loop_break(&done);
        Instruction *x = loop_load(&going, type, pointer(&going, source), i);
        loop_set(&going, total, loop_binary(&going, ELEMENT_ADD, loop_get(&going, total), x));

        Instruction *sums = loop_get(b, total);
        Instruction *local = loop_local(b, 8);
        loop_store(b, local, constant(0), loop_reduce(b, ELEMENT_ADD, sums));
        loop_store(b, local, constant(1),
                   loop_reduce(b, ELEMENT_MAX, loop_insert(b, sums, 3, loop_extract(b, sums, 0))));
        Instruction *arguments[] = {pointer(b, output), local,
                                    loop_integer(b, loop_index_type(b), 8)};
        loop_call_named(b, loop_pointer_type(), "memcpy", 3, arguments);
    });
    ASSERT_NO_FATAL_FAILURE(run());
    EXPECT_EQ(read(output, 0).real, 78);
    EXPECT_EQ(read(output, 1).real, 3 + 7 + 11);
}

std::vector<Scalar> extremes(DType dtype, int count, std::mt19937 &generator)
{
    std::vector<Scalar> values(count);
    for (int i = 0; i < count; i++) {
        Scalar choices[] = {scalar_lowest(dtype), scalar_highest(dtype),
                            scalar_from_int(dtype, static_cast<int64_t>(generator()))};
        values[i] = choices[i < 4 ? 0 : i < 8 ? 1 : generator() % 3];
    }
    return values;
}

TEST_P(Loops, DotIsExactAtExtremes)
{
    struct Case {
        Buffer sums, x, y;
        int lanes, group;
    };
    constexpr int count = 64;
    std::mt19937 generator(1); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::vector<Case> cases;
    for (DotShape shape : {target.dot,
                           {2, DTYPE_I16, DTYPE_I16},
                           {2, DTYPE_U8, DTYPE_I8},
                           {4, DTYPE_U8, DTYPE_I8},
                           {4, DTYPE_I8, DTYPE_I8},
                           {16, DTYPE_I8, DTYPE_I8}}) {
        for (int lanes : {1, shape.group == 16 ? 1 : 2 * natural_lanes()}) {
            Case c = {buffer(DTYPE_I32, counting(DTYPE_I32, count)),
                      buffer(shape.x, extremes(shape.x, count * shape.group, generator)),
                      buffer(shape.y, extremes(shape.y, count * shape.group, generator)), lanes,
                      shape.group};
            add_function([&](LoopBuilder *outer) {
                Size i = nullptr;
                LoopBuilder b = loop_for(outer, constant(0), constant(count), lanes, &i);
                auto load = [&](Buffer from, int group) {
                    return loop_load(&b, loop_type(from.dtype, lanes * group), pointer(&b, from),
                                     size_mul_int(i, group));
                };
                loop_store(&b, pointer(&b, c.sums), i,
                           loop_dot(&b, load(c.sums, 1), load(c.x, c.group), load(c.y, c.group)));
            });
            cases.push_back(c);
        }
    }
    ASSERT_NO_FATAL_FAILURE(run());
    for (const Case &c : cases) {
        for (int i = 0; i < count; i++) {
            int64_t sum = i + 1;
            for (int k = i * c.group; k < (i + 1) * c.group; k++)
                sum += read(c.x, k).integer * read(c.y, k).integer;
            EXPECT_EQ(read(c.sums, i).integer, static_cast<int32_t>(sum))
                << c.group << "x" << c.lanes;
        }
    }
}

TEST_P(Loops, RequantizeWithTiesToEvenAndNanToZero)
{
    const std::vector<Scalar> inputs = {{0.5},  {1.5},       {-2.5}, {126.6},
                                        {1e30}, {-INFINITY}, {NAN},  {-0.7}};
    const int expected[] = {0, 2, -2, 127, 127, -128, 0, -1};
    Buffer source = buffer(DTYPE_F32, inputs);
    Buffer outputs[] = {buffer(DTYPE_I8, 8), buffer(DTYPE_I32, 8)};
    add_function([&](LoopBuilder *b) {
        LoopType type = loop_type(DTYPE_F32, 8);
        Instruction *x = loop_load(b, type, pointer(b, source), constant(0));
        x = loop_binary(b, ELEMENT_MAX, x, loop_integer(b, type, -128));
        x = loop_binary(b, ELEMENT_MIN, x, loop_integer(b, type, 127));
        x = loop_element(b, ELEMENT_ROUND, DTYPE_F32, &x);
        for (Buffer output : outputs)
            loop_store(b, pointer(b, output), constant(0), loop_cast(b, x, output.dtype));
    });
    ASSERT_NO_FATAL_FAILURE(run());
    for (Buffer output : outputs)
        for (int i = 0; i < 8; i++)
            EXPECT_EQ(read(output, i).integer, expected[i]) << i;
}

INSTANTIATE_TEST_SUITE_P(Targets, Loops, testing::ValuesIn(probe_variants()), variant_label);

} // namespace
