#include "bench/engine/job.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/encoding.h"
#include "reference/reference.h"
#include "tfmt/reorder.h"
#include "tfmt/tfmt.h"

namespace tfmt::bench {
namespace {

constexpr int64_t kPage = 4096;
constexpr int64_t kCacheSteps = 512;

using In = const std::vector<Tensor>&;
using Values = const float*;

constexpr Meaning kMeanings[] = {
    {"reorder", 1, [](In x) -> Expr { return x[0]; }, [](Values x) -> double { return x[0]; }},
    {"append", 1, [](In x) -> Expr { return x[0]; }, [](Values x) -> double { return x[0]; }},
    {"quantize", 1, nullptr, [](Values x) -> double { return x[0]; }},
    {"add", 2, [](In x) { return x[0] + x[1]; }, [](Values x) -> double { return x[0] + x[1]; }},
    {"times_number", 1, [](In x) { return x[0] * 1.5; }, [](Values x) { return x[0] * 1.5; }},
    {"scale_shift_relu", 3, [](In x) { return Relu(x[0] * x[1] + x[2]); },
     [](Values x) -> double { return std::max(x[0] * x[1] + x[2], 0.F); }},
    {"normalize", 3, [](In x) { return (x[0] - x[1]) * x[2]; },
     [](Values x) -> double { return (x[0] - x[1]) * x[2]; }},
    {"exp", 1, [](In x) { return Exp(x[0]); }, [](Values x) { return std::exp(double{x[0]}); }},
    {"tanh", 1, [](In x) { return Tanh(x[0]); }, [](Values x) { return std::tanh(double{x[0]}); }},
    {"sigmoid", 1, [](In x) { return Sigmoid(x[0]); },
     [](Values x) { return 1 / (1 + std::exp(-double{x[0]})); }},
    {"gelu", 1, [](In x) { return Gelu(x[0]); },
     [](Values x) { return x[0] * 0.5 * std::erfc(-x[0] * M_SQRT1_2); }},
    {"sum", 1, nullptr, nullptr, Sum, [](double a, double b) { return a + b; }},
    {"sum_of_squares", 1, nullptr, nullptr,
     [](const Expr& x, const ReduceOptions& options) { return Sum(x * x.tensors()[0], options); },
     [](double a, double b) { return a + b; }, true},
    {"mean", 1, nullptr, nullptr, Mean, [](double a, double b) { return a + b; }},
    {"min", 1, nullptr, nullptr, Min, [](double a, double b) { return std::min(a, b); }},
    {"max", 1, nullptr, nullptr, Max, [](double a, double b) { return std::max(a, b); }}};

// The values repeat with a period that no block or row has.
void FillRandomly(const Tensor& tensor, double size, std::mt19937_64& random) {
  constexpr int64_t kDistinct = 1021;
  constexpr int64_t kPeriod = 2 * 65537;
  std::vector<uint64_t> values(kDistinct);
  std::uniform_real_distribution<double> value(IsSigned(tensor.dtype()) ? -size : 0, size);
  for (uint64_t& bits : values) bits = reference::Encode(tensor.dtype(), value(random));
  const int bits = BitWidth(tensor.dtype());
  const Storage& bytes = tensor.storage();
  for (int64_t i = 0; i < std::min(kPeriod, bytes.size_bytes * 8 / bits); ++i) {
    reference::StoreBits(tensor, i, values[random() % kDistinct]);
  }
  const int64_t period = kPeriod * bits / 8;
  for (int64_t at = period; at < bytes.size_bytes; at += period) {
    std::memcpy(bytes.data + at, bytes.data, std::min(period, bytes.size_bytes - at));
  }
}

// Normally distributed weights, or for an encoding that is read-only, bytes that make no NaN.
absl::Status FillWithWeights(const Tensor& tensor, std::mt19937_64& random) {
  const Encoding* encoding = EncodingOf(tensor.format());
  if (encoding != nullptr && encoding->fit.rule == Encoding::Rule::kNone) {
    std::generate_n(tensor.storage().data, tensor.storage().size_bytes,
                    [&] { return static_cast<std::byte>(random() & 0xBB); });
    return absl::OkStatus();
  }
  constexpr int64_t kPeriod = 65537;
  std::vector<float> values(tensor.layout().element_count());
  std::normal_distribution<float> weight(0, 0.05F);
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = i < kPeriod ? weight(random) : values[i - kPeriod];
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kF32, tensor.shape()));
  return Reorder(*Tensor::Wrap(plain, Storage::Borrow(values.data(), plain.size_bytes())), tensor);
}

absl::StatusOr<Tensor> WithScales(const Tensor& codes, const QuantizeOptions& options,
                                  std::mt19937_64& random) {
  TFMT_ASSIGN_OR_RETURN(const Quantization chosen,
                        ChooseQuantization(codes, codes.dtype(), options));
  FillRandomly(chosen.scales, 1, random);
  return codes.WithQuantization(chosen);
}

}  // namespace

absl::StatusOr<Job> Job::Create(const Case& test, int offset) {
  Job job;
  job.test_ = &test;
  job.meaning_ = std::find_if(std::begin(kMeanings), std::end(kMeanings), [&](const Meaning& each) {
    return each.op == test.op && each.input_count == test.inputs.size();
  });
  if (job.meaning_ == std::end(kMeanings)) {
    return Invalid("there is no op ", Quoted(test.op), " with ", test.inputs.size(), " inputs");
  }
  if (test.output.scales.has_value() != (test.op == "quantize")) {
    return Invalid("the output has an axis of scales exactly if the op is 'quantize'");
  }
  const int64_t size = test.Traffic() + kPage * (std::ssize(test.inputs) + 2);
  TFMT_ASSIGN_OR_RETURN(job.block_, Storage::Allocate(size));
  std::memset(job.block_.data, 0xFF, size);
  int64_t used = 0;
  const auto place = [&](const Layout& layout) {
    const int64_t at = used + offset;
    used = RoundUp(at + layout.size_bytes(), kPage);
    return *Tensor::Wrap(layout, Storage::Borrow(job.block_.data + at, layout.size_bytes()));
  };
  std::mt19937_64 random(size);
  for (const CaseOperand& operand : test.inputs) {
    Tensor input = place(operand.layout);
    if (operand.layout.is_encoded() || test.output.layout.is_encoded()) {
      TFMT_RETURN_IF_ERROR(FillWithWeights(input, random));
      job.inputs_.push_back(input);
      continue;
    }
    const bool wide = IsFloat(input.dtype()) ? job.is_plain() : BitWidth(input.dtype()) >= 8;
    FillRandomly(input, wide ? 100 : 8, random);
    if (operand.scales) {
      TFMT_ASSIGN_OR_RETURN(input, WithScales(input, *operand.scales, random));
    }
    if (operand.reversed_axis) {
      TFMT_ASSIGN_OR_RETURN(input, Slice(input, *operand.reversed_axis, {}, {}, -1));
    }
    job.inputs_.push_back(input);
  }
  job.output_ = place(test.output.layout);
  if (test.op == "append") {
    Dims shape = test.output.layout.map().shape;
    shape.insert(shape.begin() + 1, kCacheSteps);
    TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(test.output.layout.dtype(), shape,
                                                              test.output.layout.format()));
    TFMT_ASSIGN_OR_RETURN(job.cache_, Tensor::Zeros(layout));
    TFMT_ASSIGN_OR_RETURN(job.output_, Select(*job.cache_, 1, 0));
  }
  job.on_pointers_ = job.is_plain() && test.op == "reorder";
  return job;
}

bool Job::is_plain() const {
  const CaseOperand& first = test_->inputs[0];
  return (test_->op == "reorder" || test_->op == "add") && !first.scales && !first.reversed_axis &&
         !first.layout.is_encoded() && !test_->output.layout.is_encoded();
}

absl::Status Job::Prepare() {
  if (meaning_->build == nullptr) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(plan_, on_pointers_ ? Plan::Create(inputs_[0].layout(), output_->layout())
                                            : Plan::Create(meaning_->build(inputs_), *output_));
  return absl::OkStatus();
}

absl::Status Job::Run() {
  if (on_pointers_) return plan_->Run(inputs_[0].storage().data, output_->storage().data);
  if (cache_) {
    TFMT_ASSIGN_OR_RETURN(output_, Select(*cache_, 1, ++step_ % kCacheSteps));
  }
  if (plan_) return plan_->Run(inputs_, *output_);
  // These two allocate their results, so the last one is freed first, as a user's would be.
  output_.reset();
  const CaseOperand& wanted = test_->output;
  TFMT_ASSIGN_OR_RETURN(output_, wanted.scales ? Quantize(inputs_[0], wanted.layout.format(),
                                                          wanted.layout.dtype(), *wanted.scales)
                                               : meaning_->reduce(inputs_[0], {test_->axes, true}));
  return absl::OkStatus();
}

}  // namespace tfmt::bench
