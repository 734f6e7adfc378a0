#include "ops/reorder.h"

#include "base/status.h"
#include "cpu/run/operation.h"
#include "layout/axis_map.h"
#include "ops/encoded.h"
#include "ops/plan_cache.h"
#include "tensor/allocation.h"
#include "tensor/host.h"
#include "tensor/quantization.h"

namespace tfmt {
namespace {

// Whether all that `wanted` owns beside its elements is owned by `stored` too.
bool HasPaddingOf(const Layout& stored, const Layout& wanted) {
  const bool has_gaps = !GapsOf(wanted).empty();
  if (!wanted.owns_padding() ||
      (!has_gaps && wanted.padded_element_count() == wanted.element_count())) {
    return true;
  }
  if (has_gaps && (!stored.is_contiguous() || stored.span() != wanted.span())) return false;
  const Dims padded = wanted.padded_shape();
  return stored.owns_padding() && stored.padded_shape() == padded &&
         SameAddresses(stored.map(), wanted.map(), padded);
}

}  // namespace

absl::StatusOr<Tensor> WithAttributesOf(const Tensor& model, Tensor tensor) {
  if (model.compute_dtype() != model.dtype()) {
    tensor = tensor.WithComputeDType(model.compute_dtype());
  }
  if (!model.axis_names().empty()) {
    TFMT_ASSIGN_OR_RETURN(tensor, tensor.WithAxisNames(model.axis_names()));
  }
  if (model.quantization() == nullptr || model.dtype() != tensor.dtype()) return tensor;
  return tensor.WithQuantization(*model.quantization());
}

bool CanShare(const Layout& stored, const Layout& wanted) {
  return stored.dtype() == wanted.dtype() && stored.shape() == wanted.shape() &&
         stored.is_encoded() == wanted.is_encoded() &&
         SameAddresses(stored.map(), wanted.map(), wanted.shape()) && HasPaddingOf(stored, wanted);
}

std::optional<Tensor> ShareAs(const Tensor& source, const Layout& layout) {
  const Layout& stored = source.layout();
  if (source.storage().device != nullptr || !CanShare(stored, layout)) return std::nullopt;
  if (stored == layout) return source;
  // The layout keeps its offset, so the buffer's start moves.
  const int64_t bits = layout.element_count() == 0 ? 0
                       : layout.is_encoded()
                           ? 8 * (stored.byte_range().first - layout.byte_range().first)
                           : (stored.offset() - layout.offset()) * BitWidth(layout.dtype());
  if (bits < 0 || bits % 8 != 0) return std::nullopt;
  Storage storage = source.storage();
  storage.data += bits / 8;
  storage.size_bytes -= bits / 8;
  absl::StatusOr<Tensor> shared = Tensor::Wrap(layout, std::move(storage));
  if (shared.ok()) shared = WithAttributesOf(source, *std::move(shared));
  return shared.ok() ? std::optional(*std::move(shared)) : std::nullopt;
}

absl::Status Reorder(const Tensor& source, const Tensor& destination) {
  if (SharesQuantization(source, destination)) {
    return Reorder(source.WithoutQuantization(), destination.WithoutQuantization());
  }
  if (source.quantization() != nullptr || destination.quantization() != nullptr) {
    TFMT_RETURN_IF_ERROR(CheckSameShape(source.layout(), destination.layout()));
    return Evaluate(source, destination);
  }
  TFMT_ASSIGN_OR_RETURN(const Plan plan, CachedPlan(source.layout(), destination.layout()));
  return plan.Run(absl::MakeConstSpan(&source, 1), destination);
}

absl::Status ReorderIntoNew(const Tensor& source, const Tensor& destination) {
  const Layout& from = source.layout();
  const Layout& to = destination.layout();
  if (!to.is_encoded() || to.element_count() == 0 || source.quantization() != nullptr)
    return Reorder(source, destination);
  TFMT_RETURN_IF_ERROR(CheckHost(source.storage()));
  void* const data = destination.storage().data;
  if (from.is_encoded() && CopyPlanesIfAlike(from, source.storage().data, to, data))
    return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const std::shared_ptr<const Operation> operation, CachedEncoding(from, to));
  return operation->Run({data, source.storage().data}, {}, true);
}

absl::StatusOr<Tensor> CopyAs(const Tensor& source, const Layout& layout) {
  TFMT_RETURN_IF_ERROR(CheckSameShape(source.layout(), layout));
  // A reorder leaves the holes of a layout with wide strides as they are.
  const bool all_written = layout.is_contiguous() && layout.owns_padding();
  TFMT_ASSIGN_OR_RETURN(Tensor result, all_written ? Tensor::Empty(layout) : ClearedTensor(layout));
  TFMT_ASSIGN_OR_RETURN(result, WithAttributesOf(source, std::move(result)));
  TFMT_RETURN_IF_ERROR(ReorderIntoNew(source, result));
  return result;
}

absl::StatusOr<Layout> LayoutIn(const Layout& stored, Format format, std::optional<DType> dtype) {
  if (format.is_encoded()) dtype = dtype.value_or(DType::kF32);
  if (stored.format() == format && stored.dtype() == dtype.value_or(stored.dtype()) &&
      stored.is_contiguous() && stored.owns_padding()) {
    return stored;
  }
  return CachedLayout(dtype.value_or(stored.dtype()), stored.shape(), format);
}

absl::StatusOr<Layout> StoredLayout(const Layout& layout) {
  if (layout.is_encoded()) return StoredEncodedLayout(layout);
  if (layout.map().swizzle != nullptr && layout.is_contiguous()) return layout;
  if (layout.map().swizzle == nullptr && layout.owns_padding() &&
      (layout.is_contiguous() || layout.is_dense())) {
    IndexMap map = layout.map();
    map.offset -= layout.offset() + layout.span().low_elem;
    if (map.offset == layout.map().offset) return layout;
    return Layout::FromMap(layout.dtype(), map, layout.format(), true);
  }
  const absl::StatusOr<Layout> own =
      Layout::Create(layout.dtype(), layout.shape(), layout.format());
  return own.ok() ? own : Layout::Create(layout.dtype(), layout.shape());
}

absl::StatusOr<Tensor> Copy(const Tensor& source) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, StoredLayout(source.layout()));
  return CopyAs(source, layout);
}

absl::StatusOr<Tensor> To(const Tensor& source, const Layout& layout) {
  if (std::optional<Tensor> shared = ShareAs(source, layout)) return *std::move(shared);
  return CopyAs(source, layout);
}

absl::StatusOr<Tensor> To(const Tensor& source, Format format, std::optional<DType> dtype) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout,
                        Within("To", LayoutIn(source.layout(), format, dtype)));
  return To(source, layout);
}

absl::StatusOr<Tensor> ReorderInPlace(const Tensor& tensor, Format format,
                                      std::optional<DType> dtype) {
  TFMT_ASSIGN_OR_RETURN(
      const Layout layout,
      Layout::Create(dtype.value_or(format.is_encoded() ? DType::kF32 : tensor.dtype()),
                     tensor.shape(), format));
  TFMT_RETURN_IF_ERROR(CheckHost(tensor.storage()));
  Storage storage = tensor.storage();
  storage.data += tensor.layout().byte_range().first;
  storage.size_bytes -= tensor.layout().byte_range().first;
  absl::StatusOr<Tensor> result = Tensor::Wrap(layout, std::move(storage));
  if (result.ok()) result = WithAttributesOf(tensor, *std::move(result));
  TFMT_RETURN_IF_ERROR(
      Within("ReorderInPlace", result.ok() ? Reorder(tensor, *result) : result.status()));
  return result;
}

}  // namespace tfmt
