// Calling a ProgressCallback often enough, and no more.

#ifndef TFMT_CONVERT_PROGRESS_METER_H_
#define TFMT_CONVERT_PROGRESS_METER_H_

#include <algorithm>
#include <chrono>

#include "tfmt/convert.h"

namespace tfmt {

class ProgressMeter {
 public:
  ProgressMeter(ProgressCallback callback, int64_t total_bytes)
      : callback_(std::move(callback)), total_bytes_(total_bytes) {}

  // Calls back if this is the first report, or the last one was a while ago.
  absl::Status Report(int64_t done_bytes) {
    const auto now = std::chrono::steady_clock::now();
    if (!callback_ || now < next_) return absl::OkStatus();
    next_ = now + std::chrono::milliseconds(40);
    return callback_({std::min(done_bytes, total_bytes_), total_bytes_});
  }

  absl::Status Finish() {
    next_ = {};
    return Report(total_bytes_);
  }

 private:
  ProgressCallback callback_;
  int64_t total_bytes_;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_PROGRESS_METER_H_
