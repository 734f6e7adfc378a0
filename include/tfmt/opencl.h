// Tensors in OpenCL images and buffers. Link tfmt::opencl. It needs OpenCL 1.2.

#ifndef TFMT_OPENCL_H_
#define TFMT_OPENCL_H_

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#endif
#include <CL/cl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/archive.h"
#include "tfmt/expr.h"
#include "tfmt/image2d.h"

namespace tfmt::opencl {
class QueueState;  // Internal.
}

#pragma GCC visibility push(default)
namespace tfmt::opencl {

struct DeviceInfo {
  cl_device_id id = nullptr;
  std::string name;
  std::string platform;
  std::string version;
  // All 0 if it has no images. An alignment that it reports as 0 is 1 here.
  ImageLimits images = {0, 0, 0};
  int64_t base_alignment_pixels = 0;  // Of host memory under an image; as reported.
  bool images_over_buffers = false;
  bool doubles = false;
  int64_t max_allocation_bytes = 0;
};

// Those of all platforms. With none, a NotFound error says what is missing.
absl::StatusOr<std::vector<DeviceInfo>> ListDevices();

// Work starts after the events in `wait`. If `done` is not null, it gets an event for the end of
// the work, which the caller releases. The queue is then flushed.
struct Events {
  absl::Span<const cl_event> wait = {};
  cl_event* done = nullptr;
};

enum class Placement {
  kByFormat,  // An image for an `image2d` format, and else a buffer.
  kBuffer,
};

// The image or buffer that holds `tensor`, for as long as that lives; null for a host tensor. A
// view's offsets count from its start. For an image over host memory, the first call sends the
// host's bytes and waits for that, and gives null if it fails; see ImageOver.
cl_mem MemoryOf(const Tensor& tensor);

// A command queue, in order or not, and the kernels built for it. Copies share both, and many
// threads may use one. Destroying the last copy waits for the work that tfmt enqueued.
//
//   absl::StatusOr<Queue> queue = Queue::Wrap(my_queue);
//   absl::StatusOr<Tensor> image = queue->Upload(x, *queue->ImageFormat("layout=activation"));
//   absl::Status status = queue->Evaluate(Relu(*image + *bias), *out);
class Queue {
 public:
  // Works in the caller's queue and its context, and retains them. `limits` tightens the device's
  // own, as for trying what a phone would take.
  static absl::StatusOr<Queue> Wrap(cl_command_queue queue,
                                    const std::optional<ImageLimits>& limits = {});
  // A new context and queue on `device`: by default the first GPU, or else the first of any kind.
  static absl::StatusOr<Queue> Open(cl_device_id device = nullptr);

  cl_command_queue get() const;
  cl_context context() const;
  const DeviceInfo& device() const;

  // `image2d(params)` with this device's pitch alignment. `params` is "layout=activation" or
  // "axis=2,tag=nhCw4c", for example.
  absl::StatusOr<Format> ImageFormat(std::string_view params) const;

  // Uninitialized. An image past the limits is refused with an `axis` that would fit.
  absl::StatusOr<Tensor> Allocate(const Layout& layout,
                                  Placement placement = Placement::kByFormat) const;
  // A tensor over the caller's buffer or RGBA image, which it retains. Write-only memory is refused
  // as the input of a kernel, and read-only memory as a destination.
  absl::StatusOr<Tensor> Adopt(cl_mem memory, const Layout& layout) const;
  // An image over the memory of `tensor`, whose format is an `image2d`: host memory, through
  // CL_MEM_USE_HOST_PTR, or a buffer if the device has images_over_buffers.
  //
  // A device may keep a copy of host memory, so calls map and unmap such an image. Each reads what
  // the host has written, and the host has a call's results once that has ended. After MemoryOf,
  // a call reads what your own kernels wrote, unless the host has written since the last call.
  absl::StatusOr<Tensor> ImageOver(const Tensor& tensor) const;

  // As tfmt::Reorder, where either side or both are on the device. A copy to the host has ended
  // when this returns. So has one from the host, unless `events.done` is set: then leave `source`
  // unchanged until that event. Quantized and encoded values cross the bus packed.
  //
  // A write to an encoded tensor that is more than a copy of fields goes through the host, and so
  // waits for `events.wait` before it returns.
  absl::Status Reorder(const Tensor& source, const Tensor& destination,
                       const Events& events = {}) const;
  // As tfmt::Evaluate, in one kernel. All tensors are on the device, but the scales and zero points
  // of a quantized one may be on the host.
  absl::Status Evaluate(const Expr& expression, const Tensor& out, const Events& events = {}) const;

  // As tfmt::To, into new memory on the device, and on the host.
  absl::StatusOr<Tensor> Upload(const Tensor& source, Format format,
                                std::optional<DType> dtype = {}, const Events& events = {}) const;
  absl::StatusOr<Tensor> Download(const Tensor& source, Format format = {},
                                  std::optional<DType> dtype = {}, const Events& events = {}) const;

  // A stored tensor on the device, in `wanted`. By default it is the first image variant whose
  // pitch suits the device, else the first image, else the first variant. `copied` says that it is
  // not a stored variant as that lies.
  absl::StatusOr<LoadedTensor> Load(const Archive& archive, std::string_view name,
                                    std::optional<Format> wanted = {},
                                    const Events& events = {}) const;

 private:
  explicit Queue(std::shared_ptr<QueueState> state) : state_(std::move(state)) {}

  std::shared_ptr<QueueState> state_;
};

}  // namespace tfmt::opencl
#pragma GCC visibility pop

#endif  // TFMT_OPENCL_H_
