// What the copies of a Queue share, and putting commands in order.

#ifndef TFMT_OPENCL_QUEUE_STATE_H_
#define TFMT_OPENCL_QUEUE_STATE_H_

#include <mutex>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "opencl/handle.h"
#include "opencl/kernel_body.h"
#include "opencl/tile_plan.h"

namespace tfmt::opencl {

// The events that end tfmt's calls on one queue. Its destructor waits for them, since a runtime may
// crash if the program exits while it works.
class PendingWork {
 public:
  ~PendingWork();

  void Add(EventHandle event);

 private:
  std::mutex mutex_;
  std::vector<EventHandle> events_;
  size_t prune_at_ = 0;  // The number of events at which those that have ended are dropped.
};

// The commands of one call. Each waits for the one before, so an out-of-order queue serves too.
class Commands {
 public:
  using Enqueue = absl::FunctionRef<cl_int(cl_command_queue, cl_uint wait_count,
                                           const cl_event* wait, cl_event* done)>;

  // `pending` takes the commands that outlast the call, even if that fails halfway.
  Commands(cl_command_queue queue, const Events& events, PendingWork* pending = nullptr)
      : queue_(queue), events_(events), pending_(pending) {}
  ~Commands();

  absl::Status Add(std::string_view action, Enqueue enqueue);
  // Until all so far have ended.
  absl::Status Wait();
  // Keeps `memory` until all so far have ended. Without an event for the caller, that is now.
  absl::Status Keep(const Storage& memory);
  // The end of all so far. There must be a command.
  EventHandle LastEvent() const;
  // Gives the caller its event, and flushes the queue so that other queues can wait for that.
  absl::Status Finish();

 private:
  cl_command_queue queue_;
  const Events& events_;
  PendingWork* pending_;
  EventHandle last_;
};

// One argument of a kernel, by its bytes.
struct Argument {
  static Argument Of(cl_mem memory) { return {reinterpret_cast<uintptr_t>(memory), sizeof(void*)}; }

  uint64_t bits;
  size_t size;
};

class QueueState {
 public:
  QueueState(QueueHandle queue, ContextHandle context, DeviceInfo device)
      : context_(std::move(context)),
        queue_(std::move(queue)),
        device_(std::move(device)),
        tuning_(DeviceTuning::For(device_.id)) {}

  cl_command_queue queue() const { return queue_.get(); }
  cl_context context() const { return context_.get(); }
  const DeviceInfo& device() const { return device_; }
  const DeviceTuning& tuning() const { return tuning_; }

  Commands NewCommands(const Events& events) { return {queue(), events, &pending_}; }

  // Runs the kernel that `key` stands for. Only the first use of a key calls `write`.
  absl::Status Launch(const std::string& key, absl::FunctionRef<KernelSource()> write,
                      std::vector<Argument> arguments, Commands& commands);

 private:
  struct Kernel {
    KernelHandle handle;
    MemoryHandle constants;
    size_t groups;
    size_t items;
  };

  absl::StatusOr<KernelHandle> Build(const std::string& source) const;
  absl::StatusOr<Kernel> Prepare(KernelSource source) const;

  ContextHandle context_;
  QueueHandle queue_;
  DeviceInfo device_;
  DeviceTuning tuning_;
  std::mutex mutex_;  // A kernel holds its arguments until it is enqueued.
  std::unordered_map<std::string, Kernel> kernels_;
  PendingWork pending_;  // It is the last member, so that it waits before the others are released.
};

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_QUEUE_STATE_H_
