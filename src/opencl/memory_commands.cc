// Commands on the whole of an image or a buffer.

#include "opencl/memory.h"

namespace tfmt::opencl {

absl::Status MapAndUnmap(const Memory& memory, cl_map_flags flags, Commands& commands) {
  cl_mem handle = memory.handle.get();
  void* mapped = nullptr;
  TFMT_RETURN_IF_ERROR(commands.Add("map host memory", [&](cl_command_queue queue, auto... events) {
    cl_int code = CL_SUCCESS;
    size_t pitch = 0;
    mapped = memory.is_image()
                 ? clEnqueueMapImage(queue, handle, CL_FALSE, flags, kFirstPixel,
                                     memory.Region().data(), &pitch, nullptr, events..., &code)
                 : clEnqueueMapBuffer(queue, handle, CL_FALSE, flags, 0, memory.size_bytes,
                                      events..., &code);
    return code;
  }));
  return commands.Add("unmap host memory", [&](cl_command_queue queue, auto... events) {
    return clEnqueueUnmapMemObject(queue, handle, mapped, events...);
  });
}

absl::Status TakeFromHost(const Memory& memory, Commands& commands) {
  return memory.mirror ? memory.mirror->Take(commands) : absl::OkStatus();
}

absl::Status GiveToHost(const Memory& memory, Commands& commands) {
  if (memory.mirror) return memory.mirror->Give(commands);
  const bool host_reads = (memory.flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY)) == 0;
  if (memory.host == nullptr || !host_reads) return absl::OkStatus();
  return MapAndUnmap(memory, CL_MAP_READ, commands);
}

absl::Status ClearBytes(cl_mem buffer, std::pair<int64_t, int64_t> range, Commands& commands) {
  const uint8_t zero = 0;
  return commands.Add("clear a buffer", [&](cl_command_queue queue, auto... events) {
    return clEnqueueFillBuffer(queue, buffer, &zero, 1, range.first, range.second - range.first,
                               events...);
  });
}

absl::StatusOr<MemoryHandle> CopyToBuffer(const QueueState& state, const Memory& memory,
                                          Commands& commands) {
  cl_mem from = memory.handle.get();
  const Addressing& place = memory.addressing;
  const int64_t bytes =
      memory.is_image() ? memory.size_bytes / place.pitch * place.row : memory.size_bytes;
  TFMT_ASSIGN_OR_RETURN(MemoryHandle copy, NewBuffer(state, bytes));
  TFMT_RETURN_IF_ERROR(commands.Add("copy an operand", [&](cl_command_queue queue, auto... events) {
    return memory.is_image() ? clEnqueueCopyImageToBuffer(queue, from, copy.get(), kFirstPixel,
                                                          memory.Region().data(), 0, events...)
                             : clEnqueueCopyBuffer(queue, from, copy.get(), 0, 0, bytes, events...);
  }));
  return copy;
}

absl::Status CopyFromBuffer(cl_mem buffer, const Memory& memory, Commands& commands) {
  cl_mem to = memory.handle.get();
  return commands.Add("copy a result", [&](cl_command_queue queue, auto... events) {
    return memory.is_image()
               ? clEnqueueCopyBufferToImage(queue, buffer, to, 0, kFirstPixel,
                                            memory.Region().data(), events...)
               : clEnqueueCopyBuffer(queue, buffer, to, 0, 0, memory.size_bytes, events...);
  });
}

}  // namespace tfmt::opencl
