// Images and buffers as a tensor's storage.

#ifndef TFMT_INTEROP_OPENCL_MEMORY_H_
#define TFMT_INTEROP_OPENCL_MEMORY_H_

#include <array>

#include "interop/opencl/queue_state.h"

namespace tfmt::opencl {

// How a kernel finds the element at an offset.
struct Addressing {
  // In elements, and 0 for a plain buffer. A buffer that has them holds an image's rows with no
  // gaps.
  int64_t pitch = 0;
  int64_t row = 0;
  cl_channel_type channel = 0;  // 0 for a buffer.
};

struct Memory final : DeviceMemory {
  std::string Describe() const override;
  bool is_image() const { return addressing.channel != 0; }
  // The image's width, height and depth.
  std::array<size_t, 3> Region() const {
    return {static_cast<size_t>(addressing.row / 4), static_cast<size_t>(height), 1};
  }

  MemoryHandle handle;
  cl_mem root = nullptr;  // The buffer that it is part of, or itself.
  cl_context context = nullptr;
  std::string device;
  int64_t size_bytes = 0;  // Of an image, with the pitch of its layout.
  Addressing addressing;
  int64_t height = 0;
};

// Refuses memory of the host or of another context.
absl::StatusOr<const Memory*> MemoryIn(const QueueState& state, const Tensor& tensor);

absl::StatusOr<MemoryHandle> NewBuffer(const QueueState& state, int64_t bytes);
absl::StatusOr<Tensor> NewTensor(const QueueState& state, const Layout& layout,
                                 Placement placement);
absl::StatusOr<Tensor> AdoptMemory(const QueueState& state, MemoryHandle handle,
                                   const Layout& layout);
absl::StatusOr<Tensor> NewImageOver(const QueueState& state, const Tensor& tensor);

// The image format `image` with the parameter `key` set. A pitch in pixels replaces one in bytes.
absl::StatusOr<Format> WithParam(Format image, const std::string& key, int64_t value);

}  // namespace tfmt::opencl

#endif  // TFMT_INTEROP_OPENCL_MEMORY_H_
