// Images and buffers as a tensor's storage.

#ifndef TFMT_OPENCL_MEMORY_H_
#define TFMT_OPENCL_MEMORY_H_

#include <array>

#include "opencl/host_mirror.h"
#include "opencl/queue_state.h"

namespace tfmt::opencl {

inline constexpr size_t kFirstPixel[3] = {};

struct Memory final : DeviceMemory {
  std::string Describe() const override;
  bool is_image() const { return addressing.channel != 0; }
  // The image's width, height and depth.
  std::array<size_t, 3> Region() const {
    return {static_cast<size_t>(addressing.row / 4), static_cast<size_t>(height), 1};
  }

  // Whether the two may have bytes in common.
  bool Overlaps(const Memory& other) const;

  MemoryHandle handle;
  cl_mem root = nullptr;  // The buffer that it is part of, or itself.
  cl_context context = nullptr;
  std::string device;
  int64_t size_bytes = 0;  // Of an image, with the pitch of its layout.
  Addressing addressing;
  int64_t height = 0;
  cl_mem_flags flags = 0;
  const std::byte* host = nullptr;  // The host memory that it lies over, if any.
  // Set if tfmt made it over `host`. The caller keeps adopted memory in step itself.
  mutable std::unique_ptr<HostMirror> mirror;
};

// Mapping is what makes OpenCL exchange bytes with the host memory under an image or a buffer.
absl::Status MapAndUnmap(const Memory& memory, cl_map_flags flags, Commands& commands);

// A device may keep a copy of host memory that it was told to use. Before a command uses such
// memory, TakeFromHost brings that copy up to date if it has a mirror. After a command has written
// it, GiveToHost brings the host up to date.
absl::Status TakeFromHost(const Memory& memory, Commands& commands);
absl::Status GiveToHost(const Memory& memory, Commands& commands);

absl::Status ClearBytes(cl_mem buffer, std::pair<int64_t, int64_t> range, Commands& commands);

// Copies all of `memory` into a new buffer, which has an image's rows with no gaps, and back.
absl::StatusOr<MemoryHandle> CopyToBuffer(const QueueState& state, const Memory& memory,
                                          Commands& commands);
absl::Status CopyFromBuffer(cl_mem buffer, const Memory& memory, Commands& commands);

// Refuses memory of the host or of another context.
absl::StatusOr<const Memory*> MemoryIn(const QueueState& state, const Tensor& tensor);

// These also refuse what a kernel may not read, and a tensor that may not be written.
absl::StatusOr<const Memory*> InputMemory(const QueueState& state, const Tensor& tensor);
absl::StatusOr<const Memory*> DestinationMemory(const QueueState& state, const Tensor& tensor);

absl::StatusOr<MemoryHandle> NewBuffer(const QueueState& state, int64_t bytes);
absl::StatusOr<Tensor> NewTensor(const QueueState& state, const Layout& layout,
                                 Placement placement);
absl::StatusOr<Tensor> AdoptMemory(const QueueState& state, MemoryHandle handle,
                                   const Layout& layout);
absl::StatusOr<Tensor> NewImageOver(const QueueState& state, const Tensor& tensor);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_MEMORY_H_
