// Asking oneDNN for primitives, and for the weight layouts that they read.

#include <algorithm>

#include "base/arithmetic.h"
#include "interop/onednn/support.h"

namespace tfmt::onednn {
namespace {

using Kind = Problem::Kind;
using Sizes = dnnl::memory::dims;

constexpr auto kAnyTag = dnnl::memory::format_tag::any;
// oneDNN keeps many of these numbers in an int.
constexpr int64_t kLargestNumber = (int64_t{1} << 31) - 1;

absl::StatusOr<Sizes> PerSpatialAxis(std::string_view name, DimSpan given, size_t count,
                                     int64_t least) {
  const auto in_range = [&](int64_t number) { return number >= least && number <= kLargestNumber; };
  if ((given.size() != 1 && given.size() != count) ||
      !std::all_of(given.begin(), given.end(), in_range)) {
    return Invalid("the ", name, " ", given, " must be 1 or ", count, " numbers from ", least,
                   " to ", kLargestNumber);
  }
  return given.size() == 1 ? Sizes(count, given[0]) : Sizes(given.begin(), given.end());
}

// The shape that oneDNN gives the weights: groups are an axis of their own.
absl::StatusOr<Sizes> WeightSizes(const Problem& problem, DimSpan shape) {
  const bool convolution = problem.kind == Kind::kConvolution;
  const size_t least = convolution ? 3 : 2;
  if (shape.size() < least || shape.size() > 5 || std::count(shape.begin(), shape.end(), 0) > 0) {
    return Invalid(convolution ? "a convolution's weights" : "the weights", " need rank ", least,
                   " to 5 and no extent of 0, but the shape is ", shape,
                   convolution && shape.size() == 2
                       ? "; a linear layer is an inner_product (kInnerProduct in C++)"
                       : "");
  }
  if (problem.batch < 1 || problem.batch > kLargestNumber) {
    return Invalid("the batch must be from 1 to ", kLargestNumber, ", not ", problem.batch);
  }
  Sizes sizes(shape.begin(), shape.end());
  if (!convolution || problem.groups == 1) return sizes;
  if (problem.groups < 1 || shape[0] % problem.groups != 0) {
    return Invalid(shape[0], " output channels do not make ", problem.groups, " groups");
  }
  sizes[0] /= problem.groups;
  sizes.insert(sizes.begin(), problem.groups);
  return sizes;
}

absl::StatusOr<dnnl::primitive_desc> Describe(const Problem& problem, DType dtype, DimSpan shape,
                                              const Desc& weights, const dnnl::engine& engine) {
  const DType source = problem.source_dtype.value_or(dtype == DType::kS8 ? DType::kU8 : dtype);
  TFMT_ASSIGN_OR_RETURN(const DataType source_type, ToDataType(source));
  const auto operands = [&](const Sizes& in, const Sizes& out) {
    return Operands{Desc(in, source_type, kAnyTag), weights,
                    Desc(out, IsFloat(source) ? source_type : DataType::f32, kAnyTag)};
  };
  Sizes in(shape.begin(), shape.end());
  Sizes out = in;
  if (problem.kind == Kind::kMatMul) {
    in.back() = std::exchange(in.end()[-2], problem.batch);
    out.end()[-2] = problem.batch;
    return MatMul(operands(in, out), engine);
  }
  in[0] = problem.batch;
  out = {problem.batch, shape[0]};
  if (problem.kind == Kind::kInnerProduct) return InnerProduct(operands(in, out), engine);

  const size_t axes = shape.size() - 2;
  TFMT_ASSIGN_OR_RETURN(const Sizes size, PerSpatialAxis("size", problem.size, axes, 1));
  TFMT_ASSIGN_OR_RETURN(const Sizes stride, PerSpatialAxis("stride", problem.stride, axes, 1));
  TFMT_ASSIGN_OR_RETURN(const Sizes padding, PerSpatialAxis("padding", problem.padding, axes, 0));
  TFMT_ASSIGN_OR_RETURN(Sizes dilation, PerSpatialAxis("dilation", problem.dilation, axes, 1));
  in[1] *= problem.groups;
  for (size_t i = 0; i < axes; ++i) {
    const int64_t room = size[i] + 2 * padding[i] - CappedProduct(dilation[i], shape[2 + i] - 1);
    if (room < 1) return Invalid("the kernel of ", shape, " is larger than the input ", size);
    in[2 + i] = size[i];
    out.push_back(CeilDiv(room, stride[i]));
    --dilation[i];
  }
  return Convolution(operands(in, out), {stride, dilation, padding, padding}, engine);
}

// A spread of the problems that such weights may meet.
std::vector<Problem> Probes(Kind kind, DimSpan shape) {
  std::vector<Problem> probes;
  if (kind != Kind::kConvolution) {
    for (const int64_t batch : {128, 64, 1, 7, 1024}) probes.push_back({kind, batch});
    return probes;
  }
  Dims padding;
  for (const int64_t kernel : shape.subspan(2)) padding.push_back(kernel / 2);
  const int64_t longest = *std::max_element(padding.begin(), padding.end()) * 2 + 1;
  for (const int64_t size : {56, 7, 14, 224}) {
    for (const auto& [batch, stride] : {std::pair(1, 1), {1, 2}, {32, 1}}) {
      probes.push_back({kind, batch, {}, {std::max(size, longest)}, {stride}, padding});
    }
  }
  return probes;
}

// The direct kernels' own layouts, which hold at any size, then oneDNN's wishes, then row-major.
std::vector<Layout> Candidates(const std::vector<Problem>& probes, DType dtype, DimSpan shape) {
  std::vector<Layout> candidates;
  const auto add = [&](const absl::StatusOr<Layout>& layout) {
    if (layout.ok() && std::count(candidates.begin(), candidates.end(), *layout) == 0) {
      candidates.push_back(*layout);
    }
  };
  if (probes[0].kind == Kind::kConvolution) {
    const std::string spatial = std::string("dhw").substr(5 - shape.size());
    for (const int block : {16, 8}) {
      const std::string few_inputs = Cat("O", spatial, "i", block, "o");
      if (shape[1] < 4) add(Layout::Create(dtype, shape, *ParseFormat(few_inputs)));
      add(Layout::Create(dtype, shape, *ParseFormat(Cat("OI", spatial, block, "i", block, "o"))));
    }
  }
  for (const Problem& probe : probes) {
    const auto wish = AskForWeights(probe, dtype, shape, CpuEngine());
    if (wish.ok()) add(FromDesc(wish->weights_desc(0)));
  }
  add(Layout::Create(dtype, shape));
  return candidates;
}

bool KeepsJit(const Layout& weights, const std::vector<Problem>& probes) {
  for (const int threads : {1, 4, 32}) {
    const PlannedThreads planned(threads);
    for (const Problem& probe : probes) {
      const auto primitive = PrimitiveFor(probe, weights, CpuEngine());
      if (!primitive.ok()) return false;
      const std::string_view name = primitive->impl_info_str();
      if (name.find("ref") != std::string_view::npos) return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<dnnl::primitive_desc> AskForWeights(const Problem& problem, DType dtype,
                                                   DimSpan shape, const dnnl::engine& engine) {
  TFMT_RETURN_IF_ERROR(Layout::Create(dtype, shape).status());
  TFMT_ASSIGN_OR_RETURN(const Sizes sizes, WeightSizes(problem, shape));
  TFMT_ASSIGN_OR_RETURN(const DataType type, ToDataType(dtype));
  return Catching(
      [&] { return Describe(problem, dtype, shape, Desc(sizes, type, kAnyTag), engine); });
}

absl::StatusOr<dnnl::primitive_desc> PrimitiveFor(const Problem& problem, const Layout& weights,
                                                  const dnnl::engine& engine) {
  TFMT_ASSIGN_OR_RETURN(const Sizes sizes, WeightSizes(problem, weights.shape()));
  const std::optional<Layout> grouped = Reshaped(weights, sizes);
  if (!grouped)
    return Invalid(weights.ToString(), " cannot be split without a copy into ", problem.groups,
                   " groups");
  TFMT_ASSIGN_OR_RETURN(const Desc desc, ToDesc(*grouped));
  return Catching(
      [&] { return Describe(problem, weights.dtype(), weights.shape(), desc, engine); });
}

absl::StatusOr<Layout> PortableLayout(Kind kind, DType dtype, DimSpan shape) {
  TFMT_RETURN_IF_ERROR(Layout::Create(dtype, shape).status());
  TFMT_RETURN_IF_ERROR(WeightSizes({kind}, shape).status());
  return Catching([&]() -> absl::StatusOr<Layout> {
    const std::vector<Problem> probes = Probes(kind, shape);
    // One thread count, so that a file does not depend on the cores of the machine that packed it.
    const PlannedThreads planned(1);
    for (const Layout& candidate : Candidates(probes, dtype, shape)) {
      if (KeepsJit(candidate, probes)) return candidate;
    }
    return absl::NotFoundError(
        Cat(Platform(), " has no JIT kernel for ", dtype, " weights of shape ", shape));
  });
}

}  // namespace tfmt::onednn
