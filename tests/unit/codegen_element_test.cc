// Every elementwise operation on every type, as machine code against element_apply().
#include "probe.h"

#include <cfloat>
#include <cmath>
#include <random>

namespace
{

constexpr int64_t edge_count = 32;

std::vector<Scalar> edge_values(DType dtype)
{
    static const double reals[edge_count] = {
        0,     -0.0,  1,       -1,      0.5,      -0.5,      1.5,     2.5,
        -2.5,  2,     3,       -3,      0.1,      7.75,      -100.25, 255.5,
        65520, 1e-7,  1e-40,   -5e-324, 8388609,  3e9,       -3e9,    4503599627370497,
        1e19,  -1e30, FLT_MAX, DBL_MAX, INFINITY, -INFINITY, NAN,     -800};
    static const int64_t integers[edge_count] = {
        0,       1,         -1,        2,          -2,        3,         7,        8,
        -7,      15,        16,        31,         32,        63,        64,       100,
        127,     128,       -128,      255,        32767,     -32768,    65535,    2049,
        1 << 24, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN, -1234567, 123456789012};
    std::vector<Scalar> values(edge_count);
    for (int i = 0; i < edge_count; i++)
        values[i] = dtype_is_float(dtype) ? scalar_from_double(dtype, reals[i])
                                          : scalar_from_int(dtype, integers[i]);
    return values;
}

// The largest errors that docs/kernels.md states, in units in the last place.
double allowed_ulps(ElementOp op, DType dtype)
{
    bool is_single = dtype == DTYPE_F32;
    switch (op) {
    case ELEMENT_LOG:
    case ELEMENT_LOG1P:
    case ELEMENT_ATAN:
        return 2;
    case ELEMENT_EXP:
    case ELEMENT_QUICK_EXP:
    case ELEMENT_EXPM1:
    case ELEMENT_SIN:
    case ELEMENT_COS:
    case ELEMENT_POW:
        return 3;
    case ELEMENT_TANH:
    case ELEMENT_ERF:
        return is_single ? 7 : 4;
    default:
        return 0;
    }
}

double ulps_between(DType dtype, double actual, long double exact)
{
    bool is_single = dtype == DTYPE_F32;
    int exponent = std::max(exact == 0 ? INT_MIN : std::ilogb(exact), is_single ? -126 : -1022);
    return static_cast<double>(
        std::ldexp(std::abs(actual - exact), (is_single ? 23 : 52) - exponent));
}

long double exact_value(ElementOp op, long double x, long double y)
{
    switch (op) {
    case ELEMENT_EXP:
    case ELEMENT_QUICK_EXP:
        return std::exp(x);
    case ELEMENT_EXPM1:
        return std::expm1(x);
    case ELEMENT_LOG:
        return std::log(x);
    case ELEMENT_LOG1P:
        return std::log1p(x);
    case ELEMENT_TANH:
        return std::tanh(x);
    case ELEMENT_ERF:
        return std::erf(x);
    case ELEMENT_SIN:
        return std::sin(x);
    case ELEMENT_COS:
        return std::cos(x);
    case ELEMENT_ATAN:
        return std::atan(x);
    default:
        return std::pow(x, y);
    }
}

struct Case {
    ElementOp op;
    std::vector<Buffer> inputs;
    int64_t count;
    int lanes;
    Buffer output;
};

class Elements : public Probe
{
  protected:
    void add(ElementOp op, DType result, const std::vector<Buffer> &inputs, int64_t count,
             int lanes)
    {
        cases.push_back({op, inputs, count, lanes, add_map(op, result, inputs, count, lanes)});
    }

    // Every pair of edge values, and a third operand that varies with them.
    std::vector<Buffer> edge_operands(DType dtype)
    {
        std::vector<Scalar> edges = edge_values(dtype);
        std::vector<Scalar> columns[3];
        for (int64_t i = 0; i < edge_count * edge_count; i++) {
            columns[0].push_back(edges[i % edge_count]);
            columns[1].push_back(edges[i / edge_count]);
            columns[2].push_back(edges[i % 7]);
        }
        return {buffer(dtype, columns[0]), buffer(dtype, columns[1]), buffer(dtype, columns[2])};
    }

    // ARMv7's NEON and Helium treat denormal floats as zero.
    bool may_flush(const Case &c, DType dtype, double value) const
    {
        return target.architecture == ARCH_ARM && target.vector_bytes > 0 &&
               dtype_is_float(dtype) && c.inputs.back().dtype != DTYPE_F64 && value != 0 &&
               std::abs(value) < FLT_MIN;
    }

    // In units in the last place, and infinite for a wrong special value.
    double error_at(const Case &c, int64_t i) const
    {
        DType dtype = c.inputs.back().dtype;
        Scalar x[3] = {};
        for (size_t k = 0; k < c.inputs.size(); k++) {
            x[k] = read(c.inputs[k], i);
            if (may_flush(c, c.inputs[k].dtype, x[k].real))
                return 0;
        }
        Scalar expected = element_apply(c.op, c.output.dtype, dtype, x);
        Scalar actual = read(c.output, i);
        if (actual.integer == expected.integer || may_flush(c, c.output.dtype, expected.real))
            return 0;
        double least_normal = dtype == DTYPE_F32 ? 0x1p-126 : 0x1p-1022;
        if (c.op == ELEMENT_QUICK_EXP &&
            (x[0].real > 89 || (actual.real == 0 && expected.real < least_normal) ||
             (std::isinf(actual.real) && expected.real > 2 / least_normal)))
            return 0;
        if (!dtype_is_float(c.output.dtype))
            return INFINITY;
        if (std::isnan(expected.real) && std::isnan(actual.real))
            return 0;
        if ((c.op == ELEMENT_MIN || c.op == ELEMENT_MAX) && actual.real == expected.real)
            return 0;
        if (c.op == ELEMENT_MULADD)
            return is_multiply_add(dtype, x, actual) ? 0 : INFINITY;
        if (allowed_ulps(c.op, dtype) == 0 || !std::isfinite(expected.real + 0 * actual.real) ||
            std::signbit(expected.real) != std::signbit(actual.real))
            return INFINITY;
        return ulps_between(dtype, actual.real, exact_value(c.op, x[0].real, x[1].real));
    }

    static bool is_multiply_add(DType dtype, const Scalar *x, Scalar actual)
    {
        Scalar sum[] = {element_apply(ELEMENT_MUL, dtype, dtype, x), x[2]};
        double twice = element_apply(ELEMENT_ADD, dtype, dtype, sum).real;
        double once = dtype == DTYPE_F64
                          ? std::fma(x[0].real, x[1].real, x[2].real)
                          : std::fmaf(static_cast<float>(x[0].real), static_cast<float>(x[1].real),
                                      static_cast<float>(x[2].real));
        return actual.real == once || actual.real == twice ||
               (std::isnan(actual.real) && (std::isnan(once) || std::isnan(twice)));
    }

    void check(bool reports)
    {
        ASSERT_NO_FATAL_FAILURE(run());
        for (const Case &c : cases) {
            DType dtype = c.inputs.back().dtype;
            double worst = 0;
            int64_t at = 0;
            for (int64_t i = 0; i < c.count; i++)
                if (double error = error_at(c, i); error > worst)
                    std::tie(worst, at) = std::pair(error, i);
            std::string name = std::string(element_info(c.op)->name) + " " + dtype_name(dtype);
            if (reports && worst > 0)
                std::printf("%s: %.2f ulp\n", name.c_str(), worst);
            EXPECT_LE(worst, allowed_ulps(c.op, dtype))
                << name << "x" << c.lanes << " to " << dtype_name(c.output.dtype) << " of "
                << scalar_to_double(c.inputs[0].dtype, read(c.inputs[0], at)) << ", "
                << scalar_to_double(dtype, read(c.inputs.back(), at)) << " gave "
                << scalar_to_double(c.output.dtype, read(c.output, at));
        }
    }

    std::vector<int> lane_counts() const
    {
        if (natural_lanes() == 1)
            return {1};
        if (!std::getenv("INGOT_FULL"))
            return {natural_lanes()};
        return {1, 2, natural_lanes(), 2 * natural_lanes()};
    }

  private:
    std::vector<Case> cases;
};

TEST_P(Elements, AgreeOnEdgeValues)
{
    Buffer conditions = edge_operands(DTYPE_BOOL)[2];
    for (int d = 0; d < DTYPE_COUNT; d++) {
        auto dtype = static_cast<DType>(d);
        std::vector<Buffer> operands = edge_operands(dtype);
        for (int o = ELEMENT_NEG; o < ELEMENT_COUNT; o++) {
            auto op = static_cast<ElementOp>(o);
            const ElementInfo *info = element_info(op);
            if (!element_accepts(op, dtype))
                continue;
            std::vector<Buffer> inputs(operands.begin(), operands.begin() + info->arity);
            if (op == ELEMENT_SELECT)
                inputs[0] = conditions;
            for (int lanes : lane_counts())
                add(op, info->gives_bool ? DTYPE_BOOL : dtype, inputs,
                    info->arity == 1 ? edge_count : edge_count * edge_count, lanes);
        }
    }
    check(false);
}

TEST_P(Elements, CastBetweenAllTypes)
{
    for (int from = 0; from < DTYPE_COUNT; from++) {
        Buffer input = buffer(static_cast<DType>(from), edge_values(static_cast<DType>(from)));
        for (int to = 0; to < DTYPE_COUNT; to++)
            for (int lanes : lane_counts())
                add(ELEMENT_CAST, static_cast<DType>(to), {input}, edge_count, lanes);
    }
    check(false);
}

// A quarter of the arguments have any magnitude, and the rest lie within 1, 10 and 100.
std::vector<Scalar> random_values(DType dtype, int64_t count, unsigned seed)
{
    std::mt19937_64 generator(seed);
    std::uniform_real_distribution<double> unit(-1, 1);
    std::vector<Scalar> values(count);
    for (int64_t i = 0; i < count; i++) {
        double widest = dtype == DTYPE_F32 ? 140 : 1060;
        double scale = i % 4 == 3 ? std::exp2(widest * unit(generator)) : std::pow(10, i % 4);
        values[i] = scalar_from_double(dtype, scale * unit(generator));
    }
    return values;
}

TEST_P(Elements, MathIsWithinItsStatedError)
{
    int64_t count = target_runs_on_host(context, &target) ? 32768 : 4096;
    for (DType dtype : {DTYPE_F32, DTYPE_F64}) {
        Buffer x = buffer(dtype, random_values(dtype, count, 1));
        Buffer y = buffer(dtype, random_values(dtype, count + 1, 2));
        for (int op = ELEMENT_FLOOR; op <= ELEMENT_ATAN; op++)
            add(static_cast<ElementOp>(op), dtype, {x}, count, natural_lanes());
        y.offset_bytes += dtype_bytes(dtype);
        add(ELEMENT_REM, dtype, {y, x}, count, natural_lanes());
        add(ELEMENT_POW, dtype, {x, y}, count, natural_lanes());
    }
    Buffer singles = buffer(DTYPE_F32, random_values(DTYPE_F32, count, 3));
    add(ELEMENT_CAST, DTYPE_F16, {singles}, count, natural_lanes());
    add(ELEMENT_CAST, DTYPE_BF16, {singles}, count, natural_lanes());
    add(ELEMENT_CAST, DTYPE_F32, {{DTYPE_F16, singles.offset_bytes}}, count, natural_lanes());
    check(GetParam() == "native");
}

INSTANTIATE_TEST_SUITE_P(Targets, Elements, testing::ValuesIn(probe_variants()), variant_label);

} // namespace
