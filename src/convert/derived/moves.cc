#include "convert/derived/moves.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/encoding.h"
#include "ops/reorder.h"

namespace tfmt {
namespace {

// The first element that any of the moves reads, and the one after the last.
std::pair<int64_t, int64_t> ReachOf(absl::Span<const ValueMove> moves) {
  int64_t begin = std::numeric_limits<int64_t>::max();
  int64_t end = 0;
  for (const ValueMove& move : moves) {
    int64_t low = move.from;
    int64_t high = move.from;
    for (const ValueMove::Digit& digit : move.digits)
      (digit.from < 0 ? low : high) += (digit.size - 1) * digit.from;
    begin = std::min(begin, low);
    end = std::max(end, high + 1);
  }
  return {begin, end};
}

// `values` from the start of their memory, with no gaps, and with the blocks that `result` has.
absl::StatusOr<Tensor> MovableInto(const Tensor& values, const Layout& result) {
  const bool has_codes = values.layout().is_encoded() || values.quantization() != nullptr;
  TFMT_ASSIGN_OR_RETURN(
      const Layout dense,
      Layout::Create(has_codes ? result.dtype() : values.dtype(), values.shape(), result.format()));
  if (values.layout() == dense && values.quantization() == nullptr) return values;
  TFMT_ASSIGN_OR_RETURN(Tensor copy, Tensor::Empty(dense));
  TFMT_RETURN_IF_ERROR(ReorderIntoNew(values, copy));
  return copy;
}

// The elements of `tensor` that a move reads or writes, from the element `first` on. `side` picks
// the strides. For an encoded tensor these are the bytes of its blocks.
absl::StatusOr<Tensor> ViewOfMove(const Tensor& tensor, const ValueMove& move, int64_t first,
                                  int64_t ValueMove::Digit::*side) {
  const Layout& layout = tensor.layout();
  const int64_t block = BlockSizeOf(layout);
  const int64_t block_units =
      layout.is_encoded() ? layout.size_bytes() / (layout.element_count() / block) : 1;
  const auto in_units = [&](int64_t elements) { return elements / block * block_units; };
  Dims sizes;
  Dims strides;
  for (const ValueMove::Digit& digit : move.digits) {
    sizes.push_back(digit.size);
    strides.push_back(in_units(digit.*side));
  }
  if (layout.is_encoded()) {
    sizes.back() = in_units(sizes.back());
    strides.back() = 1;
  }
  TFMT_ASSIGN_OR_RETURN(const Layout view,
                        Layout::Create(layout.is_encoded() ? DType::kU8 : layout.dtype(), sizes,
                                       Format(), strides, in_units(first)));
  return Tensor::Wrap(view, tensor.storage());
}

// All `moves` have the same source.
absl::Status MoveFromOneSource(absl::Span<const ValueMove> moves, PartReader read,
                               const Tensor& whole) {
  const auto [begin, end] = ReachOf(moves);
  TFMT_ASSIGN_OR_RETURN(const SourcePart part, read(moves[0].source, begin, end));
  TFMT_ASSIGN_OR_RETURN(const Tensor values, MovableInto(part.values, whole.layout()));
  for (const ValueMove& move : moves) {
    if (!move.KeepsBlocks(BlockSizeOf(whole.layout()))) return Invalid("a move cuts its blocks");
    TFMT_ASSIGN_OR_RETURN(const Tensor from, ViewOfMove(values, move, move.from - part.first,
                                                        &ValueMove::Digit::from));
    TFMT_ASSIGN_OR_RETURN(const Tensor to, ViewOfMove(whole, move, move.to, &ValueMove::Digit::to));
    TFMT_RETURN_IF_ERROR(Reorder(from, to));
  }
  return absl::OkStatus();
}

// Appends the parts of `move` that write to the elements from 0 up to `count`.
void AppendClipped(ValueMove move, int64_t count, std::vector<ValueMove>& parts) {
  int64_t last = move.to;
  for (const ValueMove::Digit& digit : move.digits) last += (digit.size - 1) * digit.to;
  if (last < 0 || move.to >= count) return;
  if (move.to >= 0 && last < count) return parts.push_back(std::move(move));
  // Some steps of the outer digit lie wholly inside, and one at each end may lie partly inside.
  const ValueMove::Digit outer = move.digits[0];
  const int64_t room = count - 1 - (last - (outer.size - 1) * outer.to);
  const int64_t first = std::min(CeilDiv(std::max<int64_t>(-move.to, 0), outer.to), outer.size);
  const int64_t stop = std::max(first, room < 0 ? 0 : std::min(room / outer.to + 1, outer.size));
  const auto steps = [&](int64_t start, int64_t size) {
    ValueMove part = move;
    part.from += start * outer.from;
    part.to += start * outer.to;
    part.digits[0].size = size;
    if (size == 1) part.digits.erase(part.digits.begin());
    return part;
  };
  if (first > 0) AppendClipped(steps(first - 1, 1), count, parts);
  if (stop > first) parts.push_back(steps(first, stop - first));
  if (stop < outer.size) AppendClipped(steps(stop, 1), count, parts);
}

}  // namespace

int64_t ValueMove::element_count() const {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.size;
  return count;
}

bool ValueMove::is_stretch() const {
  return digits.empty() || (digits.size() == 1 && digits[0].from == 1 && digits[0].to == 1);
}

bool ValueMove::KeepsBlocks(int64_t block) const {
  if (block == 1) return true;
  if (digits.empty() || from % block != 0 || to % block != 0) return false;
  const Digit& inner = digits.back();
  return inner.from == 1 && inner.to == 1 && inner.size % block == 0 &&
         std::all_of(digits.begin(), digits.end() - 1, [&](const Digit& digit) {
           return digit.from % block == 0 && digit.to % block == 0;
         });
}

std::optional<std::vector<ValueMove>> TransposedMoves(absl::Span<const ValueMove> moves,
                                                      DimSpan shape) {
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  std::vector<ValueMove> result(moves.begin(), moves.end());
  for (ValueMove& move : result) {
    int64_t last_row = 0;
    int64_t last_column = 0;
    // Transposes a place or a stride, which the move adds `times` to reach its last element.
    const auto transpose = [&](int64_t& elements, int64_t times) {
      const int64_t row = elements / columns % rows;
      const int64_t column = elements % columns;
      last_row += row * times;
      last_column += column * times;
      elements += (column * rows + row) - (row * columns + column);
    };
    transpose(move.to, 1);
    for (ValueMove::Digit& digit : move.digits) transpose(digit.to, digit.size - 1);
    if (last_row >= rows || last_column >= columns) return std::nullopt;
    std::ranges::sort(move.digits, std::greater(), &ValueMove::Digit::to);
  }
  return result;
}

std::vector<ValueMove> ClippedMoves(absl::Span<const ValueMove> moves, int64_t begin, int64_t end) {
  std::vector<ValueMove> parts;
  for (ValueMove move : moves) {
    move.to -= begin;
    AppendClipped(std::move(move), end - begin, parts);
  }
  return parts;
}

int64_t BlockSizeOf(const Layout& layout) {
  return layout.is_encoded() ? EncodingOf(layout.format())->unit.columns : 1;
}

absl::StatusOr<Tensor> Gather(const Layout& layout, absl::Span<const ValueMove> moves,
                              PartReader read) {
  int64_t moved = 0;
  for (const ValueMove& move : moves) moved += move.element_count();
  TFMT_ASSIGN_OR_RETURN(
      Tensor whole, moved < layout.element_count() ? Tensor::Zeros(layout) : Tensor::Empty(layout));
  while (!moves.empty()) {
    const std::string& source = moves[0].source;
    size_t count = 1;
    while (count < moves.size() && moves[count].source == source) ++count;
    TFMT_RETURN_IF_ERROR(
        Within("from " + Quoted(source), MoveFromOneSource(moves.subspan(0, count), read, whole)));
    moves.remove_prefix(count);
  }
  return whole;
}

}  // namespace tfmt
