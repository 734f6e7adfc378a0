#include "io/draft/lanes.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <numeric>
#include <thread>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/run/thread_limit.h"
#include "tensor/allocation.h"
#include "tfmt/runtime.h"

namespace tfmt {
namespace {

// What all lanes share without a lock.
struct LaneSignals {
  std::atomic<int64_t> written = 0;  // The bytes that the watcher has not been told of.
  std::atomic<bool> cancelled = false;
};

// The ranges that the jobs of a part read, with neighbours merged.
std::vector<InputRange> MergedReads(const Blueprint::Part& part) {
  constexpr int64_t kLongestGap = 4096;
  std::vector<InputRange> all;
  for (const Job& job : part.jobs) all.insert(all.end(), job.reads.begin(), job.reads.end());
  std::ranges::sort(all, {},
                    [](const InputRange& range) { return std::pair(range.source, range.offset); });
  std::vector<InputRange> merged;
  for (const InputRange& range : all) {
    if (merged.empty() || merged.back().source != range.source ||
        merged.back().offset + merged.back().size + kLongestGap < range.offset) {
      merged.push_back(range);
    }
    InputRange& last = merged.back();
    last.size = std::max(last.size, range.offset + range.size - last.offset);
  }
  return merged;
}

class Lane final : public JobOutput {
 public:
  Lane(const VolumeFiles& files, LaneSignals& signals) : files_(files), signals_(signals) {}

  absl::StatusOr<FinishedPart> Run(size_t number) {
    const Blueprint::Part& part = files_.blueprint().parts()[number];
    finished_ = {number};
    volume_ = part.volume;
    {
      std::vector<std::shared_ptr<void>> held;
      for (const InputRange& range : MergedReads(part)) {
        TFMT_ASSIGN_OR_RETURN(held.emplace_back(), range.source->Hold(range.offset, range.size));
      }
      for (const Job& job : part.jobs) TFMT_RETURN_IF_ERROR(job.run(*this));
    }
    TFMT_RETURN_IF_ERROR(writer_.Flush());
    return std::move(finished_);
  }

  absl::Status Write(int64_t offset, const std::byte* data, int64_t size) override {
    if (signals_.cancelled) return absl::CancelledError();
    signals_.written += size;
    return writer_.Write(offset, data, size);
  }

  void Note(uint64_t number) override { finished_.notes.push_back(number); }

 private:
  const VolumeFiles& files_;
  LaneSignals& signals_;
  size_t volume_ = 0;
  FinishedPart finished_ = {0};
  PageWriter writer_{
      std::min(files_.blueprint().cost(), PartBytes()) + 64 * kPageBytes,
      [this](int64_t offset, const std::byte* data, int64_t size) {
        return files_.PutPages(volume_, offset, data, size);
      },
      [this](int64_t offset, const std::byte* data, int64_t size) {
        finished_.edges.push_back({offset, std::string(reinterpret_cast<const char*>(data), size)});
        return absl::OkStatus();
      }};
};

class Lanes {
 public:
  Lanes(const VolumeFiles& files, const std::vector<size_t>& numbers, std::string scratch_folder)
      : files_(files), numbers_(numbers), scratch_folder_(std::move(scratch_folder)) {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes() {
    Cancel();
    for (std::thread& thread : threads_) thread.join();
  }

  absl::Status Run(const WriteWatcher& watcher, Settler settle) {
    TFMT_RETURN_IF_ERROR(Start());
    absl::Status settled;
    absl::Status watched;
    for (bool last = false; !last;) {
      std::vector<FinishedPart> parts;
      int64_t cost = 0;
      {
        std::unique_lock lock(mutex_);
        finished_some_.wait_for(lock, std::chrono::milliseconds(40),
                                [&] { return ShouldSettle(); });
        last = running_ == 0 && !HasMore();
        parts = std::exchange(finished_, {});
        cost = std::exchange(finished_cost_, 0);
      }
      if (settled.ok() && !parts.empty()) settled = settle(std::move(parts));
      if (!settled.ok()) Cancel();
      {
        const std::lock_guard lock(mutex_);
        open_cost_ -= cost;
      }
      has_room_.notify_all();
      if (watcher && settled.ok() && watched.ok()) watched = watcher(signals_.written.exchange(0));
      if (!watched.ok()) Cancel();
    }
    watched.Update(settled);
    watched.Update(failure_);
    return watched;
  }

 private:
  absl::Status Start() {
    // A remote input needs many requests at once to fill the link.
    constexpr int kMostLanes = 8;
    const int wanted =
        files_.blueprint().reads_remotely() ? kMostLanes : std::min(2 * cores_, kMostLanes);
    try {
      while (threads_.size() < std::min<size_t>(wanted, numbers_.size()))
        threads_.emplace_back([this] { Work(); });
    } catch (const std::system_error& error) {
      if (threads_.empty())
        return absl::ResourceExhaustedError(Cat("cannot start a thread: ", error.what()));
    }
    return absl::OkStatus();
  }

  void Cancel() {
    const std::lock_guard lock(mutex_);
    signals_.cancelled = true;
    has_room_.notify_all();
  }

  int64_t CostAt(size_t place) const { return files_.blueprint().parts()[numbers_[place]].cost(); }

  // These three require the lock.
  bool HasMore() const { return next_ < numbers_.size() && failure_.ok() && !signals_.cancelled; }
  bool NextFits() const { return open_cost_ == 0 || open_cost_ + CostAt(next_) <= window_; }
  bool ShouldSettle() const {
    if (!HasMore()) return running_ == 0;
    return finished_cost_ >= window_ / 4 || (!finished_.empty() && !NextFits());
  }

  absl::StatusOr<FinishedPart> RunPart(Lane& lane, size_t place) const {
    // About half of the window is being computed at any time.
    LimitThisThread(static_cast<int>(std::clamp<int64_t>(
        CeilDiv(std::min(CostAt(place), window_) * cores_, window_ / 2), 1, cores_)));
    try {
      return lane.Run(numbers_[place]);
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("out of memory");
    }
  }

  void Work() {
    const LargeAllocations on_disk([&](int64_t bytes) {
      return scratch_folder_.empty() ? AllocateInMemory(bytes)
                                     : AllocateOnDisk(scratch_folder_, bytes);
    });
    Lane lane(files_, signals_);
    std::unique_lock lock(mutex_);
    while (true) {
      has_room_.wait(lock, [&] { return !HasMore() || NextFits(); });
      if (!HasMore()) return;
      const size_t place = next_++;
      open_cost_ += CostAt(place);
      ++running_;
      lock.unlock();
      absl::StatusOr<FinishedPart> part = RunPart(lane, place);
      lock.lock();
      --running_;
      if (part.ok()) {
        finished_.push_back(*std::move(part));
        finished_cost_ += CostAt(place);
      } else if (failure_.ok() || place < failed_place_) {
        // The earliest part gives the error, whichever lane is faster.
        failure_ = part.status();
        failed_place_ = place;
      }
      if (ShouldSettle()) finished_some_.notify_one();
    }
  }

  const VolumeFiles& files_;
  const std::vector<size_t>& numbers_;
  const std::string scratch_folder_;
  const int cores_ = ThreadCount();
  // Parts that write nothing are never done again, so only memory limits them.
  const int64_t window_ = (files_.label().empty() ? 2 : 1) * WindowBytes();
  LaneSignals signals_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;  // It guards all that follows.
  std::condition_variable has_room_;
  std::condition_variable finished_some_;
  size_t next_ = 0;  // A place in `numbers_`.
  int running_ = 0;
  int64_t open_cost_ = 0;  // Of the parts that are begun and not yet settled.
  std::vector<FinishedPart> finished_;
  int64_t finished_cost_ = 0;
  absl::Status failure_;
  size_t failed_place_ = 0;
};

}  // namespace

absl::Status WriteParts(const VolumeFiles& files, const std::vector<size_t>& numbers,
                        const std::string& scratch_folder, const WriteWatcher& watcher,
                        Settler settle) {
  if (numbers.size() != 1 || files.blueprint().parts()[numbers[0]].cost() > PartBytes())
    return Lanes(files, numbers, scratch_folder).Run(watcher, settle);
  // One small part is not worth a thread.
  LaneSignals signals;
  TFMT_ASSIGN_OR_RETURN(FinishedPart part, Lane(files, signals).Run(numbers[0]));
  TFMT_RETURN_IF_ERROR(settle({std::move(part)}));
  return watcher ? watcher(signals.written) : absl::OkStatus();
}

absl::Status ReadInLanes(std::vector<Job> jobs, absl::FunctionRef<absl::Status()> tick) {
  Blueprint blueprint;
  blueprint.AddVolume(0);
  for (Job& job : jobs) blueprint.AddJob(std::move(job), "");
  std::vector<size_t> numbers(blueprint.parts().size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return WriteParts(
      VolumeFiles(blueprint, "", {}), numbers, "", [&](int64_t) { return tick(); },
      [](const std::vector<FinishedPart>&) { return absl::OkStatus(); });
}

}  // namespace tfmt
