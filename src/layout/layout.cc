#include "tfmt/layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "layout/axis_map.h"
#include "layout/map_checks.h"
#include "layout/swizzle.h"

namespace tfmt {
namespace {

bool HasNoElements(const IndexMap& map) { return std::ranges::count(map.shape, 0) > 0; }

// The swizzle of `lowered`: its own XOR terms, or the format's offset function.
absl::StatusOr<const Swizzle*> SwizzleOf(Format format, DType dtype, const IndexMap& lowered) {
  if (HasNoElements(lowered)) return nullptr;
  const Swizzle* function = Swizzle::OfFunction(format, dtype, lowered);
  if (lowered.xor_terms().empty()) return function;
  if (function != nullptr || OffsetRange(lowered, lowered.PaddedShape()).first < 0) {
    return absl::InternalError(Cat("format ", format.name(), " has XOR terms, so it can have ",
                                   "neither an offset function nor negative offsets"));
  }
  return lowered.swizzle;
}

absl::StatusOr<IndexMap> LowerChecked(DType dtype, DimSpan shape, Format format) {
  TFMT_RETURN_IF_ERROR(CheckDType(dtype));
  TFMT_RETURN_IF_ERROR(CheckShape(shape));
  if (const std::optional<int> rank = format->rank(); rank && *rank != std::ssize(shape)) {
    return Invalid("format ", format.name(), " has rank ", *rank, ", but shape ", shape,
                   " has rank ", shape.size());
  }
  TFMT_ASSIGN_OR_RETURN(IndexMap map, format->Lower(dtype, shape));
  TFMT_RETURN_IF_ERROR(CheckMap(map));
  const auto whole = [](const Window& window) { return window == Window{}; };
  if (map.shape != shape || !std::all_of(map.windows.begin(), map.windows.end(), whole)) {
    return absl::InternalError(Cat("format ", format.name(), " changed the shape ", shape));
  }
  TFMT_ASSIGN_OR_RETURN(map.swizzle, SwizzleOf(format, dtype, map));
  return map;
}

absl::StatusOr<IndexMap> LowerWithStrides(DType dtype, DimSpan shape, Format format,
                                          DimSpan strides, int64_t offset) {
  TFMT_ASSIGN_OR_RETURN(IndexMap map, LowerChecked(dtype, shape, format));
  if (strides.size() != shape.size()) {
    return Invalid("strides ", strides, " and shape ", shape, " differ in length");
  }
  if ((map.swizzle != nullptr || map.placement != nullptr) &&
      (strides != map.Strides() || offset != map.offset)) {
    return Invalid("format ", format.name(), map.placement ? " has an encoding" : " is swizzled",
                   ", so it cannot take other strides");
  }
  uint64_t seen = 0;
  for (Digit& digit : map.digits) {
    if ((seen >> digit.axis & 1) == 0) digit.stride = strides[digit.axis];
    seen |= uint64_t{1} << digit.axis;
  }
  map.offset = offset;
  TFMT_RETURN_IF_ERROR(CheckMap(map));
  TFMT_RETURN_IF_ERROR(format->CheckStrides(dtype, map));
  return map;
}

int64_t FirstOffset(const IndexMap& map) { return map.OffsetOf(Dims(map.shape.size())); }

// The strides that say the most about `map`: those of its indices where an axis has no blocks left.
Dims StridesOfIndices(const IndexMap& map) {
  Dims strides = map.Strides();
  for (int axis = 0; axis < map.rank(); ++axis) {
    const AxisMap simplest = AxisMap::Of(map, axis, map.shape[axis]);
    if (map.shape[axis] > 1 && simplest.linear()) strides[axis] = simplest.stride();
  }
  return strides;
}

absl::Status CheckHasOffsets(const Layout& layout) {
  if (!layout.is_encoded()) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("an element of ", layout.ToString(),
                                           " has no offset, since its bits lie in several fields"));
}

}  // namespace

Layout::Layout(DType dtype, Format format, IndexMap map, bool owns_padding, bool contiguous)
    : dtype_(dtype),
      format_(format),
      map_(std::move(map)),
      owns_padding_(owns_padding),
      contiguous_(contiguous) {
  for (const int64_t extent : map_.shape) element_count_ *= extent;
  if (element_count_ == 0) map_.swizzle = nullptr;
  first_ = FirstOffset(map_);
  if (element_count_ == 0) {
    owns_padding_ = contiguous_ = true;
    return;
  }
  if (is_encoded()) {
    span_ = {0, element_count_};
    byte_range_ = map_.placement->ByteRange();
    return;
  }
  auto [low, high] = OffsetRange(map_, owns_padding_ ? padded_shape() : map_.shape);
  if (map_.swizzle != nullptr) {
    // A swizzle counts from the start of the buffer, and may lead anywhere within a block.
    low = 0;
    high = RoundUp(format_->SpanEnd(dtype_, map_, high), map_.swizzle->block);
    span_ = {-first_, high - first_};
  } else {
    span_ = {low - first_, format_->SpanEnd(dtype_, map_, high - first_)};
  }
  const bool has_gaps = contiguous_ && span_.second - span_.first != element_count_;
  if (!has_gaps && padded_element_count() == element_count_ &&
      std::all_of(map_.windows.begin(), map_.windows.end(),
                  [](const Window& window) { return window == Window{}; })) {
    owns_padding_ = true;  // It has none.
  }
  if (owns_padding_ && contiguous_) high = first_ + span_.second;
  byte_range_ = {FloorBytes(low, BitWidth(dtype_)), CeilBytes(high, BitWidth(dtype_))};
}

absl::StatusOr<Layout> Layout::Create(DType dtype, DimSpan shape, Format format) {
  TFMT_ASSIGN_OR_RETURN(IndexMap map, LowerChecked(dtype, shape, format));
  return Layout(dtype, format, std::move(map), true, true);
}

absl::StatusOr<Layout> Layout::Create(DType dtype, DimSpan shape, Format format, DimSpan strides,
                                      int64_t offset) {
  TFMT_ASSIGN_OR_RETURN(IndexMap map, LowerWithStrides(dtype, shape, format, strides, offset));
  const bool contiguous = format->IsContiguous(dtype, map);
  return Layout(dtype, format, std::move(map), true, contiguous);
}

absl::StatusOr<Layout> Layout::FromMap(DType dtype, const IndexMap& map, Format hint,
                                       bool owns_padding) {
  TFMT_RETURN_IF_ERROR(CheckDType(dtype));
  TFMT_RETURN_IF_ERROR(CheckMap(map));
  for (const Window& window : map.windows) owns_padding = owns_padding && window == Window{};
  if (const PlanePlacement* placement = map.placement.get()) {
    if (dtype != DType::kF32 || map.swizzle != nullptr) {
      return Invalid("a map of ", placement->format.name(), " needs the dtype f32");
    }
    if (HasNoElements(map)) {
      const absl::StatusOr<Layout> empty = Create(dtype, map.shape, placement->format);
      return empty.ok() ? empty : Create(dtype, map.shape);
    }
    const auto [low, high] = OffsetRange(map, map.shape);
    if (low < 0 || high > placement->matrices * placement->size.rows * placement->size.columns) {
      return Invalid("this map reaches outside its tensor of shape ", placement->shape);
    }
    IndexMap own = Rebased(map);
    const bool whole = IsWholeTensor(own);
    const bool contiguous = whole && own.placement->IsContiguous();
    return Layout(dtype, placement->format, std::move(own), whole, contiguous);
  }
  const Dims padded = map.PaddedShape();
  if (const Swizzle* swizzle = map.swizzle) {
    if (HasNoElements(map)) return Create(dtype, map.shape);
    const bool is_function = HasOffsetFunction(map);
    if (owns_padding) {
      absl::StatusOr<Layout> whole = Create(dtype, map.shape, is_function ? swizzle->format : hint);
      if (whole.ok() && whole->map() == map) return whole;
    }
    const auto [low, high] = OffsetRange(map, owns_padding ? padded : map.shape);
    if (low < 0) return Invalid("a swizzled map reaches element ", low, ", before its buffer");
    if (is_function && (dtype != swizzle->dtype || high > swizzle->block)) {
      return Invalid("this map does not fit the offset function of ", swizzle->dtype, " ",
                     swizzle->shape, " ", swizzle->format.name());
    }
    return Layout(dtype, Format::Mapped(), map, owns_padding, false);
  }
  const bool keep_padding = owns_padding && padded != map.shape;
  const std::pair<Format, Dims> candidates[] = {{hint, map.Strides()},
                                                {Format(), StridesOfIndices(map)}};
  for (const auto& [relative, strides] : candidates) {
    const Format format = relative->FormatOfView(map);
    auto spelt = LowerWithStrides(dtype, map.shape, format, strides, FirstOffset(map));
    if (!spelt.ok() || spelt->swizzle != nullptr || spelt->placement != nullptr) continue;
    const bool same_padding = spelt->PaddedShape() == padded;
    if (keep_padding && !same_padding) continue;
    if (!SameAddresses(*spelt, map, keep_padding ? padded : map.shape)) continue;
    const bool contiguous = format->IsContiguous(dtype, *spelt);
    const bool owns = owns_padding && same_padding;
    return Layout(dtype, format, *std::move(spelt), owns, contiguous);
  }
  return Layout(dtype, Format::Mapped(), map, owns_padding, false);
}

int64_t Layout::padded_element_count() const {
  int64_t count = 1;
  for (const Digit& digit : map_.digits) count *= digit.size;
  return count;
}

Span Layout::span() const {
  if (element_count_ == 0) return {};
  if (is_encoded()) return {0, element_count_, 0, byte_range_.second - byte_range_.first};
  const int bits = BitWidth(dtype_);
  const int64_t origin = FloorBytes(first_, bits);
  return {span_.first, span_.second, FloorBytes(first_ + span_.first, bits) - origin,
          CeilBytes(first_ + span_.second, bits) - origin};
}

int64_t Layout::size_bytes() const {
  const Span covered = span();
  return covered.high_byte - covered.low_byte;
}

bool Layout::is_plain() const {
  return map_.digits.size() == map_.shape.size() && map_.swizzle == nullptr && !is_encoded();
}

bool Layout::is_dense() const {
  const int64_t slots = owns_padding_ ? padded_element_count() : element_count_;
  return !is_encoded() && span_.second - span_.first == slots &&
         SelfOverlap(map_, owns_padding_ ? padded_shape() : map_.shape) == Overlap::kNo;
}

bool Layout::is_padded(int axis) const {
  return axis >= 0 && axis < rank() && padded_shape()[axis] != map_.shape[axis];
}

absl::StatusOr<int64_t> Layout::OffsetOf(DimSpan index) const {
  TFMT_RETURN_IF_ERROR(CheckHasOffsets(*this));
  TFMT_RETURN_IF_ERROR(CheckIndex(index, shape(), "shape"));
  if (map_.swizzle != nullptr) TFMT_RETURN_IF_ERROR(map_.swizzle->CheckUsable());
  return map_.OffsetOf(index);
}

absl::StatusOr<int64_t> Layout::OffsetOfPadded(DimSpan position) const {
  TFMT_RETURN_IF_ERROR(CheckHasOffsets(*this));
  TFMT_RETURN_IF_ERROR(CheckIndex(position, padded_shape(), "padded shape"));
  IndexMap whole = map_;
  whole.windows.assign(whole.windows.size(), Window{});
  return whole.OffsetOf(position);
}

absl::StatusOr<int64_t> Layout::OffsetOfBlock(DimSpan block) const {
  TFMT_RETURN_IF_ERROR(CheckHasOffsets(*this));
  Dims counts(rank());
  for (auto digit = map_.digits.rbegin(); digit != map_.digits.rend(); ++digit) {
    counts[digit->axis] = digit->size;
  }
  Dims index(block.begin(), block.end());
  index.resize(std::max(index.size(), counts.size()));
  TFMT_RETURN_IF_ERROR(CheckIndex(index, counts, "grid of blocks"));
  const Dims steps = strides();
  int64_t offset = map_.offset;
  for (int axis = 0; axis < rank(); ++axis) offset += index[axis] * steps[axis];
  return map_.swizzle != nullptr ? map_.swizzle->function(offset) : offset;
}

absl::StatusOr<Dims> Layout::IndexOfFlat(int64_t flat) const {
  if (flat < 0 || flat >= element_count_) {
    return absl::OutOfRangeError(Cat("flat index ", flat, " is outside the shape ", shape()));
  }
  Dims index(rank());
  for (int axis = rank() - 1; axis >= 0; --axis) {
    index[axis] = flat % map_.shape[axis];
    flat /= map_.shape[axis];
  }
  return index;
}

absl::StatusOr<int64_t> Layout::OffsetOfFlat(int64_t flat) const {
  TFMT_ASSIGN_OR_RETURN(const Dims index, IndexOfFlat(flat));
  return OffsetOf(index);
}

bool Layout::SameStructure(const Layout& other, const StructureOptions& options) const {
  const int from = options.from_axis;
  if (rank() != other.rank() || from < 0 || from > rank()) return false;
  if (options.dtype && dtype_ != other.dtype_) return false;
  if (shape().subspan(from) != other.shape().subspan(from)) return false;
  if (!options.padding) return SameAddresses(map_, other.map_, shape(), from);
  const Dims padded = padded_shape();
  const bool owned = owns_padding_ && other.owns_padding_;
  return DimSpan(padded).subspan(from) == DimSpan(other.padded_shape()).subspan(from) &&
         SameAddresses(map_, other.map_, owned ? DimSpan(padded) : shape(), from);
}

std::string Layout::ToString() const {
  std::string text = Cat(dtype_, " ", shape(), " ", format_.name());
  if (format_ == Format::Mapped()) return Cat(text, " ", map_.ToString());
  if (is_encoded())
    return owns_padding_ ? text : Cat(text, " (view of ", map_.placement->shape, ")");
  const absl::StatusOr<IndexMap> own = format_->Lower(dtype_, shape());
  if (!own.ok() || own->Strides() != strides()) text += Cat(" strides ", strides());
  if (first_ != 0 && map_.swizzle == nullptr) text += Cat(" offset ", first_);
  return owns_padding_ ? text : text + " (view)";
}

}  // namespace tfmt
