// The FFT and the sort, linked into generated code, against their definitions.
#include "probe.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <random>

extern "C" {
#include "kernels/kernels.h"
}

namespace
{

struct Transform {
    Buffer in, out, fence;
    int64_t n;
    int kind;
};

class Kernels : public Probe
{
  protected:
    void call(LoopBuilder *b, const char *name, const std::vector<Buffer> &buffers, int64_t n,
              int flag)
    {
        std::vector<Instruction *> arguments;
        arguments.reserve(buffers.size() + 2);
        for (Buffer buffer : buffers)
            arguments.push_back(pointer(b, buffer));
        arguments.push_back(loop_integer(b, loop_index_type(b), n));
        arguments.push_back(loop_integer(b, loop_type(DTYPE_I32, 1), flag));
        loop_call_named(b, loop_void_type(),
                        format_string(context, "%s_%s", name, dtype_name(buffers[1].dtype)),
                        static_cast<int>(arguments.size()), arguments.data());
    }

    // Each buffer is followed by one that would show a write past its end.
    Transform add_transform(DType dtype, int64_t n, int kind)
    {
        std::vector<Scalar> samples(kind == 2 ? n : 2 * n);
        for (Scalar &sample : samples)
            sample = scalar_from_double(dtype, std::normal_distribution<>()(generator));
        Buffer table = buffer(dtype, ingot_fft_table_count(n, kind));
        Buffer out = buffer(dtype, kind == 2 ? 2 * (n / 2 + 1) : 2 * n);
        Buffer in = buffer(dtype, samples);
        Buffer work = buffer(dtype, ingot_fft_work_count(n, kind));
        add_function([&](LoopBuilder *b) {
            call(b, "ingot_fft_prepare", {table, work}, n, kind);
            call(b, "ingot_fft", {out, in, table, work}, n, kind);
        });
        return {in, out, buffer(dtype, 1), n, kind};
    }

    // The largest error in a bin, as a share of a typical bin.
    double transform_error(const Transform &t) const
    {
        std::vector<std::complex<double>> roots(t.n);
        std::vector<std::complex<double>> x(t.n);
        for (int64_t j = 0; j < t.n; j++) {
            double turns = static_cast<double>(j) / static_cast<double>(t.n);
            roots[j] = std::polar(1.0, (t.kind == 1 ? 2 : -2) * std::numbers::pi * turns);
            x[j] = t.kind == 2 ? read(t.in, j).real
                               : std::complex(read(t.in, 2 * j).real, read(t.in, 2 * j + 1).real);
        }
        double worst = 0;
        for (int64_t k = 0; k < (t.kind == 2 ? t.n / 2 + 1 : t.n); k++) {
            std::complex<double> error(-read(t.out, 2 * k).real, -read(t.out, 2 * k + 1).real);
            for (int64_t j = 0; j < t.n; j++)
                error += x[j] * roots[j * k % t.n];
            worst = std::abs(error) <= worst      ? worst
                    : std::isnan(std::abs(error)) ? INFINITY
                                                  : std::abs(error);
        }
        return worst / std::sqrt(t.n);
    }

    std::mt19937 generator{1}; // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

TEST_P(Kernels, FftMatchesTheDefinition)
{
    std::vector<int64_t> lengths(36);
    std::iota(lengths.begin(), lengths.end(), 1);
    lengths.insert(lengths.end(), {77, 97, 169, 194, 210, 400});
    std::vector<Transform> transforms;
    for (DType dtype : {DTYPE_F32, DTYPE_F64})
        for (int64_t n : lengths)
            for (int kind = 0; kind < 3; kind++)
                transforms.push_back(add_transform(dtype, n, kind));
    ASSERT_NO_FATAL_FAILURE(run());
    for (const Transform &t : transforms) {
        // Some twenty roundings; in f64 the direct sum's own error is the larger part.
        EXPECT_LT(transform_error(t), t.in.dtype == DTYPE_F32 ? 2e-6 : 1e-14)
            << t.n << " kind " << t.kind;
        EXPECT_EQ(read(t.fence, 0).integer, 0) << t.n;
    }
}

TEST(Fft, CountsStayWithinTheirBound)
{
    for (intptr_t n = 1; n < 20000; n += 1 + n / 500) {
        for (int kind = 0; kind < 3; kind++) {
            ASSERT_LE(ingot_fft_table_count(n, kind), INGOT_FFT_COUNT_BOUND(n));
            ASSERT_LE(ingot_fft_work_count(n, kind), INGOT_FFT_COUNT_BOUND(n));
        }
    }
}

TEST_P(Kernels, SortIsStableWithNanLargest)
{
    struct Case {
        Buffer positions;
        std::vector<int64_t> expected;
    };
    std::vector<Case> cases;
    for (int variant = 0; variant < 6 * 20; variant++) {
        const DType dtypes[] = {DTYPE_F32, DTYPE_F64, DTYPE_I64};
        DType dtype = dtypes[variant % 3];
        bool descending = variant % 6 >= 3;
        int64_t n = variant / 6;
        std::vector<int> ranks(n);
        std::vector<Scalar> keys(n);
        for (int64_t i = 0; i < n; i++) {
            ranks[i] = static_cast<int>(generator() % 6) - 2;
            keys[i] = scalar_from_double(
                dtype, ranks[i] == 3 && dtype != DTYPE_I64 ? NAN : ranks[i] * 1.0);
        }
        Case c = {buffer(DTYPE_I64, n), std::vector<int64_t>(n)};
        std::iota(c.expected.begin(), c.expected.end(), 0);
        std::ranges::sort(c.expected, {}, [&](int64_t i) {
            return std::pair(descending ? -ranks[i] : ranks[i], i);
        });
        add_function([&](LoopBuilder *b) {
            call(b, "ingot_sort", {c.positions, buffer(dtype, keys), buffer(DTYPE_I64, n)}, n,
                 descending);
        });
        cases.push_back(c);
    }
    ASSERT_NO_FATAL_FAILURE(run());
    for (const Case &c : cases)
        for (int64_t i = 0; i < std::ssize(c.expected); i++)
            EXPECT_EQ(read(c.positions, i).integer, c.expected[i]);
}

INSTANTIATE_TEST_SUITE_P(Targets, Kernels, testing::ValuesIn(probe_variants()), variant_label);

} // namespace
