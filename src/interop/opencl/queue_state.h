// What the copies of a Queue share, and putting commands in order.

#ifndef TFMT_INTEROP_OPENCL_QUEUE_STATE_H_
#define TFMT_INTEROP_OPENCL_QUEUE_STATE_H_

#include <mutex>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "interop/opencl/handle.h"

namespace tfmt::opencl {

// The commands of one call. Each waits for the one before, so an out-of-order queue serves too.
class Commands {
 public:
  using Enqueue = absl::FunctionRef<cl_int(cl_command_queue, cl_uint wait_count,
                                           const cl_event* wait, cl_event* done)>;

  Commands(cl_command_queue queue, const Events& events) : queue_(queue), events_(events) {}

  absl::Status Add(std::string_view action, Enqueue enqueue);
  // Until all so far have ended.
  absl::Status Wait();
  // Keeps `memory` until all so far have ended. Without an event for the caller, that is now.
  absl::Status Keep(const Storage& memory);
  // Gives the caller its event.
  absl::Status Finish();

 private:
  cl_command_queue queue_;
  const Events& events_;
  EventHandle last_;
};

// One argument of a kernel, by its bytes.
struct Argument {
  uint64_t bits;
  size_t size;
};

class QueueState {
 public:
  QueueState(QueueHandle queue, ContextHandle context, DeviceInfo device)
      : context_(std::move(context)), queue_(std::move(queue)), device_(std::move(device)) {}

  cl_command_queue queue() const { return queue_.get(); }
  cl_context context() const { return context_.get(); }
  const DeviceInfo& device() const { return device_; }

  // Runs the kernel "run" of `source`, which is built once, on at least `items` work-items.
  absl::Status Launch(const std::string& source, absl::Span<const Argument> arguments,
                      int64_t items, Commands& commands);

 private:
  absl::StatusOr<KernelHandle> Build(const std::string& source) const;

  ContextHandle context_;
  QueueHandle queue_;
  DeviceInfo device_;
  std::mutex mutex_;  // A kernel holds its arguments until it is enqueued.
  std::unordered_map<std::string, KernelHandle> kernels_;
};

}  // namespace tfmt::opencl

#endif  // TFMT_INTEROP_OPENCL_QUEUE_STATE_H_
