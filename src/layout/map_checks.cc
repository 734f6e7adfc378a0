#include "layout/map_checks.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"

namespace tfmt {
namespace {

bool WindowFits(const Window& window, int64_t extent, int64_t padded) {
  if (window.step == 0 || !InLimit(window.step) || !InLimit(window.origin)) return false;
  if (extent == 0) return true;
  if (!InLimit(CappedProduct(window.step, extent - 1))) return false;
  const int64_t last = window.origin + window.step * (extent - 1);
  return std::min(window.origin, last) >= 0 && std::max(window.origin, last) < padded;
}

}  // namespace

absl::Status CheckDType(DType dtype) {
  if (static_cast<size_t>(dtype) < AllDTypes().size()) return absl::OkStatus();
  return Invalid("dtype number ", static_cast<int>(dtype), " is unknown to this version of tfmt");
}

absl::Status CheckShape(DimSpan shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("rank ", shape.size(), " is past the limit of ", kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return Invalid("shape ", shape, " has a negative extent");
    count = CappedProduct(count, std::max<int64_t>(extent, 1));
  }
  if (!InLimit(count)) return Invalid("shape ", shape, " has over 2^54 elements");
  return absl::OkStatus();
}

absl::Status CheckPermutation(absl::Span<const int> order, int rank) {
  uint64_t seen = 0;
  for (const int axis : order) {
    if (axis >= 0 && axis < rank) seen |= uint64_t{1} << axis;
  }
  if (std::ssize(order) == rank && seen == (uint64_t{1} << rank) - 1) return absl::OkStatus();
  return Invalid(Dims(order.begin(), order.end()), " does not name each of ", rank, " axes once");
}

absl::Status CheckMap(const IndexMap& map) {
  TFMT_RETURN_IF_ERROR(CheckShape(map.shape));
  if (map.windows.size() != map.shape.size()) return Invalid("a map needs one window per axis");
  if (map.digits.size() > kMaxDigits) {
    return Invalid(map.digits.size(), " digits are past the limit of ", kMaxDigits);
  }
  Dims padded(map.shape.size(), -1);
  int64_t slots = 1;
  int64_t reach = CappedProduct(map.offset, 1);
  for (const Digit& digit : map.digits) {
    if (digit.axis < 0 || digit.axis >= map.rank()) {
      return Invalid("a digit names axis ", digit.axis, " of shape ", map.shape);
    }
    const bool outermost = padded[digit.axis] < 0;
    if (digit.size < (outermost ? 0 : 1)) return Invalid("a digit has size ", digit.size);
    padded[digit.axis] = CappedProduct(outermost ? 1 : padded[digit.axis], digit.size);
    slots = CappedProduct(slots, std::max<int64_t>(digit.size, 1));
    reach += CappedProduct(std::max<int64_t>(digit.size - 1, 0), digit.stride);
    if (!InLimit(slots) || !InLimit(reach) || !InLimit(digit.stride)) {
      return Invalid("shape ", map.shape, " with these strides reaches past 2^54 elements");
    }
  }
  for (int axis = 0; axis < map.rank(); ++axis) {
    if (padded[axis] < 0 || !WindowFits(map.windows[axis], map.shape[axis], padded[axis])) {
      return Invalid("the digits ", map.ToString(), " do not cover axis ", axis, " of ", map.shape);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckIndex(DimSpan index, DimSpan shape, std::string_view what) {
  bool fits = index.size() == shape.size();
  for (size_t i = 0; fits && i < index.size(); ++i) fits = index[i] >= 0 && index[i] < shape[i];
  if (fits) return absl::OkStatus();
  return absl::OutOfRangeError(Cat("index ", index, " is outside the ", what, " ", shape));
}

absl::StatusOr<int> ResolveAxis(int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return absl::OutOfRangeError(Cat("axis ", axis, " is out of range for rank ", rank));
  }
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tfmt
