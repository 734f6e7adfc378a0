// Resize. Its second input has scales if it holds floats, and sizes if it holds integers. A third
// is the region of interest.
//
// Each axis is resized in turn. A position of the result is a weighted sum of a few positions of
// the input, called its taps. Doubling [a, b] linearly gives [a, 0.75 a + 0.25 b, 0.25 a + 0.75 b,
// b], so there are two taps. For each tap, the slices that it names are picked and added.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "graph/ops/ops.h"

namespace tfmt::graph {
namespace {

struct ResizedAxis {
  int64_t from;
  int64_t to;
  double scale = 1;
  double region_start = 0;
  double region_end = 1;
};

absl::Status CheckChoice(const OpCall& call, const std::string& key,
                         std::initializer_list<std::string_view> choices) {
  if (!call.Has(key) || std::count(choices.begin(), choices.end(), call.Text(key, "")) > 0)
    return absl::OkStatus();
  return Invalid("it has no ", key, " ", Quoted(call.Text(key, "")));
}

absl::StatusOr<std::vector<ResizedAxis>> ResizedAxes(const OpCall& call) {
  const DimSpan shape = call.inputs[0].shape();
  const int rank = call.inputs[0].rank();
  TFMT_RETURN_IF_ERROR(call.AxisFlags(rank).status());
  Dims named(rank);
  std::iota(named.begin(), named.end(), 0);
  named = call.Ints("axes", named);
  TFMT_ASSIGN_OR_RETURN(const std::vector<double> amounts, call.RealParameter(1));
  TFMT_ASSIGN_OR_RETURN(const std::vector<double> region,
                        call.inputs.size() > 2 ? call.RealParameter(2) : std::vector<double>());
  if (amounts.size() != named.size() || (!region.empty() && region.size() != 2 * named.size()))
    return Invalid("it needs a scale or a size for each of ", named.size(), " axes");
  const bool by_size = !IsFloat(call.inputs[1].dtype());
  std::vector<double> scales = amounts;
  for (size_t i = 0; by_size && i < named.size(); ++i)
    scales[i] /= static_cast<double>(shape[*call.Axis("", named[i], rank)]);
  const std::string policy = by_size ? call.Text("keep_aspect_ratio_policy", "stretch") : "stretch";
  if (policy != "stretch" && !scales.empty()) {
    const auto [least, most] = std::ranges::minmax(scales);
    scales.assign(scales.size(), policy == "not_larger" ? least : most);
  }
  std::vector<ResizedAxis> axes;
  for (const int64_t extent : shape) axes.push_back({extent, extent});
  for (size_t i = 0; i < named.size(); ++i) {
    ResizedAxis& axis = axes[*call.Axis("", named[i], rank)];
    const double exact = scales[i] * static_cast<double>(axis.from);
    // Runtimes multiply a scale in f32, where 0.7 times 10 is not just below 7.
    const double to = policy != "stretch"     ? std::floor(exact + 0.5)
                      : by_size               ? amounts[i]
                      : axis.from < (1 << 20) ? std::floor(static_cast<float>(exact))
                                              : std::floor(exact);
    if (!(to >= 0 && to <= static_cast<double>(kMaxElements)) || (axis.from == 0 && to > 0))
      return Invalid("an extent of ", axis.from, " cannot be resized to ", to);
    axis.to = static_cast<int64_t>(to);
    axis.scale = scales[i];
    if (region.empty()) continue;
    axis.region_start = region[i];
    axis.region_end = region[named.size() + i];
  }
  return axes;
}

absl::StatusOr<Layout> InferResize(const OpCall& call) {
  TFMT_RETURN_IF_ERROR(CheckChoice(call, "mode", {"nearest", "linear", "cubic"}));
  TFMT_RETURN_IF_ERROR(CheckChoice(call, "nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  TFMT_RETURN_IF_ERROR(
      CheckChoice(call, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  TFMT_RETURN_IF_ERROR(
      CheckChoice(call, "coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  TFMT_ASSIGN_OR_RETURN(const std::vector<ResizedAxis> axes, ResizedAxes(call));
  Dims shape;
  for (const ResizedAxis& axis : axes) shape.push_back(axis.to);
  return Layout::Create(call.inputs[0].dtype(), shape);
}

// Where position `i` of the result lies in the input.
double SourcePosition(const std::string& mode, const ResizedAxis& axis, double i) {
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  const double centred = (i + 0.5) / axis.scale - 0.5;
  if (mode == "asymmetric") return i / axis.scale;
  if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mode == "pytorch_half_pixel") return to > 1 ? centred : 0;
  if (mode == "half_pixel_symmetric") return centred + (from - to / axis.scale) / 2;
  if (mode == "align_corners") return to > 1 ? i * (from - 1) / (to - 1) : 0;
  if (mode != "tf_crop_and_resize") return centred;
  const double length = (axis.region_end - axis.region_start) * (from - 1);
  return axis.region_start * (from - 1) + (to > 1 ? i * length / (to - 1) : length / 2);
}

double NearestOf(const std::string& mode, double position) {
  // Scales are f32, so a position within their rounding of a whole number or a tie is taken for it.
  const double halves = std::round(2 * position);
  if (std::abs(2 * position - halves) <= 1e-7 * std::abs(halves)) position = halves / 2;
  if (mode == "floor" || mode == "ceil")
    return mode == "floor" ? std::floor(position) : std::ceil(position);
  return mode == "round_prefer_ceil" ? std::floor(position + 0.5) : std::ceil(position - 0.5);
}

// Keys's cubic with the parameter `a`, or else a triangle.
double WeightAt(double distance, std::optional<double> a) {
  const double d = std::abs(distance);
  if (!a) return std::max(1 - d, 0.0);
  if (d <= 1) return ((*a + 2) * d - (*a + 3)) * d * d + 1;
  return d < 2 ? *a * (((d - 5) * d + 8) * d - 4) : 0;
}

// Each list has one number for each position of the result.
struct Taps {
  std::vector<Dims> indices;
  std::vector<std::vector<double>> weights;
  Dims outside = {};  // 1 where the extrapolation value is taken.
};

Taps TapsOf(const OpCall& call, const ResizedAxis& axis) {
  const std::string mode = call.Text("mode", "nearest");
  const std::string placing = call.Text("coordinate_transformation_mode", "half_pixel");
  const std::string rounding = call.Text("nearest_mode", "round_prefer_floor");
  const std::optional<double> cubic =
      mode == "cubic" ? std::optional(call.Float("cubic_coeff_a", -0.75)) : std::nullopt;
  const double narrowing = call.Int("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / narrowing));
  const size_t count = mode == "nearest" ? 1 : 2 * reach;
  const auto last = static_cast<double>(axis.from - 1);
  const bool excludes = call.Int("exclude_outside", 0) != 0;
  Taps taps = {std::vector<Dims>(count), std::vector<std::vector<double>>(count)};
  for (int64_t i = 0; i < axis.to; ++i) {
    double position = SourcePosition(placing, axis, static_cast<double>(i));
    const bool outside = placing == "tf_crop_and_resize" && !(position >= 0 && position <= last);
    taps.outside.push_back(outside ? 1 : 0);
    if (outside) position = 0;
    const double first = count == 1 ? NearestOf(rounding, position)
                                    : std::floor(position) + 1 - static_cast<double>(reach);
    double total = 0;
    for (size_t k = 0; k < count; ++k) {
      const double tap = first + static_cast<double>(k);
      const double inside = std::clamp(tap, 0.0, last);
      taps.indices[k].push_back(static_cast<int64_t>(inside));
      total += taps.weights[k].emplace_back(
          excludes && tap != inside ? 0 : WeightAt((tap - position) * narrowing, cubic));
    }
    for (std::vector<double>& weights : taps.weights) weights.back() /= total == 0 ? 1 : total;
  }
  return taps;
}

// `to` is `from` resized along `axis`. Sums are kept in the dtype of `to`.
absl::Status WriteAxis(const OpCall& call, const Taps& taps, int axis, const Tensor& from,
                       const Tensor& to, Work& work) {
  Dims along(to.rank() - axis, 1);
  along[0] = to.shape()[axis];
  TFMT_ASSIGN_OR_RETURN(const Tensor picked, work.Temporary(to.dtype(), to.shape(), to.format()));
  for (size_t k = 0; k < taps.indices.size(); ++k) {
    TFMT_ASSIGN_OR_RETURN(const Tensor indices, TensorOf(taps.indices[k], {along[0]}));
    TFMT_RETURN_IF_ERROR(WriteTaken(from, axis, indices, k == 0 ? to : picked, work));
    if (k == 0) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor first, TensorOf(taps.weights[0], along, to.dtype()));
    TFMT_ASSIGN_OR_RETURN(const Tensor own, TensorOf(taps.weights[k], along, to.dtype()));
    // A tap of weight 0 must not turn an infinity into NaN.
    const auto term = [](const Expr& x, const Expr& w) { return Where(Equal(w, 0), 0, x * w); };
    TFMT_RETURN_IF_ERROR(work.Write((k == 1 ? term(to, first) : to) + term(picked, own), to));
  }
  if (std::count(taps.outside.begin(), taps.outside.end(), 1) == 0) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Tensor outside, TensorOf(taps.outside, along, DType::kBool));
  return work.Write(Where(outside, Cast(call.Float("extrapolation_value", 0), to.dtype()), to), to);
}

absl::Status WriteResize(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const std::vector<ResizedAxis> axes, ResizedAxes(call));
  const DType dtype = call.Text("mode", "nearest") == "nearest"                  ? out.dtype()
                      : out.dtype() == DType::kF32 || BitWidth(out.dtype()) < 32 ? DType::kF32
                                                                                 : DType::kF64;
  // The last axis goes first, since its slices are the slowest to pick and the tensor usually
  // grows.
  std::vector<int> changed;
  for (int axis = out.rank() - 1; axis >= 0; --axis) {
    const ResizedAxis& own = axes[axis];
    if (own.scale != 1 || own.region_start != 0 || own.region_end != 1) changed.push_back(axis);
  }
  Tensor current = call.inputs[0];
  for (const int axis : changed) {
    Dims shape = current.layout().map().shape;
    shape[axis] = axes[axis].to;
    const Taps taps = TapsOf(call, axes[axis]);
    if (axis == changed.back() && dtype == out.dtype())
      return WriteAxis(call, taps, axis, current, out, work);
    TFMT_ASSIGN_OR_RETURN(const Tensor next, work.Temporary(dtype, shape, out.format()));
    TFMT_RETURN_IF_ERROR(WriteAxis(call, taps, axis, std::exchange(current, next), next, work));
  }
  return work.Write(current, out);
}

constexpr OpInfo kResizeOps[] = {
    {"Resize", OpInfo::Kind::kMovement, 2, 3,
     "mode:s,nearest_mode:s,coordinate_transformation_mode:s,keep_aspect_ratio_policy:s,axes:i,"
     "antialias:n,exclude_outside:n,cubic_coeff_a:f,extrapolation_value:f",
     InferResize, WriteResize, nullptr, 1},
};

}  // namespace

absl::Span<const OpInfo> ResizeOps() { return kResizeOps; }

}  // namespace tfmt::graph
