#include "tfmt/index_map.h"

#include <algorithm>
#include <cassert>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "layout/map_checks.h"
#include "layout/swizzle.h"

namespace tfmt {

absl::StatusOr<IndexMap> IndexMap::Dense(DimSpan shape, absl::Span<const int> order,
                                         absl::Span<const Block> blocks) {
  TFMT_RETURN_IF_ERROR(CheckShape(shape));
  const int rank = static_cast<int>(shape.size());
  TFMT_RETURN_IF_ERROR(CheckPermutation(order, rank));
  Dims block_size(rank, 1);
  for (const Block& block : blocks) {
    if (block.axis < 0 || block.axis >= rank || block.size < 1) {
      return Invalid("a block of ", block.size, " on axis ", block.axis, " does not fit ", shape);
    }
    block_size[block.axis] = CappedProduct(block_size[block.axis], block.size);
  }
  IndexMap map;
  map.shape.assign(shape.begin(), shape.end());
  map.windows.resize(rank);
  for (const int axis : order) map.digits.push_back({axis, CeilDiv(shape[axis], block_size[axis])});
  for (const Block& block : blocks) map.digits.push_back({block.axis, block.size});
  int64_t stride = 1;
  for (auto digit = map.digits.rbegin(); digit != map.digits.rend(); ++digit) {
    digit->stride = stride;
    stride = CappedProduct(stride, std::max<int64_t>(digit->size, 1));
  }
  if (!InLimit(stride)) return Invalid("shape ", shape, " has over 2^54 elements once padded");
  return map;
}

absl::StatusOr<IndexMap> IndexMap::WithXorTerms(absl::Span<const XorTerm> terms) const {
  if (placement != nullptr || HasOffsetFunction(*this)) {
    return Invalid("a map with an encoding or an offset function cannot have XOR terms");
  }
  IndexMap map = *this;
  TFMT_ASSIGN_OR_RETURN(map.swizzle, Swizzle::OfTerms(terms));
  return map;
}

absl::Span<const XorTerm> IndexMap::xor_terms() const {
  if (swizzle == nullptr) return {};
  return swizzle->terms;
}

Dims IndexMap::PaddedShape() const {
  Dims padded(shape.size(), 1);
  for (const Digit& digit : digits) padded[digit.axis] *= digit.size;
  return padded;
}

Dims IndexMap::Strides() const {
  Dims strides(shape.size());
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    strides[digit->axis] = digit->stride;
  }
  return strides;
}

int64_t IndexMap::OffsetOf(DimSpan index) const {
  assert(std::ssize(index) == rank());
  Dims position(shape.size());
  for (int axis = 0; axis < rank(); ++axis) {
    position[axis] = windows[axis].origin + windows[axis].step * index[axis];
  }
  int64_t result = offset;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    if (digit->size == 0) continue;
    result += position[digit->axis] % digit->size * digit->stride;
    position[digit->axis] /= digit->size;
  }
  return swizzle != nullptr ? swizzle->function(result) : result;
}

bool operator==(const IndexMap& a, const IndexMap& b) {
  return a.shape == b.shape && a.windows == b.windows && a.digits == b.digits &&
         a.offset == b.offset && a.swizzle == b.swizzle &&
         (a.placement == b.placement ||
          (a.placement && b.placement && *a.placement == *b.placement));
}

std::string IndexMap::ToString() const {
  const auto label = [](int axis) { return axis < 26 ? Cat(char('a' + axis)) : Cat(axis); };
  std::string text;
  for (const Digit& digit : digits) {
    text += Cat(" (", label(digit.axis), ",", digit.size, ",", digit.stride, ")");
  }
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    if (window == Window{}) continue;
    text += Cat(" ", label(static_cast<int>(axis)), "=", window.origin, window.step < 0 ? "" : "+",
                window.step, "i");
  }
  if (offset != 0) text += Cat(" offset ", offset);
  for (const auto [bits, source, target] : xor_terms()) {
    text += Cat(" xor(bits=", bits, ",source=", source, ",target=", target, ")");
  }
  if (HasOffsetFunction(*this)) text += Cat(" through ", swizzle->format.name());
  return text.empty() ? "()" : text.substr(1);
}

}  // namespace tfmt
