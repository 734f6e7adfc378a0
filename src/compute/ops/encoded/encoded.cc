#include "compute/ops/encoded/encoded.h"

#include <algorithm>
#include <cstring>

#include "compute/ops/encoded/recoder.h"
#include "compute/run/operation.h"
#include "compute/run/threads.h"
#include "core/axis_map.h"
#include "core/encoding/placement.h"
#include "core/host.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "tfmt/encoding.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// Whether the view has each value of its whole tensor once.
bool HasAllValues(const Layout& layout) {
  const PlanePlacement& placement = *layout.map().placement;
  return layout.element_count() == placement.matrices * Area(placement.size) &&
         SelfOverlap(layout.map(), layout.shape()) == Overlap::kNo;
}

void CopyPlanes(const Tensor& source, const Tensor& destination) {
  const PlanePlacement& from = *source.layout().map().placement;
  const PlanePlacement& to = *destination.layout().map().placement;
  for (int plane = 0; plane < std::ssize(from.planes); ++plane) {
    ParallelRanges(
        from.PlaneBytes(plane), 2 * from.PlaneBytes(plane), [&](int64_t begin, int64_t end) {
          std::memcpy(destination.storage().data + to.planes[plane].offset + begin,
                      source.storage().data + from.planes[plane].offset + begin, end - begin);
        });
  }
}

// Whether copying the planes of `source` gives `destination` its values, and changes no other.
bool LieAlike(const Layout& source, const Layout& destination) {
  const PlanePlacement& from = *source.map().placement;
  const PlanePlacement& to = *destination.map().placement;
  IndexMap map = source.map();
  map.placement = destination.map().placement;
  return from.format == to.format && from.matrices == to.matrices && from.size == to.size &&
         HasAllValues(destination) && SameAddresses(map, destination.map(), source.shape());
}

// `source`, or if `destination` overlaps it, the same over a copy of its bytes.
absl::StatusOr<Tensor> ApartFrom(const Tensor& source, const Tensor& destination) {
  const auto addresses = [](const Tensor& tensor) {
    const auto buffer = reinterpret_cast<uintptr_t>(tensor.storage().data);
    return std::pair(buffer + tensor.layout().byte_range().first,
                     buffer + tensor.layout().byte_range().second);
  };
  if (addresses(source).first >= addresses(destination).second ||
      addresses(destination).first >= addresses(source).second) {
    return source;
  }
  if (!source.layout().is_encoded()) return Copy(source);
  const auto [low, high] = source.layout().byte_range();
  TFMT_ASSIGN_OR_RETURN(const Storage copy, Storage::Allocate(high - low));
  std::memcpy(copy.data, source.storage().data + low, high - low);
  IndexMap map = source.layout().map();
  map.placement = std::make_shared<PlanePlacement>(map.placement->Shifted(-low));
  TFMT_ASSIGN_OR_RETURN(const Layout moved, Layout::FromMap(DType::kF32, map, {}, true));
  return Tensor::Wrap(moved, copy);
}

absl::Status WriteEncoded(Tensor source, Tensor destination, bool filling) {
  if (source.layout().is_encoded() && LieAlike(source.layout(), destination.layout())) {
    CopyPlanes(source, destination);
    return absl::OkStatus();
  }
  const std::vector<int> order = AxesInMemoryOrder(destination.layout());
  TFMT_ASSIGN_OR_RETURN(source, Permute(source, order));
  TFMT_ASSIGN_OR_RETURN(destination, Permute(destination, order));
  filling = filling || destination.layout().owns_padding();
  if (!source.layout().is_encoded() && source.quantization() == nullptr) {
    return QuantizeTensor(source, destination, filling);
  }
  const bool quantized = source.quantization() != nullptr;
  const std::string name =
      quantized ? Cat("quantized ", source.dtype()) : source.layout().ToString();
  const absl::StatusOr<Tensor> encoded = quantized ? AsEncoded(source) : source;
  absl::Status status =
      encoded.ok() ? RecodeTensor(*encoded, destination, filling) : encoded.status();
  if (!absl::IsFailedPrecondition(status)) return status;
  return absl::FailedPreconditionError(
      Cat("cannot ", source.format() == destination.format() ? "copy " : "convert ", name,
          " exactly to ", destination.format().name(), ": ", std::string(status.message()),
          ExactAlternatives(encoded.ok() && encoded->layout().owns_padding() ? encoded->format()
                                                                             : Format())));
}

}  // namespace

absl::Status ReorderEncoded(const Tensor& source, const Tensor& destination, bool filling) {
  const Layout& layout = destination.layout();
  TFMT_RETURN_IF_ERROR(CheckSameShape(source.layout(), layout));
  TFMT_RETURN_IF_ERROR(CheckHost(source.storage()));
  TFMT_RETURN_IF_ERROR(CheckHost(destination.storage()));
  TFMT_RETURN_IF_ERROR(CheckWritable(destination));
  if (layout.element_count() == 0) return absl::OkStatus();
  TFMT_RETURN_IF_ERROR(CheckDistinctAddresses(layout, layout.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor apart, ApartFrom(source, destination));
  return layout.is_encoded() ? WriteEncoded(apart, destination, filling)
                             : DecodeTensor(apart, destination);
}

std::vector<int> AxesInMemoryOrder(const Layout& view) {
  std::vector<int> order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  // An axis that never steps keeps its place, and so does one that repeats.
  const auto stride = [&](int axis) {
    return std::abs(AxisMap::Of(view.map(), axis, view.shape()[axis]).places.back().stride);
  };
  std::vector<int> stepping;
  std::copy_if(order.begin(), order.end(), std::back_inserter(stepping),
               [&](int axis) { return stride(axis) != 0; });
  std::stable_sort(stepping.begin(), stepping.end(),
                   [&](int a, int b) { return stride(a) > stride(b); });
  auto next = stepping.begin();
  for (int& axis : order) axis = stride(axis) != 0 ? *next++ : axis;
  // Blocks run along the last axis, so an axis that was added after it goes before it.
  if (!stepping.empty() && stride(stepping.back()) == 1 && view.map().placement->size.columns > 1) {
    std::stable_partition(order.begin(), order.end(),
                          [&](int axis) { return axis != stepping.back(); });
  }
  return order;
}

absl::StatusOr<Layout> EncodedLike(const Layout& view, DimSpan shape) {
  const std::vector<int> order = AxesInMemoryOrder(view);
  Dims stored;
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) {
    stored.push_back(shape[order[i]]);
    back[order[i]] = i;
  }
  TFMT_ASSIGN_OR_RETURN(const Layout whole, Layout::Create(DType::kF32, stored, view.format()));
  return Layout::FromMap(DType::kF32, PermuteAxes(whole.map(), back), {}, true);
}

absl::StatusOr<Layout> StoredEncodedLayout(const Layout& layout) {
  if (!HasAllValues(layout)) {
    absl::StatusOr<Layout> own = EncodedLike(layout, layout.shape());
    if (own.ok()) return own;
    return absl::FailedPreconditionError(
        Cat("this view cuts a block, so it cannot keep its codes: ",
            std::string(own.status().message()), "; decode it by asking for a dtype such as f32"));
  }
  IndexMap map = layout.map();
  TFMT_ASSIGN_OR_RETURN(PlanePlacement placement,
                        PlanePlacement::Contiguous(layout.format(), map.placement->shape));
  map.placement = std::make_shared<PlanePlacement>(std::move(placement));
  return Layout::FromMap(DType::kF32, map, {}, true);
}

absl::StatusOr<Tensor> Requantize(const Tensor& source, Format format) {
  absl::StatusOr<Tensor> exact = To(source, format);
  if (!absl::IsFailedPrecondition(exact.status()) || !format.is_encoded()) return exact;
  TFMT_ASSIGN_OR_RETURN(const Tensor values, To(source, Format(), DType::kF32));
  return To(values, format);
}

}  // namespace tfmt
