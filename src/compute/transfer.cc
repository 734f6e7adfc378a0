#include "compute/transfer.h"

#include <algorithm>

#include "compute/moves.h"
#include "core/text.h"

namespace tfmt {

void Transfer::Add(const Nest& nest, int64_t bytes, Mode mode) {
  work_ += nest.Count() * bytes;
  if (mode == Mode::kPack) {
    moves_.push_back(PackingMove(nest));
    return;
  }
  if (mode == Mode::kUnpack) {
    // Nibbles unpack quickly only in their own order.
    Nest by_source = nest;
    std::sort(by_source.loops.begin(), by_source.loops.end(),
              [](const Loop& a, const Loop& b) { return std::abs(a.from) < std::abs(b.from); });
    if (RunLength(nest) >= std::min(nest.Count(), kLineBytes) || by_source.loops[0].from != 1) {
      moves_.push_back(UnpackingMove(nest));
    } else {
      const auto [in, out] = SplitAtBuffer(by_source);
      AddThroughScratch(UnpackingMove(in), out, bytes, Mode::kCopy);
    }
    return;
  }
  if (mode == Mode::kStream) {
    const auto [in, out] = SplitAtBuffer(nest);
    if (RunLength(out) * bytes >= kLineBytes) {
      if (RunLength(nest) < RunLength(out)) {
        return AddThroughScratch(CopyingMove(in, bytes), out, bytes, mode);
      }
      moves_.push_back(StreamingMove(nest, bytes));
      return;
    }
  }
  moves_.push_back(CopyingMove(nest, bytes));
}

void Transfer::AddThroughScratch(Move in, const Nest& out, int64_t bytes, Mode mode) {
  scratch_bytes_ = std::max(scratch_bytes_, out.Count() * bytes + kBlockBytes);
  moves_.emplace_back(std::move(in)).to_scratch = true;
  Add(out, bytes, mode);
  moves_.back().from_scratch = true;
}

double Transfer::Cycles() const {
  double cycles = 0;
  for (const Move& move : moves_) cycles += move.cycles;
  return cycles;
}

std::string Transfer::ToString() const {
  std::string text;
  for (const Move& move : moves_) {
    text += Cat(text.empty() ? "" : move.from_scratch ? " then " : ", ", Describe(move));
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace tfmt
