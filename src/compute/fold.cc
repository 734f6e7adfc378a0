#include "compute/fold.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace tfmt {

TileFold::TileFold(const Fold& fold, Nest nest) : fold_(fold), count_(nest.Count()) {
  while (!nest.loops.empty() && nest.loops.back().to == 0) nest.loops.pop_back();
  width_ = nest.Count();
  Simplify(nest);
  load_.Add(Reversed(nest), fold.accumulator_bytes, Transfer::Mode::kCopy);
  store_.Add(nest, fold.accumulator_bytes, Transfer::Mode::kCopy);
  constexpr int64_t kWideRow = 64;
  if (width_ >= kWideRow || count_ <= kWideRow) return;
  partials_.resize(RoundUp(kWideRow, width_) * fold.accumulator_bytes);
  for (size_t at = 0; at < partials_.size(); at += fold.accumulator_bytes) {
    std::memcpy(&partials_[at], &fold.identity, fold.accumulator_bytes);
  }
}

int64_t TileFold::scratch_bytes() const {
  return width_ * fold_.accumulator_bytes + std::ssize(partials_) +
         std::max(load_.scratch_bytes(), store_.scratch_bytes());
}

void TileFold::Run(const uint8_t* values, uint8_t* accumulators, uint8_t* scratch) const {
  uint8_t* row = scratch;
  Prefetcher idle;
  uint8_t* partials = row + width_ * fold_.accumulator_bytes;
  uint8_t* spare = partials + partials_.size();
  // Only this tile's accumulators may be read: other threads are writing the rest.
  load_.Run({accumulators, row, accumulators, &idle}, spare);
  if (partials_.empty()) {
    fold_.values(values, count_, row, width_);
  } else {
    const int64_t wide = std::ssize(partials_) / fold_.accumulator_bytes;
    std::memcpy(partials, partials_.data(), partials_.size());
    fold_.values(values, count_, partials, wide);
    fold_.accumulators(partials, wide, row, width_);
  }
  store_.Run({row, accumulators, partials, &idle}, spare);
}

}  // namespace tfmt
