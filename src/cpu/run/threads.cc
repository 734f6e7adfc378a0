#include "cpu/run/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <vector>

#include "cpu/plan/tuning.h"
#include "cpu/run/cpu_quota.h"
#include "cpu/run/thread_limit.h"
#include "tfmt/runtime.h"

namespace tfmt {
namespace {

std::atomic<int> thread_count = 0;
thread_local int thread_limit = std::numeric_limits<int>::max();

ParallelFor& HostParallelFor() {
  static auto& parallel_for = *new ParallelFor;
  return parallel_for;
}

// libgomp's threads do not survive a fork, and a child would wait for them forever. Ending them
// first lets both processes start new ones. This is installed at start-up, not at first use, since
// oneDNN shares the threads.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

// OpenMP counts the host's CPUs, of which a container may be allowed only a few. Both are read at
// start-up, so that a count which the program sets later can be told from the default.
const int kOpenMpDefault = omp_get_max_threads();
const int kOwnDefault = std::getenv("OMP_NUM_THREADS") != nullptr
                            ? kOpenMpDefault
                            : std::min(kOpenMpDefault, CpuQuota().value_or(kOpenMpDefault));

}  // namespace

void SetThreadCount(int threads) { thread_count = std::max(threads, 0); }

int ThreadCount() {
  const int chosen = thread_count.load(std::memory_order_relaxed);
  if (chosen > 0) return std::min(chosen, thread_limit);
  const int threads = omp_get_max_threads();
  return std::min(threads == kOpenMpDefault ? kOwnDefault : threads, thread_limit);
}

void LimitThisThread(int threads) { thread_limit = threads; }

void SetParallelFor(ParallelFor parallel_for) { HostParallelFor() = std::move(parallel_for); }

void ParallelRanges(int64_t count, int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t worth = std::min(count, bytes / CurrentTuning().thread_traffic);
  thread_local bool inside_part = false;
  const int parts =
      worth < 2 || inside_part ? 1 : static_cast<int>(std::min<int64_t>(worth, ThreadCount()));
  if (parts == 1) return work(0, count);
  const auto start = [&](int part) {
    return count / parts * part + std::min<int64_t>(part, count % parts);
  };
  const auto run_part = [&](int part) {
    const bool before = std::exchange(inside_part, true);
    work(start(part), start(part + 1));
    inside_part = before;
  };
  if (const ParallelFor& host = HostParallelFor()) return host(parts, std::cref(run_part));
  if (omp_in_parallel() != 0) return work(0, count);
    // The team keeps one size: libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel for num_threads(ThreadCount()) schedule(static, 1)
  for (int part = 0; part < parts; ++part) run_part(part);
}

std::byte* ThreadScratch(int64_t bytes) {
  constexpr uintptr_t kPage = 4096;
  thread_local std::vector<std::byte> scratch;
  if (scratch.size() < bytes + kPage) scratch.assign(bytes + kPage, std::byte{0});
  return scratch.data() + -reinterpret_cast<uintptr_t>(scratch.data()) % kPage;
}

}  // namespace tfmt
