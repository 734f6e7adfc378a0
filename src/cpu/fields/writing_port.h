// What the ports of a destination with fields have in common.
#ifndef TFMT_CPU_FIELDS_WRITING_PORT_H_
#define TFMT_CPU_FIELDS_WRITING_PORT_H_

#include <atomic>
#include <mutex>

#include "cpu/fields/old_bytes.h"
#include "cpu/fields/patch.h"

namespace tfmt {

// A write may take several passes, so that one which fails changes nothing.
enum class Phase {
  kSurvey,  // Only finds the ranges of the values.
  kCheck,   // Does all that can fail, and stores nothing.
  kStore,
};

class WritingPort : public FieldPort {
 public:
  // Call these between passes.
  void set_phase(Phase phase) { phase_ = phase; }
  void KeepOldBytesIn(OldBytes* old_bytes) { old_bytes_ = old_bytes; }
  // The failure of the rectangle that has the lowest index, on any number of threads.
  const absl::Status& status() const { return status_; }

 protected:
  // It adds `shift` to each index of the destination.
  WritingPort(const Planes& planes, int64_t shift, const Sharing& sharing)
      : planes_(planes), shift_(shift), sharing_(sharing) {}
  ~WritingPort() = default;

  // Runs `work` for the rectangle at `index`, unless an earlier one has failed.
  template <typename Work>
  void Try(int64_t index, Work work) const {
    if (index > failed_at_.load(std::memory_order_relaxed)) return;
    const absl::Status status = work();
    if (status.ok()) return;
    const std::lock_guard lock(mutex_);
    if (index >= failed_at_) return;
    failed_at_ = index;
    status_ = status;
  }

  Planes planes_;
  int64_t shift_;
  Sharing sharing_;
  Phase phase_ = Phase::kStore;
  OldBytes* old_bytes_ = nullptr;
  mutable std::mutex mutex_;

 private:
  mutable std::atomic<int64_t> failed_at_ = INT64_MAX;
  mutable absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_WRITING_PORT_H_
