#include "io/draft/volume_files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/status.h"

namespace tfmt {

absl::Status VolumeFiles::Put(size_t volume, int64_t offset, const std::byte* data, int64_t size,
                              decltype(&WriteBytes) write) const {
  const Blueprint::Volume& own = blueprint_.volumes()[volume];
  if (offset < 0 || size > own.size - offset)
    return absl::InternalError(Cat("a part does not fit ", Quoted(label_)));
  const int64_t file_size = own.shard_size.value_or(own.size);
  for (int64_t done = 0, length = 0; done < size; done += length) {
    const size_t number = (offset + done) / file_size;
    const int64_t start = (offset + done) % file_size;
    length = std::min(size - done, file_size - start);
    TFMT_ASSIGN_OR_RETURN(const Descriptor file, open_(volume, number));
    if (const int error = write(file, start, data + done, length))
      return SystemError("write", label_, error);
    const std::lock_guard lock(mutex_);
    written_.emplace(volume, number);
  }
  return absl::OkStatus();
}

absl::Status VolumeFiles::PutPages(size_t volume, int64_t offset, const std::byte* data,
                                   int64_t size) const {
  return Put(volume, offset, data, size, IsDirect() ? WritePages : WriteBytes);
}

absl::Status VolumeFiles::PutEdges(const FinishedPart& part) const {
  // A part with many edges has few direct writes to wait for, and mapping each page would cost
  // more.
  constexpr size_t kFewEdges = 16;
  const auto write = IsDirect() && part.edges.size() <= kFewEdges ? WriteInPage : WriteBytes;
  for (const auto& [offset, bytes] : part.edges) {
    TFMT_RETURN_IF_ERROR(Put(blueprint_.parts()[part.number].volume, offset,
                             reinterpret_cast<const std::byte*>(bytes.data()), std::ssize(bytes),
                             write));
  }
  return absl::OkStatus();
}

absl::Status VolumeFiles::Sync() const {
  const auto written = [&] {
    const std::lock_guard lock(mutex_);
    return std::exchange(written_, {});
  }();
  for (const auto& [volume, number] : written) {
    TFMT_ASSIGN_OR_RETURN(const Descriptor file, open_(volume, number));
    if ((Injected("sync") || fdatasync(file.get()) != 0) && !IsUnsupported(errno))
      return SystemError("write", label_, errno);
  }
  return absl::OkStatus();
}

}  // namespace tfmt
