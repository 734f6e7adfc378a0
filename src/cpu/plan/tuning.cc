#include "cpu/plan/tuning.h"

#include <unistd.h>

#include <algorithm>

namespace tfmt {
namespace {

constexpr int64_t kKilo = 1024;
constexpr int64_t kMega = kKilo * kKilo;

// The share of the last-level cache that one program can count on.
int64_t UsableCacheBytes() {
  int64_t bytes = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  return std::clamp(bytes / 2, 4 * kMega, 16 * kMega);
}

}  // namespace

Tuning& CurrentTuning() {
  static Tuning tuning = {.panel_traffic = 32 * kKilo,
                          .tile_traffic = 128 * kKilo,
                          .stream_traffic = UsableCacheBytes(),
                          .thread_traffic = 96 * kKilo};
  return tuning;
}

}  // namespace tfmt
