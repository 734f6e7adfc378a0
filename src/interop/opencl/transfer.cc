// Between the host and the device.

#include "interop/opencl/operations.h"
#include "tfmt/reorder.h"

namespace tfmt::opencl {
namespace {

constexpr size_t kFirstPixel[3] = {};

size_t RowPitch(const Memory& memory, DType dtype) {
  return memory.addressing.pitch * BitWidth(dtype) / 8;
}

// Whether every byte that a plain write of the tensor would change is the tensor's.
bool IsWhole(const Layout& layout, const Memory& memory) {
  const auto [low, high] = layout.byte_range();
  if (!layout.is_contiguous() || !layout.owns_padding() || layout.offset() != 0 || low != 0)
    return false;
  if (memory.is_image()) return high == memory.size_bytes;
  return layout.span().high_elem * BitWidth(layout.dtype()) % 8 == 0 ||
         layout.map().swizzle != nullptr;
}

// `source` as `like` would hold it, in host memory.
absl::StatusOr<Tensor> Staged(const Tensor& source, const Tensor& like) {
  if (source.quantization() == nullptr && like.quantization() == nullptr)
    return To(source, like.layout());
  TFMT_ASSIGN_OR_RETURN(const Tensor room, Tensor::Empty(like.layout()));
  TFMT_ASSIGN_OR_RETURN(Tensor staged, like.Rebind(room.storage()));
  TFMT_RETURN_IF_ERROR(tfmt::Reorder(source, staged));
  return staged;
}

}  // namespace

absl::Status CopyToDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                          Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, destination));
  const Layout& layout = destination.layout();
  if (layout.element_count() == 0) return absl::OkStatus();
  if (!destination.storage().writable)
    return absl::FailedPreconditionError(
        Cat("the destination ", layout.ToString(), " is read-only"));
  const bool whole = IsWhole(layout, *memory);
  if (!whole && layout.is_encoded()) {
    return absl::UnimplementedError(
        Cat("cannot upload into a part of an encoded tensor: ", layout.ToString()));
  }
  Tensor target = destination;
  if (!whole) {
    TFMT_ASSIGN_OR_RETURN(target, NewTensor(state, *Layout::Create(layout.dtype(), layout.shape()),
                                            Placement::kBuffer));
    if (destination.quantization() != nullptr)
      target = *target.WithQuantization(*destination.quantization());
    memory = *MemoryIn(state, target);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor staged, Staged(source, target));
  const std::byte* bytes = staged.storage().data;
  TFMT_RETURN_IF_ERROR(commands.Add("upload", [&](cl_command_queue queue, auto... events) {
    return memory->is_image()
               ? clEnqueueWriteImage(queue, memory->handle.get(), CL_FALSE, kFirstPixel,
                                     memory->Region().data(), RowPitch(*memory, layout.dtype()), 0,
                                     bytes, events...)
               : clEnqueueWriteBuffer(queue, memory->handle.get(), CL_FALSE, 0,
                                      staged.layout().size_bytes(), bytes, events...);
  }));
  TFMT_RETURN_IF_ERROR(commands.Keep(staged.storage()));
  return whole ? absl::OkStatus()
               : EvaluateOnDevice(state, target.WithoutQuantization(),
                                  destination.WithoutQuantization(), commands);
}

absl::Status CopyToHost(QueueState& state, const Tensor& source, const Tensor& destination,
                        Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, source));
  if (source.layout().element_count() == 0) return absl::OkStatus();
  const std::pair<int64_t, int64_t> range = source.layout().byte_range();
  // Pages that are never touched cost nothing.
  TFMT_ASSIGN_OR_RETURN(const Storage room,
                        Storage::Allocate(memory->is_image() ? memory->size_bytes : range.second));
  TFMT_RETURN_IF_ERROR(commands.Add("download", [&](cl_command_queue queue, auto... events) {
    return memory->is_image()
               ? clEnqueueReadImage(queue, memory->handle.get(), CL_TRUE, kFirstPixel,
                                    memory->Region().data(), RowPitch(*memory, source.dtype()), 0,
                                    room.data, events...)
               : clEnqueueReadBuffer(queue, memory->handle.get(), CL_TRUE, range.first,
                                     range.second - range.first, room.data + range.first,
                                     events...);
  }));
  TFMT_RETURN_IF_ERROR(commands.Wait());
  TFMT_ASSIGN_OR_RETURN(const Tensor on_host, source.Rebind(room));
  return tfmt::Reorder(on_host, destination);
}

}  // namespace tfmt::opencl
