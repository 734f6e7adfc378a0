#include "bench/engine/measure.h"

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/status.h"
#include "bench/engine/check.h"
#include "bench/engine/copy.h"
#include "bench/engine/rival.h"
#include "interop/onednn/version.h"

namespace tfmt::bench {
namespace {

constexpr int64_t kTinyTraffic = 16 << 10;

// A line of /proc/self/status, in bytes.
int64_t ProcessBytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word && !(word == key && status >> kilobytes);) {
  }
  return kilobytes << 10;
}

std::optional<int64_t> ExtraMemoryHere(const Case& test, const Options& options) {
  absl::StatusOr<Job> job = Job::Create(test, options.offset);
  if (!job.ok() || !(std::ofstream("/proc/self/clear_refs") << "5" << std::endl)) return {};
  // Pages of the program's own code do not count.
  const auto peak = [] { return ProcessBytes("VmHWM:") - ProcessBytes("RssFile:"); };
  const int64_t before = peak();
  if (!job->Prepare().ok() || !job->Run().ok()) return {};
  return std::max<int64_t>(peak() - before, 0);
}

}  // namespace

std::optional<int64_t> ExtraMemory(const Case& test, const Options& options) {
  int ends[2] = {};
  if (pipe(ends) != 0) return std::nullopt;
  const pid_t child = fork();
  if (child == 0) {
    omp_set_num_threads(options.threads);
    const std::optional<int64_t> bytes = ExtraMemoryHere(test, options);
    _exit(bytes && write(ends[1], &*bytes, sizeof *bytes) > 0 ? 0 : 1);
  }
  close(ends[1]);
  int64_t bytes = 0;
  const bool told = read(ends[0], &bytes, sizeof bytes) == sizeof bytes;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return told ? std::optional(bytes) : std::nullopt;
}

absl::StatusOr<Result> Measure(const Case& test, const Options& options) {
  omp_set_num_threads(options.threads);
  onednn::TurnCachesOff();
  TFMT_ASSIGN_OR_RETURN(Job job, Job::Create(test, options.offset));
  TFMT_RETURN_IF_ERROR(job.Prepare());
  TFMT_RETURN_IF_ERROR(job.Run());
  TFMT_RETURN_IF_ERROR(CheckOutput(job, !options.quick));
  Result result = {.plan = job.PlanText()};

  // The copy overwrites the block's second half. Quantizing refuses the NaN that it could leave in
  // an input, and other work could slow down on it, so such a job's copy has memory of its own.
  Storage block = job.block();
  if (!job.is_plain()) {
    TFMT_ASSIGN_OR_RETURN(block, Storage::Allocate(block.size_bytes));
    std::fill_n(block.data, block.size_bytes, std::byte{1});
  }
  std::vector<Contender> contenders = Copies(block, test.Traffic() / 2, options.threads);
  const size_t copies = contenders.size();
  contenders.emplace_back([&] { job.Run().IgnoreError(); });
  const std::optional<Rival> rival =
      options.quick || !job.is_plain() ? std::nullopt : OneDnnRoute(job.inputs(), job.output());
  // oneDNN's scalar fallback takes seconds on a large case, and counts in no ratio.
  const double first_run = rival ? Race({rival->run}, 1)[0] : 0;
  const bool hopeless = first_run > 0.1 && first_run > 50 * Race({contenders[0]}, 1)[0];
  if (rival && !hopeless) contenders.push_back(rival->run);
  const std::vector<double> seconds = Race(contenders, options.rounds);
  result.copy_seconds = *std::min_element(seconds.begin(), seconds.begin() + copies);
  result.tfmt_seconds = seconds[copies];
  if (!rival) return result;
  result.onednn_seconds = hopeless ? first_run : seconds.back();
  result.onednn_impl = rival->implementation;
  if (test.op != "reorder" || test.Traffic() > kTinyTraffic) return result;
  const Contender plan_and_run = [&] {
    job.Prepare().IgnoreError();
    job.Run().IgnoreError();
  };
  const std::vector<double> cold = Race({plan_and_run, rival->create_and_run}, options.rounds);
  result.tfmt_cold_seconds = cold[0];
  result.onednn_cold_seconds = cold[1];
  return result;
}

}  // namespace tfmt::bench
