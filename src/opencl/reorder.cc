// A reorder between two tensors on the device.

#include "encoding/placement.h"
#include "opencl/operations.h"
#include "opencl/repack_writer.h"
#include "tensor/quantization.h"

namespace tfmt::opencl {
namespace {

// Whether each value has the same row and column in the planes of both.
bool HaveSameMatrices(const Layout& a, const Layout& b) {
  return a.is_encoded() && IsWholeTensor(a.map()) && IsWholeTensor(b.map()) &&
         a.strides() == b.strides() && a.map().placement->size == b.map().placement->size;
}

absl::Status CopyPlanes(cl_mem source, const PlanePlacement& from, cl_mem destination,
                        const PlanePlacement& to, Commands& commands) {
  for (int i = 0; i < std::ssize(from.planes); ++i) {
    TFMT_RETURN_IF_ERROR(commands.Add("copy a plane", [&](cl_command_queue queue, auto... events) {
      return clEnqueueCopyBuffer(queue, source, destination, from.planes[i].offset,
                                 to.planes[i].offset, from.PlaneBytes(i), events...);
    }));
  }
  return absl::OkStatus();
}

// Copies the fields that `origins` names. Without them the two have one format.
absl::Status Repack(QueueState& state, const Tensor& source, const Tensor& destination,
                    const std::optional<FieldOrigins>& origins, Commands& commands) {
  TFMT_ASSIGN_OR_RETURN(const Memory* from, InputMemory(state, source));
  TFMT_ASSIGN_OR_RETURN(const Memory* to, DestinationMemory(state, destination));
  MemoryHandle copy;
  if (from->Overlaps(*to)) {
    TFMT_ASSIGN_OR_RETURN(copy, CopyToBuffer(state, *from, commands));
  }
  cl_mem bytes = copy ? copy.get() : from->handle.get();
  const KernelOperand input = {DType::kF32, source.layout().map(), from->addressing};
  const KernelOperand output = {DType::kF32, destination.layout().map(), to->addressing};
  if (!origins) {
    TFMT_RETURN_IF_ERROR(
        CopyPlanes(bytes, *input.map.placement, to->handle.get(), *output.map.placement, commands));
  }
  for (int tile = 0; origins && tile < std::ssize(output.map.placement->tiles); ++tile) {
    std::string key = Cat("repack ", tile);
    input.AppendKey(key);
    output.AppendKey(key);
    TFMT_RETURN_IF_ERROR(state.Launch(
        key, [&] { return WriteRepackKernel(input, output, *origins, tile, state.tuning()); },
        {Argument::Of(to->handle.get()), Argument::Of(bytes)}, commands));
  }
  return GiveToHost(*to, commands);
}

}  // namespace

absl::Status ReorderOnDevice(QueueState& state, const Tensor& source, const Tensor& destination,
                             Commands& commands) {
  if (SharesQuantization(source, destination)) {
    return EvaluateOnDevice(state, source.WithoutQuantization(), destination.WithoutQuantization(),
                            commands);
  }
  if (!destination.layout().is_encoded())
    return EvaluateOnDevice(state, source, destination, commands);
  if (source.layout().element_count() > 0 &&
      HaveSameMatrices(source.layout(), destination.layout())) {
    if (source.format() == destination.format())
      return Repack(state, source, destination, {}, commands);
    const PlanePlacement& from = *source.layout().map().placement;
    const PlanePlacement& to = *destination.layout().map().placement;
    const std::optional<FieldOrigins> origins = MovedOrigins(from.encoding(), to.encoding());
    if (origins && FitsRepackTable(from, to))
      return Repack(state, source, destination, origins, commands);
  }
  // Any other write can fail on the values themselves, so the host does it and can say why.
  TFMT_ASSIGN_OR_RETURN(const Tensor fetched, Fetch(state, source, commands));
  return CopyToDevice(state, fetched, destination, commands);
}

}  // namespace tfmt::opencl
