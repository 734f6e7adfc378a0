#include "compute/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "compute/tuning.h"
#include "tfmt/runtime.h"

namespace tfmt {
namespace {

std::atomic<int> thread_count = 0;

ParallelFor& HostParallelFor() {
  static auto& parallel_for = *new ParallelFor;
  return parallel_for;
}

// libgomp's threads do not survive a fork, and a child would wait for them forever. Ending them
// first lets both processes start new ones. This is installed at start-up, not at first use, since
// oneDNN shares the threads.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

void SetThreadCount(int threads) { thread_count = std::max(threads, 0); }

int ThreadCount() {
  const int chosen = thread_count.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void SetParallelFor(ParallelFor parallel_for) { HostParallelFor() = std::move(parallel_for); }

void ParallelRanges(int64_t count, int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> work) {
  const int64_t worth = std::min(count, bytes / CurrentTuning().thread_traffic);
  const int parts = worth < 2 ? 1 : static_cast<int>(std::min<int64_t>(worth, ThreadCount()));
  if (parts == 1) return work(0, count);
  const auto start = [&](int part) {
    return count / parts * part + std::min<int64_t>(part, count % parts);
  };
  const auto run_part = [&](int part) { work(start(part), start(part + 1)); };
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
