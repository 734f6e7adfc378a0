// How operations use the machine: threads and vector instructions. These settings are global, and
// none of them changes a result. All but SetParallelFor may be called from any thread at any time.

#ifndef TFMT_RUNTIME_H_
#define TFMT_RUNTIME_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tfmt/abseil.h"

#pragma GCC visibility push(default)
namespace tfmt {

// The most threads that one operation uses; small operations use fewer. 0 restores the default,
// which is OpenMP's (OMP_NUM_THREADS, omp_set_num_threads). If neither is set, the default is at
// most a container's CPU quota.
void SetThreadCount(int threads);
int ThreadCount();

// Runs `task(0)` to `task(count - 1)`, on any threads, and returns when all have.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

// Uses the host's thread pool, with up to ThreadCount() tasks, in place of OpenMP. Null restores
// OpenMP. Call it while no operation runs.
void SetParallelFor(ParallelFor parallel_for);

// The vector targets that this build and this CPU share, best first: "avx512", "avx2", "sse4",
// "neon", and always "portable".
std::vector<std::string> SimdTargets();

// The target of plans made from now on. It starts as the best one that the environment variable
// TFMT_SIMD allows.
std::string SimdTarget();
absl::Status SetSimdTarget(std::string_view target);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_RUNTIME_H_
