// Keeping an image in step with the host memory that tfmt made it over.
//
// A device may keep its own copy of that memory. As long as only tfmt has the image's handle, the
// host has the latest bytes between two calls, and each call sends them. Once the caller has the
// handle, its own kernels may write the device's copy instead. So a snapshot then holds the bytes
// that both sides last agreed on. If the host's differ from it they are sent, and otherwise the
// device's are fetched.

#ifndef TFMT_OPENCL_HOST_MIRROR_H_
#define TFMT_OPENCL_HOST_MIRROR_H_

#include <mutex>

#include "opencl/queue_state.h"

namespace tfmt::opencl {

struct Memory;

// Keeps `bytes` for as long as commands may use `memory`, which may be after its last tensor is
// gone.
absl::Status KeepWhileInUse(cl_mem memory, const Storage& bytes);

class HostMirror {
 public:
  // `image` owns the mirror. Its rows have `row_bytes`, without their gaps.
  HostMirror(const Memory& image, cl_command_queue queue, int64_t row_bytes);

  // Before a command uses the image, and after one has written it.
  absl::Status Take(Commands& commands);
  absl::Status Give(Commands& commands);

  // Called when the caller gets the handle. The first time, it sends the host's bytes and waits.
  absl::Status Share();

 private:
  bool HostHasChanged() const;
  absl::Status SendFromHost(Commands& commands);
  absl::Status FetchFromDevice(Commands& commands);

  const Memory& image_;
  QueueHandle queue_;
  int64_t row_bytes_;
  std::mutex mutex_;
  bool shared_ = false;
  Storage snapshot_;      // Empty until the caller has the handle.
  EventHandle fetching_;  // The end of the last commands that write the host's memory.
};

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_HOST_MIRROR_H_
