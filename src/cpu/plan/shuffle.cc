#include "cpu/plan/shuffle.h"

#include <algorithm>
#include <cassert>

#include "absl/container/inlined_vector.h"

namespace tfmt {

std::optional<Move> ShufflingMove(absl::Span<const int64_t> sources) {
  assert(!sources.empty() && sources.size() % kBlockBytes == 0);
  // No load goes outside the bytes that the pattern spans.
  const auto [lowest, highest] = std::minmax_element(sources.begin(), sources.end());
  const int64_t last_load = *highest + 1 - kBlockBytes;
  if (last_load < *lowest) return std::nullopt;
  std::vector<absl::InlinedVector<int64_t, 4>> loads(sources.size() / kBlockBytes);
  size_t most = 0;
  Move move = {.name = "shuffle", .work = ShuffleWork{.blocks = std::ssize(loads)}};
  auto& work = std::get<ShuffleWork>(move.work);
  for (size_t block = 0; block < loads.size(); ++block) {
    int64_t sorted[kBlockBytes];
    std::copy_n(&sources[block * kBlockBytes], kBlockBytes, sorted);
    std::sort(sorted, sorted + kBlockBytes);
    for (const int64_t source : sorted) {
      if (loads[block].empty() || source >= loads[block].back() + kBlockBytes) {
        loads[block].push_back(std::min(source, last_load));
      }
    }
    most = std::max(most, loads[block].size());
    move.kernel = ShuffleKernel(static_cast<int64_t>(most));
    if (move.kernel == nullptr) return std::nullopt;
  }
  for (size_t block = 0; block < loads.size(); ++block) {
    loads[block].resize(most, int64_t{loads[block][0]});
    for (const int64_t load : loads[block]) {
      work.loads.push_back(load);
      for (const int64_t source : sources.subspan(block * kBlockBytes, kBlockBytes)) {
        work.shuffles.push_back(source >= load && source < load + kBlockBytes ? source - load
                                                                              : kZeroByte);
      }
    }
  }
  constexpr double kCyclesPerAccess = 0.75;  // A load with its shuffle, or a store.
  move.cycles = static_cast<double>(loads.size() * (most + 1)) * kCyclesPerAccess;
  return move;
}

}  // namespace tfmt
