// Quantizing goes over the source in slabs that fit the second-level cache. Each slab's ranges are
// found, its scales chosen and its codes written before the next one is read.

#include "tfmt/quantize.h"

#include <mutex>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/plan/refine.h"
#include "cpu/plan/tuning.h"
#include "cpu/run/operation.h"
#include "cpu/run/reduction.h"
#include "cpu/run/threads.h"
#include "layout/map_checks.h"
#include "ops/scale_rules.h"
#include "program/compile.h"
#include "tensor/quantization.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// The tensors of a quantization, or of one slab of it.
struct QuantizeParts {
  Tensor source;
  Tensor scales;
  // As f32, in the memory of all slabs. If there are none, these are the scales.
  Tensor zero_points;
  std::optional<Tensor> codes;
};

// The work on slabs of one shape.
class QuantizePlan {
 public:
  static absl::StatusOr<QuantizePlan> Create(const QuantizeParts& parts,
                                             const std::optional<Groups>& groups,
                                             const ScaleChooser& chooser) {
    const auto& [source, scales, zero_points, codes] = parts;
    TFMT_ASSIGN_OR_RETURN(const Tensor spread, SpreadParameters(scales, source.shape(), groups));
    IndexMap map = spread.layout().map();
    map.offset -= scales.layout().offset();
    const DType dtype = ValueType(source);
    const DType values = dtype == DType::kF16 || dtype == DType::kBF16 ? dtype : DType::kF32;
    QuantizePlan plan(parts, chooser);
    const Expr x = source;
    for (const FoldOp op : chooser.needs_both_ends() ? std::vector{FoldOp::kMax, FoldOp::kMin}
                                                     : std::vector{FoldOp::kLargestSize}) {
      TFMT_ASSIGN_OR_RETURN(Reduction range, Reduction::Create(x, TensorNodes(x), values, op, map,
                                                               scales.layout().element_count()));
      plan.ranges_.push_back(std::move(range));
    }
    if (!codes) return plan;
    std::vector<Layout> inputs;
    TFMT_RETURN_IF_ERROR(AppendOperands(source, 0, source.shape(), inputs));
    inputs.insert(inputs.end(), chooser.has_zero_points() ? 2 : 1, spread.layout());
    StoredType stored = {codes->dtype(), DType::kF32};
    if (chooser.has_zero_points()) stored.zero_points = DType::kF32;

    TFMT_ASSIGN_OR_RETURN(plan.encode_,
                          Operation::Create(codes->layout(), inputs,
                                            Compile(ExprNode::Of(x), TensorNodes(x), stored)));
    return plan;
  }

  // The slab lies this many bytes after the planned one in the source, the scales and the codes.
  absl::Status Run(int64_t source_shift, int64_t scale_shift, int64_t code_shift,
                   AddressRange upcoming = {}) const {
    const int64_t first = parts_.scales.layout().offset();
    const auto parameters = [&](const Tensor& tensor) {
      return reinterpret_cast<float*>(tensor.storage().data + scale_shift);
    };
    float* scales = parameters(parts_.scales);
    float* zero_points = parameters(parts_.zero_points);
    for (size_t i = 0; i < ranges_.size(); ++i) {
      TFMT_RETURN_IF_ERROR(ranges_[i].Run((i == 0 ? scales : zero_points) + first, source_shift));
    }
    TFMT_RETURN_IF_ERROR(chooser_.Choose(zero_points + first, scales + first,
                                         parts_.scales.layout().element_count()));
    if (!encode_) return absl::OkStatus();
    Bindings buffers = {parts_.codes->storage().data + code_shift};
    for (const Tensor* part : PartsOf(parts_.source))
      buffers.push_back(part->storage().data + source_shift);
    buffers.insert(buffers.end(), {scales, zero_points});
    return encode_->Run(buffers, upcoming);
  }

 private:
  QuantizePlan(QuantizeParts parts, const ScaleChooser& chooser)
      : parts_(std::move(parts)), chooser_(chooser) {}

  QuantizeParts parts_;
  ScaleChooser chooser_;
  std::vector<Reduction> ranges_;
  std::optional<Operation> encode_;
};

// The indices of axis 0 in a slab, so that all slabs lie alike and none shares a scale or a byte.
int64_t SlabRows(const QuantizeParts& parts, int64_t group_rows) {
  const Layout& source = parts.source.layout();
  if (source.rank() == 0) return 1;
  const int64_t extent = source.shape()[0];
  if (parts.source.quantization() != nullptr || source.is_encoded() || parts.scales.shape()[0] == 1)
    return extent;
  const int64_t row_elements = source.element_count() / extent;
  int64_t step = std::lcm<int64_t>(group_rows, 2);
  for (const Layout* layout : {&source, parts.codes ? &parts.codes->layout() : &source}) {
    const AxisMap rows = AxisMap::Of(layout->map(), 0, extent);
    // A slab of a transposed source would have short runs.
    const bool transposed = layout == &source && std::abs(rows.places.back().stride) < row_elements;
    if (layout->map().swizzle != nullptr || transposed) return extent;
    step = std::lcm(step, 2 * PeriodOfBlock(rows, rows.places.back().value));
  }
  const int64_t elements = CurrentTuning().tile_traffic / BufferBytes(source.dtype());
  return std::min(std::max<int64_t>(elements / row_elements / step, 1) * step, extent);
}

// Rows `start` to `stop` of axis 0.
absl::StatusOr<QuantizeParts> SlabOf(QuantizeParts parts, int64_t start, int64_t stop,
                                     int64_t group_rows) {
  TFMT_ASSIGN_OR_RETURN(parts.source, Slice(parts.source, 0, start, stop));
  TFMT_ASSIGN_OR_RETURN(parts.scales,
                        Slice(parts.scales, 0, start / group_rows, CeilDiv(stop, group_rows)));
  if (parts.codes) {
    TFMT_ASSIGN_OR_RETURN(parts.codes, Slice(*parts.codes, 0, start, stop));
  }
  return parts;
}

// The bytes from the first element of `tensor` to the first of row `row`.
int64_t BytesToRow(const Tensor& tensor, int64_t row) {
  const AxisMap rows = AxisMap::Of(tensor.layout().map(), 0, tensor.shape()[0]);
  return (rows.At(row) - rows.At(0)) * BitWidth(tensor.dtype()) / 8;
}

absl::Status RunSlabs(const QuantizeParts& parts, const std::optional<Groups>& groups,
                      const ScaleChooser& chooser) {
  const int64_t group_rows =
      groups && groups->axis == 0 ? std::min(groups->size, parts.source.shape()[0]) : 1;
  const int64_t rows = SlabRows(parts, group_rows);
  if (parts.source.rank() == 0 || rows == parts.source.shape()[0]) {
    TFMT_ASSIGN_OR_RETURN(const QuantizePlan plan, QuantizePlan::Create(parts, groups, chooser));
    return plan.Run(0, 0, 0);
  }
  const int64_t extent = parts.source.shape()[0];
  std::vector<QuantizePlan> plans;  // For the whole slabs, and for a shorter last one.
  for (int64_t start = 0; start < extent; start += extent / rows * rows) {
    TFMT_ASSIGN_OR_RETURN(const QuantizeParts slab,
                          SlabOf(parts, start, std::min(start + rows, extent), group_rows));
    TFMT_ASSIGN_OR_RETURN(QuantizePlan plan, QuantizePlan::Create(slab, groups, chooser));
    plans.push_back(std::move(plan));
  }
  const bool prefetch = parts.source.layout().size_bytes() > CurrentTuning().stream_traffic / 2 &&
                        parts.source.layout().is_contiguous();
  const auto address = [&](int64_t row) {
    return reinterpret_cast<uintptr_t>(parts.source.data()) + BytesToRow(parts.source, row);
  };
  std::mutex mutex;
  absl::Status failure;
  const int64_t bytes = parts.source.layout().size_bytes();
  ParallelRanges(CeilDiv(extent, rows), bytes, [&](int64_t begin, int64_t end) {
    absl::Status status;
    for (int64_t row = begin * rows; row < end * rows && status.ok(); row += rows) {
      const AddressRange next =
          prefetch ? AddressRange{address(row + rows), address(row + 2 * rows)} : AddressRange{};
      status = row + rows > extent
                   ? plans[1].Run(0, 0, 0)
                   : plans[0].Run(BytesToRow(parts.source, row),
                                  BytesToRow(parts.scales, row / group_rows),
                                  parts.codes ? BytesToRow(*parts.codes, row) : 0, next);
    }
    const std::lock_guard lock(mutex);
    failure.Update(status);
  });
  return failure;
}

// Chooses the quantization, and writes `codes` with it if they are given.
absl::StatusOr<Quantization> ChooseAndWrite(const Tensor& source, DType dtype,
                                            const QuantizeOptions& options,
                                            const std::optional<Tensor>& codes) {
  TFMT_RETURN_IF_ERROR(CheckQuantizable(dtype, options.scale == ScaleRule::kAsymmetric));
  const DType scale_dtype = options.scale_dtype;
  TFMT_RETURN_IF_ERROR(CheckScaleDType(scale_dtype));
  Dims shape(source.rank(), 1);
  std::optional<Groups> groups;
  if (options.axis || options.group_size) {
    TFMT_ASSIGN_OR_RETURN(
        const int axis,
        ResolveAxis(options.axis.value_or(source.rank() > 1 ? 1 : 0), source.rank()));
    if (options.group_size.value_or(1) < 1) return Invalid("groups need a size of 1 or more");
    if (options.group_size) {
      shape = source.layout().map().shape;
      groups = {axis, *options.group_size};
    }
    shape[axis] = CeilDiv(source.shape()[axis], options.group_size.value_or(1));
  }
  const ScaleChooser chooser(dtype, options.scale, scale_dtype);
  const bool empty = source.layout().element_count() == 0;
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor scales, empty ? Tensor::Zeros(layout) : Tensor::Empty(layout));
  TFMT_ASSIGN_OR_RETURN(const Tensor zero_points,
                        chooser.has_zero_points() ? Tensor::Zeros(layout) : scales);
  if (empty) {
    TFMT_RETURN_IF_ERROR(chooser.Choose(static_cast<float*>(zero_points.data()),
                                        static_cast<float*>(scales.data()),
                                        layout.element_count()));
  } else {
    TFMT_RETURN_IF_ERROR(RunSlabs({source, scales, zero_points, codes}, groups, chooser));
  }
  Quantization quantization = {.scales = scales, .groups = groups};
  TFMT_ASSIGN_OR_RETURN(quantization.scales, To(scales, Format(), scale_dtype));
  if (chooser.has_zero_points()) {
    TFMT_ASSIGN_OR_RETURN(quantization.zero_points, To(zero_points, Format(), dtype));
  }
  return quantization;
}

}  // namespace

absl::StatusOr<Quantization> ChooseQuantization(const Tensor& source, DType dtype,
                                                const QuantizeOptions& options) {
  return ChooseAndWrite(source, dtype, options, std::nullopt);
}

absl::StatusOr<Tensor> Quantize(const Tensor& source, Format format, DType dtype,
                                const QuantizeOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, source.shape(), format));
  // A slab does not own the padding around it.
  const bool all_elements = layout.size_bytes() * 8 == layout.element_count() * BitWidth(dtype);
  TFMT_ASSIGN_OR_RETURN(Tensor result,
                        all_elements ? Tensor::Empty(layout) : Tensor::Zeros(layout));
  TFMT_ASSIGN_OR_RETURN(const Quantization chosen, ChooseAndWrite(source, dtype, options, result));
  TFMT_ASSIGN_OR_RETURN(result, result.WithQuantization(chosen));
  if (source.compute_dtype() != source.dtype()) {
    result = result.WithComputeDType(source.compute_dtype());
  }
  return result.WithAxisNames(source.axis_names());
}

}  // namespace tfmt
