// Splitting work across threads.

#ifndef TFMT_CPU_RUN_THREADS_H_
#define TFMT_CPU_RUN_THREADS_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tfmt {

// Calls `work(begin, end)` on ranges that together cover [0, count), on as many threads as moving
// `bytes` is worth. A call from inside `work` stays on its thread.
void ParallelRanges(int64_t count, int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> work);

// At least `bytes` of this thread's own initialized memory, page-aligned, until its next call.
std::byte* ThreadScratch(int64_t bytes);

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_THREADS_H_
