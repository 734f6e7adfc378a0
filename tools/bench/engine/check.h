// Checking a job's output against the plain reference.

#ifndef TFMT_TOOLS_BENCH_ENGINE_CHECK_H_
#define TFMT_TOOLS_BENCH_ENGINE_CHECK_H_

#include "bench/engine/job.h"

namespace tfmt::bench {

// Checks a sample of the elements. With `whole`, it checks every byte of a plain job's output.
absl::Status CheckOutput(const Job& job, bool whole);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_CHECK_H_
