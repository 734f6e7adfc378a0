// Between the host and the device.

#include <algorithm>

#include "encoding/placement.h"
#include "layout/swizzle.h"
#include "opencl/operations.h"
#include "tensor/quantization.h"
#include "tfmt/reorder.h"

namespace tfmt::opencl {
namespace {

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

absl::Status CheckHostAccess(const Tensor& tensor, const Memory& memory, cl_mem_flags other_way) {
  if ((memory.flags & (CL_MEM_HOST_NO_ACCESS | other_way)) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("the memory of ", tensor.layout().ToString(),
                                           " was made with a flag that forbids the host to ",
                                           other_way == CL_MEM_HOST_READ_ONLY ? "write" : "read",
                                           " it"));
}

// `tensor` with its scales and zero points on the host.
absl::StatusOr<Tensor> WithHostParameters(QueueState& state, const Tensor& tensor,
                                          Commands& commands) {
  if (tensor.quantization() == nullptr) return tensor;
  Quantization own = *tensor.quantization();
  for (Tensor* part : {&own.scales, own.zero_points ? &*own.zero_points : nullptr}) {
    if (part == nullptr || part->storage().device == nullptr) continue;
    TFMT_ASSIGN_OR_RETURN(*part, Fetch(state, *part, commands));
  }
  return tensor.WithQuantization(own);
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

// Writes the bytes of `host` to `destination`, which has the same format and is whole or encoded.
// Its planes may lie elsewhere.
absl::Status Send(const Tensor& host, const Layout& destination, const Memory& memory,
                  Commands& commands) {
  const auto write = [&](int64_t from, int64_t to, int64_t count) {
    cl_mem handle = memory.handle.get();
    const std::byte* bytes = host.storage().data + from;
    return commands.Add("upload", [&](cl_command_queue queue, auto... events) {
      return memory.is_image()
                 ? clEnqueueWriteImage(queue, handle, CL_FALSE, kFirstPixel, memory.Region().data(),
                                       RowPitch(memory, host.dtype()), 0, bytes, events...)
                 : clEnqueueWriteBuffer(queue, handle, CL_FALSE, to, count, bytes, events...);
    });
  };
  if (const PlanePlacement* from = host.layout().map().placement.get()) {
    for (int i = 0; i < std::ssize(from->planes); ++i) {
      TFMT_RETURN_IF_ERROR(write(from->planes[i].offset,
                                 destination.map().placement->planes[i].offset,
                                 from->PlaneBytes(i)));
    }
  } else {
    TFMT_RETURN_IF_ERROR(write(0, 0, host.layout().size_bytes()));
  }
  TFMT_RETURN_IF_ERROR(GiveToHost(memory, commands));
  return commands.Keep(host.storage());
}

// A kernel cannot report a column whose group does not exist, so the host decodes a row of each
// matrix before it goes.
absl::Status CheckGroupsExist(const Tensor& host) {
  const PlanePlacement* placement = host.layout().map().placement.get();
  if (placement == nullptr || placement->encoding().groups < 0) return absl::OkStatus();
  const auto [rows, columns] = placement->size;
  IndexMap map =
      Layout::Create(DType::kF32, {placement->matrices, columns}, {}, {rows * columns, 1})->map();
  map.placement = host.layout().map().placement;
  TFMT_ASSIGN_OR_RETURN(const Tensor first_rows, BareView(host, map));
  return To(first_rows, Format(), DType::kF32).status();
}

// Whether sending `source` packed, for a kernel to decode, moves fewer bytes than decoding it here.
// It does not for a small view of large planes.
bool ShouldSendPacked(const QueueState& state, const Tensor& source, const Tensor& destination) {
  const Layout& from = source.layout();
  const Layout& to = destination.layout();
  const Quantization* quantization = source.quantization();
  if (to.is_encoded() || destination.quantization() != nullptr || HasOffsetFunction(to.map()) ||
      (!from.is_encoded() && quantization == nullptr) || BitWidth(to.dtype()) < 8) {
    return false;
  }
  const bool needs_doubles =
      to.dtype() == DType::kF64 ||
      (quantization != nullptr && quantization->scales.dtype() == DType::kF64);
  if (needs_doubles && !state.device().doubles) return false;
  if (!from.is_encoded()) return BitWidth(from.dtype()) < BitWidth(to.dtype());
  int64_t packed = 0;
  for (int i = 0; i < std::ssize(from.map().placement->planes); ++i)
    packed += from.map().placement->PlaneBytes(i);
  return packed <= to.element_count() * BitWidth(to.dtype()) / 8;
}

// A copy of the stored numbers of `source` in a new buffer, with its quantization.
absl::StatusOr<Tensor> SendPacked(QueueState& state, const Tensor& source, Commands& commands) {
  TFMT_RETURN_IF_ERROR(CheckGroupsExist(source));
  const PlanePlacement* planes = source.layout().map().placement.get();
  TFMT_ASSIGN_OR_RETURN(const Layout whole,
                        planes != nullptr
                            ? Layout::Create(DType::kF32, planes->shape, planes->format)
                            : Layout::Create(source.dtype(), source.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor host,
                        planes != nullptr ? source : To(source.WithoutQuantization(), whole));
  TFMT_ASSIGN_OR_RETURN(const Tensor packed, NewTensor(state, whole, Placement::kBuffer));
  TFMT_RETURN_IF_ERROR(Send(host, whole, **MemoryIn(state, packed), commands));
  if (planes == nullptr) return packed.WithQuantization(*source.quantization());
  IndexMap view = source.layout().map();
  view.placement = whole.map().placement;
  return BareView(packed, view);
}

}  // namespace

bool KeepsFields(const Tensor& source, const Tensor& destination) {
  const Layout& layout = destination.layout();
  return layout.is_encoded() && layout.element_count() > 0 && source.format() != layout.format() &&
         std::ranges::any_of(EncodingOf(layout.format())->fields, &Encoding::Field::carried);
}

absl::Status CopyToDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                          Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, destination));
  const Layout& layout = destination.layout();
  if (layout.element_count() == 0) return absl::OkStatus();
  TFMT_RETURN_IF_ERROR(DestinationMemory(state, destination).status());
  if (ShouldSendPacked(state, source, destination)) {
    TFMT_ASSIGN_OR_RETURN(const Tensor packed, SendPacked(state, source, commands));
    return EvaluateOnDevice(state, packed, destination, commands);
  }
  const bool whole = IsWhole(layout, *memory) && !KeepsFields(source, destination);
  if (whole || layout.is_encoded())
    TFMT_RETURN_IF_ERROR(CheckHostAccess(destination, *memory, CL_MEM_HOST_READ_ONLY));
  if (!whole && layout.is_encoded()) {
    // Some of the bytes must stay as they are.
    TFMT_ASSIGN_OR_RETURN(const Tensor fetched, Fetch(state, destination, commands));
    TFMT_RETURN_IF_ERROR(tfmt::Reorder(source, fetched));
    return Send(fetched, layout, *memory, commands);
  }
  Tensor target = destination;
  if (!whole) {
    TFMT_ASSIGN_OR_RETURN(target, NewTensor(state, *Layout::Create(layout.dtype(), layout.shape()),
                                            Placement::kBuffer));
    if (destination.quantization() != nullptr)
      target = *target.WithQuantization(*destination.quantization());
    memory = *MemoryIn(state, target);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor like, WithHostParameters(state, target, commands));
  TFMT_ASSIGN_OR_RETURN(const Tensor staged, Staged(source, like));
  TFMT_RETURN_IF_ERROR(CheckGroupsExist(staged));
  TFMT_RETURN_IF_ERROR(Send(staged, target.layout(), *memory, commands));
  return whole ? absl::OkStatus()
               : EvaluateOnDevice(state, target.WithoutQuantization(),
                                  destination.WithoutQuantization(), commands);
}

absl::StatusOr<Tensor> Fetch(QueueState& state, const Tensor& source, Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, source));
  TFMT_RETURN_IF_ERROR(CheckHostAccess(source, *memory, CL_MEM_HOST_WRITE_ONLY));
  const std::pair<int64_t, int64_t> range = source.layout().byte_range();
  // Pages that are never touched cost nothing.
  TFMT_ASSIGN_OR_RETURN(const Storage room,
                        Storage::Allocate(memory->is_image() ? memory->size_bytes : range.second));
  if (source.layout().element_count() > 0) {
    TFMT_RETURN_IF_ERROR(TakeFromHost(*memory, commands));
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
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor on_host, source.Rebind(room));
  return WithHostParameters(state, on_host, commands);
}

absl::Status CopyToHost(QueueState& state, const Tensor& source, const Tensor& destination,
                        Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Tensor fetched, Fetch(state, source, commands));
  return tfmt::Reorder(fetched, destination);
}

}  // namespace tfmt::opencl
