#include "cpu/plan/staging.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

// Whether a table of 32-bit byte offsets reaches all that `nest` reads.
bool FitsTable(const Nest& nest, int64_t bits) {
  int64_t reach = std::abs(nest.start.from);
  for (const Loop& loop : nest.loops) reach += std::abs(loop.from) * loop.size;
  return reach < INT32_MAX / 4 / BufferBytes(bits);
}

// A power of two that divides the offset of each run that `nest` reads.
int64_t RunAlignment(const Nest& nest, int64_t alignment) {
  alignment |= nest.start.from;
  for (size_t i = 1; i < nest.loops.size(); ++i) alignment |= nest.loops[i].from;
  return alignment & -alignment;
}

}  // namespace

Staging::Staging(const PanelContext& context, const Box& box, PanelBuffer buffer, bool masked)
    : context_(&context), buffer_(std::move(buffer)), lanes_(FloatLanes()), row_(buffer_.elements) {
  const Space& space = context.space;
  const bool computes = !context.routine.empty();
  operands_.resize(space.operands());
  nests_.resize(space.operands());
  // The destination comes last, since how it may be written depends on the rows.
  for (int i = 1; i < space.operands(); ++i) {
    const std::vector<Nest> nests = GatherNests(space, box, i, &buffer_);
    if (computes && !buffer_.has_padding && nests.size() == 1 && TakeInPlace(i, nests[0])) continue;
    const Terminal from = context.TerminalOf(i);
    for (const Nest& nest : nests)
      operands_[i].transfer.Add(nest, from, {8 * BufferBytes(from.bits)});
  }
  if (!context.policy.fold) {
    Nest out = buffer_.to_destination;
    Simplify(out);
    if (!computes || masked || !TakeInPlace(0, Reversed(out))) {
      operands_[0].transfer.Add(out, {8 * BufferBytes(space.bits[0])}, context.TerminalOf(0));
    }
  }
  for (const PanelPlan::Operand& operand : operands_) cycles_ += operand.transfer.Cycles();
  cycles_ += static_cast<double>(Vectors() * space.operands());
}

bool Staging::TakeInPlace(int operand, const Nest& nest) {
  const auto& [space, routine, policy, alignments] = *context_;
  const int64_t bits = space.bits[operand];
  if (space.RowLength(operand) > 0) return false;
  if (space.swizzles[operand] != nullptr || nest.loops.empty() || !FitsTable(nest, bits))
    return false;
  const Loop& run = nest.loops[0];
  const bool splat = run.from == 0 && operand > 0 && bits >= 8;
  if (run.to != 1 || (run.from != 1 && !splat)) return false;
  const int64_t row = std::gcd(row_, run.size);
  const bool overlaps = row % lanes_ != 0;
  if (overlaps && (row < 2 * lanes_ || routine.has_sweeps || (operand == 0 && policy.may_alias)))
    return false;
  const bool dense =
      !splat && !overlaps && run.size == buffer_.elements && nest.start.from == 0 &&
      run.size % std::max(kStripVectors * lanes_, routine.has_sweeps ? kSweepGrain : 1) == 0;
  if (routine.in_sweep[operand] && (!dense || bits < 8)) return false;
  if (bits < 8 && (lanes_ % 2 != 0 || RunAlignment(nest, alignments[operand]) < 2)) return false;
  if ((has_nibbles_ || bits < 8) && row % 2 != 0) return false;
  const bool streams = operand == 0 && policy.stream;
  if (streams && (overlaps || routine.in_sweep[0] || !CanStream(nest))) return false;
  row_ = row;
  overlaps_ = overlaps;
  has_nibbles_ = has_nibbles_ || bits < 8;
  nests_[operand] = nest;
  operands_[operand] = {false, streams ? Access::kStream
                               : splat ? Access::kSplat
                               : dense ? Access::kDense
                                       : Access::kTable};
  return true;
}

// A strip is streamed whole. A line that is streamed in parts is slow, so that must be rare.
bool Staging::CanStream(const Nest& nest) const {
  const int64_t bits = context_->space.bits[0];
  const int64_t run_bytes = nest.loops[0].size * bits / 8;
  const int64_t alignment = RunAlignment(nest, context_->alignments[0]) * bits / 8;
  constexpr int64_t kShortestRunOfWholeLines = 2 * kLineBytes;
  constexpr int64_t kShortestRunWithSeams = 16 * kLineBytes;
  const bool whole_lines = alignment >= kLineBytes && !context_->policy.has_seams;
  return nest.loops[0].size % (kStripVectors * lanes_) == 0 && alignment >= kBlockBytes &&
         run_bytes >= (whole_lines ? kShortestRunOfWholeLines : kShortestRunWithSeams);
}

int64_t Staging::Vectors() const {
  return RoundUp(buffer_.elements / row_ * CeilDiv(row_, lanes_), kStripVectors);
}

OperandAccess Staging::AccessOf(int operand) const {
  const auto& [buffered, access, transfer] = operands_[operand];
  const int64_t bits = !buffered      ? context_->space.bits[operand]
                       : operand == 0 ? 8 * context_->routine.result_bytes
                                      : 8 * BufferBytes(context_->space.bits[operand]);
  if (access == Access::kDense && !overlaps_) return {access, bits < 8};
  Nest rows = buffered ? Nest{{}, {{buffer_.elements, 1, 1}}} : nests_[operand];
  const int64_t step = rows.loops[0].from;
  const int64_t run_bytes = rows.loops[0].size * bits / 8;
  rows.loops[0] = {rows.loops[0].size / row_, step * row_, row_};
  auto table = std::make_shared<std::vector<int32_t>>();
  table->reserve(Vectors() + kVectorsAhead);
  for (const Offsets start : Unroll(rows.start, rows.loops)) {
    for (int64_t at = 0; at < row_; at += lanes_) {
      table->push_back(
          static_cast<int32_t>((start.from + step * std::min(at, row_ - lanes_)) * bits / 8));
    }
  }
  // The last strip is filled up with the place of its last vector.
  table->resize(Vectors(), int32_t{table->back()});
  // What comes after the panel is only guessed, to be prefetched: each run goes on.
  for (int i = 0; i < kVectorsAhead; ++i)
    table->push_back((*table)[i] + static_cast<int32_t>(std::min<int64_t>(run_bytes, 1 << 20)));
  const bool whole_strips = !overlaps_ && run_bytes * 8 / bits % (kStripVectors * lanes_) == 0;
  if (access == Access::kTable && whole_strips)
    return {Access::kStrips, bits < 8, std::move(table)};
  return {access == Access::kDense ? Access::kTable : access, bits < 8, std::move(table)};
}

PanelPlan Staging::Finish() && {
  PanelPlan plan;
  plan.has_padding = buffer_.has_padding;
  plan.capacity = RoundUp(std::max(buffer_.elements, Vectors() * lanes_), kLongestStrip);
  if (!context_->routine.empty()) {
    std::vector<OperandAccess> accesses;
    accesses.reserve(operands_.size());
    for (int i = 0; i < std::ssize(operands_); ++i) accesses.push_back(AccessOf(i));
    plan.routine = {context_->routine, std::move(accesses), Vectors(), buffer_.elements};
  }
  plan.operands = std::move(operands_);
  return plan;
}

}  // namespace tfmt
