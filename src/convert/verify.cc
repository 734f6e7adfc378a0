#include "convert/verify.h"

#include <atomic>

#include "base/status.h"
#include "convert/output.h"
#include "convert/progress_meter.h"
#include "io/archive/internals.h"
#include "io/draft/lanes.h"

namespace tfmt {

absl::StatusOr<std::vector<absl::Status>> VerifyAll(const Archive& archive,
                                                    const ProgressCallback& progress) {
  const std::vector<std::string>& names = archive.names();
  const Catalog& catalog = ArchiveInternals::CatalogOf(archive);
  std::vector<absl::Status> results(names.size());
  std::vector<Job> jobs;
  int64_t total_bytes = 0;
  std::atomic<int64_t> done_bytes = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t bytes = archive.Describe(names[i])->total_bytes;
    total_bytes += bytes;
    const auto verify = [&, i, bytes](JobOutput& /*output*/) {
      results[i] = archive.Verify(names[i]);
      if (catalog.entries[i].variants.size() > 1) ReleasePages(archive, names[i]);
      done_bytes += bytes;
      // A read that fails says nothing of the tensor.
      return absl::IsUnavailable(results[i]) ? results[i] : absl::OkStatus();
    };
    jobs.push_back(
        {bytes, 0,
         catalog.chunk_bytes > 0 ? ArchiveInternals::ReadsOf(archive, names[i], {}) : InputRanges(),
         verify});
  }
  ProgressMeter meter(progress, total_bytes);
  TFMT_RETURN_IF_ERROR(ReadInLanes(std::move(jobs), [&] { return meter.Report(done_bytes); }));
  TFMT_RETURN_IF_ERROR(meter.Finish());
  return results;
}

}  // namespace tfmt
