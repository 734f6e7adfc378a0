// The error bounds in docs/compute.md. TFMT_F32_STEP=N tries every Nth f32, and prints the errors.

#include <bit>
#include <cmath>

#include "support/random.h"

namespace tfmt {
namespace {

struct Elementary {
  const char* name;
  Expr (*build)(const Expr&);
  double (*exact)(double);
  double bound;  // In units of the last place.
};

double LargestUlps(const float* results, const double* exact, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (results[i] == static_cast<float>(exact[i]) && std::isinf(results[i])) continue;
    if (std::isnan(exact[i]) && std::isnan(results[i])) continue;
    const double place = std::ldexp(1, std::clamp(std::ilogb(exact[i]), -126, 127) - 23);
    const double error = std::abs(results[i] - exact[i]) / place;
    if (!(error <= largest)) largest = std::isnan(error) ? INFINITY : error;
  }
  return largest;
}

TEST(Elementary, StaysWithinItsErrorBound) {
  const Elementary functions[] = {
      {"sqrt", Sqrt, [](double x) { return std::sqrt(x); }, 0.5},
      {"exp", Exp, [](double x) { return std::exp(x); }, 1.5},
      {"log", Log, [](double x) { return std::log(x); }, 1.5},
      {"sigmoid", Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 3},
      {"tanh", Tanh, [](double x) { return std::tanh(x); }, 3},
      {"gelu", Gelu, [](double x) { return x < -40 ? 0 : x / 2 * std::erfc(-x * M_SQRT1_2); }, 8}};
  const char* asked = std::getenv("TFMT_F32_STEP");
  const uint64_t step = ParseInteger(asked != nullptr ? asked : "").value_or(16411);
  constexpr int64_t kBatch = 1 << 18;
  const Tensor x = Filled(L(kF32, {kBatch}), 0);
  const Tensor y = Filled(x.layout(), 0);
  auto* inputs = static_cast<float*>(x.data());
  std::vector<double> exact(kBatch);
  for (const Elementary& function : functions) {
    double largest = 0;
    for (uint64_t first = 0; first < uint64_t{1} << 32; first += step * kBatch) {
      for (int64_t i = 0; i < kBatch; ++i) {
        inputs[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i * step));
      }
      if (step > 1) std::copy_n(std::begin({INFINITY, -INFINITY, -0.F, 1.F}), 4, inputs + 1);
      std::transform(inputs, inputs + kBatch, exact.begin(), function.exact);
      std::optional<Tensor> first_target;
      ForEachTarget([&] {
        Must(Evaluate(function.build(x), y));
        if (first_target) {
          EXPECT_TRUE(SameBuffer(y, *first_target)) << function.name;
          return;
        }
        first_target = Clone(y);
        largest =
            std::max(largest, LargestUlps(static_cast<float*>(y.data()), exact.data(), kBatch));
      });
    }
    if (asked != nullptr) std::cout << function.name << ": " << largest << " ulp" << std::endl;
    EXPECT_LE(largest, function.bound) << function.name;
  }
}

}  // namespace
}  // namespace tfmt
