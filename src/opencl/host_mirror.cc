#include "opencl/host_mirror.h"

#include <cstring>
#include <utility>

#include "opencl/memory.h"

namespace tfmt::opencl {

absl::Status KeepWhileInUse(cl_mem memory, const Storage& bytes) {
  auto* kept = new Storage(bytes);
  const cl_int code = clSetMemObjectDestructorCallback(
      memory, [](cl_mem /*memory*/, void* held) { delete static_cast<Storage*>(held); }, kept);
  if (code != CL_SUCCESS) delete kept;
  return Check(code, "keep host memory alive");
}

HostMirror::HostMirror(const Memory& image, cl_command_queue queue, int64_t row_bytes)
    : image_(image), queue_(queue), row_bytes_(row_bytes) {
  clRetainCommandQueue(queue);
}

absl::Status HostMirror::Take(Commands& commands) {
  const std::lock_guard lock(mutex_);
  return snapshot_.data == nullptr || HostHasChanged() ? SendFromHost(commands)
                                                       : FetchFromDevice(commands);
}

absl::Status HostMirror::Give(Commands& commands) {
  const std::lock_guard lock(mutex_);
  return FetchFromDevice(commands);
}

absl::Status HostMirror::Share() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(shared_, true)) return absl::OkStatus();
  if (cl_event last = fetching_.get())
    TFMT_RETURN_IF_ERROR(Check(clWaitForEvents(1, &last), "finish a command"));
  // No kernel can write a read-only image, so it needs no snapshot.
  if ((image_.flags & CL_MEM_READ_ONLY) == 0) {
    TFMT_ASSIGN_OR_RETURN(const Storage room, Storage::Allocate(image_.size_bytes));
    TFMT_RETURN_IF_ERROR(KeepWhileInUse(image_.handle.get(), room));
    snapshot_ = room;
  }
  const Events no_events;
  Commands commands(queue_.get(), no_events);
  TFMT_RETURN_IF_ERROR(SendFromHost(commands));
  return commands.Wait();
}

bool HostMirror::HostHasChanged() const {
  // The host leaves its memory alone while commands write it.
  if (fetching_ && !HasEnded(fetching_.get())) return false;
  for (int64_t at = 0; at < image_.size_bytes; at += image_.size_bytes / image_.height) {
    if (std::memcmp(image_.host + at, snapshot_.data + at, row_bytes_) != 0) return true;
  }
  return false;
}

absl::Status HostMirror::SendFromHost(Commands& commands) {
  if (snapshot_.data != nullptr) std::memcpy(snapshot_.data, image_.host, image_.size_bytes);
  // Mapping for a plain write would first put the device's stale copy over the host's bytes.
  return MapAndUnmap(image_, CL_MAP_WRITE_INVALIDATE_REGION, commands);
}

absl::Status HostMirror::FetchFromDevice(Commands& commands) {
  TFMT_RETURN_IF_ERROR(MapAndUnmap(image_, CL_MAP_READ, commands));
  if (snapshot_.data != nullptr) {
    const auto read = [&](cl_command_queue queue, auto... events) {
      return clEnqueueReadImage(queue, image_.handle.get(), CL_FALSE, kFirstPixel,
                                image_.Region().data(), image_.size_bytes / image_.height, 0,
                                snapshot_.data, events...);
    };
    TFMT_RETURN_IF_ERROR(commands.Add("read an image", read));
  }
  fetching_ = commands.LastEvent();
  return absl::OkStatus();
}

}  // namespace tfmt::opencl
