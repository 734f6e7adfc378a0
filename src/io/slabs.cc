#include "io/slabs.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/run/operation.h"
#include "encoding/placement.h"
#include "ops/reorder.h"
#include "tensor/host.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// Whether the tensor's own bytes are those of `stored`, with nothing but elements among them.
bool LiesAs(const Tensor& tensor, const Layout& stored) {
  const Layout& layout = tensor.layout();
  // The gaps between planes must be written as zeros.
  if (layout.is_encoded())
    return layout.map().placement->planes.size() == 1 && stored.SameStructure(layout);
  const auto [low, high] = layout.byte_range();
  return (high - low) * 8 == layout.element_count() * BitWidth(layout.dtype()) &&
         stored.size_bytes() == high - low && stored.SameStructure(layout);
}

}  // namespace

int64_t SeparableRows(const Layout& layout) {
  if (!layout.is_encoded()) return 1;
  return IsWholeTensor(layout.map()) ? layout.map().placement->SeparableIndices() : 0;
}

int64_t ContiguousRows(const Layout& stored) {
  if (stored.rank() == 0 || stored.element_count() == 0) return 0;
  if (!stored.is_encoded()) {
    const Layout plain = *Layout::Create(stored.dtype(), stored.shape());
    if (!stored.SameStructure(plain) || stored.byte_range() != plain.byte_range()) return 0;
    const int64_t row_bits = stored.element_count() / stored.shape()[0] * BitWidth(stored.dtype());
    return 8 / std::gcd(row_bits, 8);
  }
  const auto& planes = stored.map().placement->encoding().planes;
  return std::ranges::all_of(planes, &Encoding::Plane::by_rows) ? SeparableRows(stored) : 0;
}

int64_t& Slabs::SlabBytes() {
  static int64_t bytes = int64_t{4} << 20;
  return bytes;
}

Slabs::Slabs(const Tensor& source, Layout stored, const Quantization* quantization)
    : source_(quantization == nullptr && source.dtype() == stored.dtype()
                  ? source.WithoutQuantization()
                  : source),
      stored_(std::move(stored)) {
  assert(stored_.shape() == source_.shape());
  if (quantization != nullptr) quantization_ = *quantization;
  if (stored_.size_bytes() > SlabBytes() && stored_.map().swizzle == nullptr) {
    stored_.is_encoded() ? ChooseEncodedCut() : ChooseCuts();
  }
  digits_.resize(cuts_.size());
}

// A slab fixes the outermost digits in memory and takes some steps of the next, so its elements are
// a slice along each axis. That ends where memory order departs from the order of an axis's digits.
void Slabs::ChooseCuts() {
  std::vector<Cut> digits;
  Dims covered = stored_.padded_shape();
  Dims place = covered;
  int64_t reach = 0;
  for (const Digit& digit : stored_.map().digits) {
    place[digit.axis] /= digit.size;
    if (digit.size == 1) continue;
    if (digit.stride < 0) return;
    digits.push_back({digit.axis, digit.size, digit.stride, place[digit.axis], 1});
    reach += (digit.size - 1) * digit.stride;
  }
  std::sort(digits.begin(), digits.end(),
            [](const Cut& a, const Cut& b) { return a.stride > b.stride; });
  const int bits = BitWidth(stored_.dtype());
  const int64_t slab = SlabBytes() * 8 / bits;
  for (Cut& cut : digits) {
    reach -= (cut.size - 1) * cut.stride;
    if (reach >= cut.stride || cut.place * cut.size != covered[cut.axis]) return;
    covered[cut.axis] = cut.place;
    // Slabs start on whole bytes.
    cut.steps =
        RoundUp(std::max<int64_t>(slab / cut.stride, 1), cut.stride * bits % 8 == 0 ? 1 : 2);
    cuts_.push_back(cut);
    if (cut.steps > 1) return;
  }
}

// A run of indices of the first axis is a tensor of its own, if the blocks lie in one plane.
void Slabs::ChooseEncodedCut() {
  const auto& planes = stored_.map().placement->encoding().planes;
  const int64_t unit = std::lcm(ContiguousRows(stored_), SeparableRows(source_.layout()));
  if (unit == 0 || planes.size() > 1) return;
  const int64_t extent = stored_.shape()[0];
  if (extent % unit != 0) return;
  const int64_t bytes = stored_.size_bytes() / (extent / unit);
  cuts_.push_back({0, extent / unit, bytes, unit, std::max<int64_t>(SlabBytes() / bytes, 1)});
}

int64_t Slabs::StartByte() const {
  if (done_) return stored_.size_bytes();
  int64_t offset = 0;
  for (size_t i = 0; i < cuts_.size(); ++i) offset += digits_[i] * cuts_[i].stride;
  return stored_.is_encoded() ? offset : FloorBytes(offset, BitWidth(stored_.dtype()));
}

absl::Status Slabs::Fill(DimSpan first, DimSpan count, int64_t start_byte) const {
  if (stored_.is_encoded() && !cuts_.empty()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor from, Slice(source_, 0, first[0], first[0] + count[0]));
    TFMT_ASSIGN_OR_RETURN(const Layout own,
                          Layout::Create(DType::kF32, from.shape(), stored_.format()));
    TFMT_ASSIGN_OR_RETURN(const Tensor to, Tensor::Wrap(own, buffer_));
    return ReorderIntoNew(from, to);
  }
  // The slices are taken of a tensor that is never touched, which brings the scales along.
  TFMT_ASSIGN_OR_RETURN(Tensor part,
                        Tensor::Wrap(stored_, Storage::Borrow(buffer_.data, stored_.size_bytes())));
  if (quantization_) {
    TFMT_ASSIGN_OR_RETURN(part, part.WithQuantization(*quantization_));
  }
  if (cuts_.empty()) return ReorderIntoNew(source_, part);
  Tensor from = source_;
  for (int axis = 0; axis < stored_.rank(); ++axis) {
    TFMT_ASSIGN_OR_RETURN(from, Slice(from, axis, first[axis], first[axis] + count[axis]));
    TFMT_ASSIGN_OR_RETURN(part, Slice(part, axis, first[axis], first[axis] + count[axis]));
  }
  IndexMap map = part.layout().map();
  map.offset -= start_byte * 8 / BitWidth(stored_.dtype());
  TFMT_ASSIGN_OR_RETURN(const Layout moved, Layout::FromMap(stored_.dtype(), map, {}, false));
  TFMT_ASSIGN_OR_RETURN(Tensor to, Tensor::Wrap(moved, buffer_));
  if (quantization_) {
    TFMT_ASSIGN_OR_RETURN(to, to.WithQuantization(*part.quantization()));
  }
  return Reorder(from, to);
}

absl::StatusOr<Storage> Slabs::Next() {
  TFMT_RETURN_IF_ERROR(CheckSameShape(source_.layout(), stored_));
  TFMT_RETURN_IF_ERROR(CheckHost(source_.storage()));
  if (done_ || stored_.size_bytes() == 0) return Storage{};
  if (!quantization_ && LiesAs(source_, stored_)) {
    done_ = true;
    const Storage& own = source_.storage();
    return Storage{own.data + source_.layout().byte_range().first, stored_.size_bytes(), false,
                   own.owner};
  }
  const int64_t start = StartByte();
  Dims first(stored_.rank());
  Dims count = stored_.padded_shape();
  for (size_t i = 0; i < cuts_.size(); ++i) {
    const Cut& cut = cuts_[i];
    first[cut.axis] += digits_[i] * cut.place;
    count[cut.axis] = std::min(cut.steps, cut.size - digits_[i]) * cut.place;
  }
  done_ = true;
  for (size_t i = cuts_.size(); done_ && i-- > 0;) {
    done_ = (digits_[i] += cuts_[i].steps) >= cuts_[i].size;
    if (done_) digits_[i] = 0;
  }
  const int64_t size = StartByte() - start;
  if (buffer_.size_bytes < size) {
    TFMT_ASSIGN_OR_RETURN(buffer_, Storage::Allocate(size));
  }
  if (stored_.is_encoded() ||
      stored_.size_bytes() * 8 != stored_.element_count() * BitWidth(stored_.dtype())) {
    std::memset(buffer_.data, 0, size);
  }
  TFMT_RETURN_IF_ERROR(Fill(first, count, start));
  return Storage{buffer_.data, size, false, buffer_.owner};
}

absl::Status Slabs::ForEach(absl::FunctionRef<absl::Status(const Storage&)> use) {
  while (true) {
    TFMT_ASSIGN_OR_RETURN(const Storage slab, Next());
    if (slab.size_bytes == 0) return absl::OkStatus();
    TFMT_RETURN_IF_ERROR(use(slab));
  }
}

}  // namespace tfmt
