// The sizes at which a pass changes its strategy. They were chosen by timing random cases.

#ifndef TFMT_CPU_PLAN_TUNING_H_
#define TFMT_CPU_PLAN_TUNING_H_

#include <cstdint>

namespace tfmt {

struct Tuning {
  // Bytes of all operands in a panel. It is meant for the first-level cache.
  int64_t panel_traffic;
  // Bytes of all operands in a tile. It is meant for the second-level cache.
  int64_t tile_traffic;
  // Passes with more traffic than this prefetch, and write past the cache. Most passes do from
  // half of it on.
  int64_t stream_traffic;
  // Below this much traffic each, waking a thread costs more than it saves.
  int64_t thread_traffic;
};

// Tests change it, while nothing runs, so that small tensors take every route.
Tuning& CurrentTuning();

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_TUNING_H_
