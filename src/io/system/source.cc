#include "io/system/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/table_lock.h"

namespace tfmt {
namespace {

absl::Status SetSize(Source::File& file, int64_t size) {
  const int64_t expected = std::exchange(file.size, size);
  if (expected < 0 || expected == size) return absl::OkStatus();
  return absl::DataLossError(Cat(Quoted(file.path), size < expected ? " is cut off: it" : "",
                                 " has ", size, " bytes, and should have ", expected));
}

// A remote file gets no descriptor.
absl::StatusOr<Descriptor> OpenForReading(Source::File& file) {
  TFMT_RETURN_IF_ERROR(CheckPath(file.path));
  if (file.remote = RemotePath::Find(file.path); file.remote) {
    TFMT_ASSIGN_OR_RETURN(const RemoteEntry entry, file.remote->Stat());
    TFMT_RETURN_IF_ERROR(CheckRegular("read", file.path, entry.is_folder ? S_IFDIR : S_IFREG));
    TFMT_RETURN_IF_ERROR(SetSize(file, entry.size));
    file.version = entry.version;
    return Descriptor();
  }
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor descriptor(open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!descriptor.valid() || fstat(descriptor.get(), &info) != 0) {
    return SystemError("open", file.path, errno);
  }
  TFMT_RETURN_IF_ERROR(CheckRegular("read", file.path, info.st_mode));
  TFMT_RETURN_IF_ERROR(SetSize(file, info.st_size));
  // A copy may keep the time of the last write, but not that of the last change.
  file.version = Cat(info.st_ino, " ", info.st_mtim.tv_sec, ".", info.st_mtim.tv_nsec, " ",
                     info.st_ctim.tv_sec, ".", info.st_ctim.tv_nsec);
  file.id = {info.st_dev, info.st_ino, info.st_mode & ACCESSPERMS};
  return descriptor;
}

void AdvisePages(const std::byte* start, int64_t size, int advice) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t before = reinterpret_cast<uintptr_t>(start) % page;
  if (size > 0) madvise(const_cast<std::byte*>(start) - before, size + before, advice);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Source>> Source::Open(std::vector<File> files, Access access) {
  auto source = std::make_shared<Source>();
  source->writable_ = access.writable;
  if (!files.empty() && RemotePath::Find(files[0].path)) access.map = false;
  for (File& file : files) {
    // Many shards would run out of descriptors, so one that is to be mapped is opened again then.
    TFMT_ASSIGN_OR_RETURN(Descriptor descriptor, OpenForReading(file));
    if (!access.map || files.size() == 1) source->descriptors_.push_back(std::move(descriptor));
    source->size_ += file.room();
  }
  source->files_ = std::move(files);
  if (access.map) TFMT_RETURN_IF_ERROR(source->Map());
  return source;
}

absl::StatusOr<std::shared_ptr<const Source>> Source::SideBySide(
    const std::vector<std::shared_ptr<const Source>>& sources) {
  std::vector<File> files;
  for (const auto& source : sources) {
    File& file = files.emplace_back(source->files()[0]);
    file.padding = RoundUp(file.size, sysconf(_SC_PAGESIZE)) - file.size;
  }
  TFMT_ASSIGN_OR_RETURN(std::shared_ptr<const Source> all, Open(files, sources[0]->access()));
  for (size_t i = 0; i < files.size(); ++i) {
    if (all->files()[i].id != files[i].id)
      return absl::AbortedError(Cat(Quoted(files[i].path), " was replaced after it was opened"));
  }
  return all;
}

absl::Status Source::ReserveAddresses() {
  TFMT_ASSIGN_OR_RETURN(const std::shared_ptr<Mapping> mapping, Mapping::Reserve(files_, size_));
  mapping_ = mapping;
  bytes_ = {mapping->data(), size_, true, mapping};
  return absl::OkStatus();
}

absl::Status Source::MapFile(const File& file, const Descriptor& opened, int64_t offset) const {
  if (file.size > 0 &&
      mmap(bytes_.data + offset, file.size, PROT_READ | (writable_ ? PROT_WRITE : 0),
           MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, opened.get(), 0) == MAP_FAILED) {
    return SystemError("map", file.path, errno);
  }
  return read_only_ != nullptr ? read_only_->MapFile(file, opened, offset) : absl::OkStatus();
}

absl::Status Source::Map() {
  std::vector<Descriptor> opened = std::exchange(descriptors_, {});
  if (size_ == 0) return absl::OkStatus();
  TFMT_RETURN_IF_ERROR(ReserveAddresses());
  if (writable_) {
    read_only_ = std::make_unique<Source>();
    read_only_->files_ = files_;
    read_only_->size_ = size_;
    TFMT_RETURN_IF_ERROR(read_only_->ReserveAddresses());
  }
  int64_t offset = 0;
  for (File& file : files_) {
    if (opened.empty()) {
      TFMT_ASSIGN_OR_RETURN(opened.emplace_back(), OpenForReading(file));
    }
    TFMT_RETURN_IF_ERROR(MapFile(file, opened[0], offset));
    opened.clear();
    offset += file.room();
  }
  return absl::OkStatus();
}

std::shared_ptr<const Source> Source::InMemory(const Storage& bytes) {
  auto source = std::make_shared<Source>();
  source->bytes_ = bytes;
  source->size_ = bytes.size_bytes;
  return source;
}

absl::Status Source::CheckWhole(int64_t offset, int64_t size) const {
  if (read_only_ != nullptr) TFMT_RETURN_IF_ERROR(read_only_->CheckWhole(0, 0));
  return mapping_ == nullptr ? absl::OkStatus() : mapping_->CheckWhole(offset, size);
}

absl::StatusOr<Storage> Source::Reserve(int64_t offset, int64_t size) const {
  assert(offset >= 0 && size >= 0 && offset + size <= size_);
  if (mapped()) return Storage{bytes_.data + offset, size, writable_, bytes_.owner};
  TFMT_ASSIGN_OR_RETURN(Storage room, Storage::Allocate(size));
  room.writable = writable_;
  return room;
}

bool Source::FillFromHeld(int64_t offset, int64_t size, std::byte* place) const {
  Storage found;
  {
    const auto lock = LockTables();
    for (const auto& [start, bytes] : held_) {
      if (start <= offset && offset + size <= start + bytes.size_bytes)
        found = {bytes.data + (offset - start), size, false, bytes.owner};
    }
  }
  if (found.data != nullptr) std::memcpy(place, found.data, size);
  return found.data != nullptr;
}

absl::StatusOr<std::shared_ptr<void>> Source::Hold(int64_t offset, int64_t size) const {
  constexpr int64_t kMostBytes = 16 << 20;
  if (!remote()) {
    if (mapped() && size <= kMostBytes) pristine().Populate(pristine().bytes_.data + offset, size);
    return std::shared_ptr<void>(nullptr,
                                 [=, this](void*) { Advise(offset, size, Advice::kRelease); });
  }
  if (size > kMostBytes) return nullptr;
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, Read(offset, size));
  const auto held = [&] {
    const auto lock = LockTables();
    return held_.emplace(offset, bytes);
  }();
  return std::shared_ptr<void>(nullptr, [this, held, bytes](void*) {
    const auto lock = LockTables();
    held_.erase(held);
  });
}

absl::Status Source::Fill(int64_t offset, int64_t size, std::byte* place) const {
  assert(offset >= 0 && size >= 0 && offset + size <= size_);
  if (size > 0 && remote() && FillFromHeld(offset, size, place)) return absl::OkStatus();
  for (size_t i = 0; i < descriptors_.size() && size > 0; offset -= files_[i++].size) {
    while (size > 0 && offset < files_[i].size) {
      const int64_t wanted = std::min(size, files_[i].size - offset);
      if (remote()) TFMT_RETURN_IF_ERROR(files_[i].remote->Read(offset, wanted, place));
      const ssize_t got = remote() ? wanted : pread(descriptors_[i].get(), place, wanted, offset);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) return SystemError("read", files_[i].path, errno);
      if (got == 0) return WasCutOff(files_[i]);
      place += got;
      offset += got;
      size -= got;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Storage> Source::Read(int64_t offset, int64_t size) const {
  TFMT_RETURN_IF_ERROR(CheckWhole(offset, size));
  TFMT_ASSIGN_OR_RETURN(Storage bytes, Reserve(offset, size));
  TFMT_RETURN_IF_ERROR(Fill(offset, size, bytes.data));
  return bytes;
}

void Source::Populate(const std::byte* start, int64_t size) const {
  constexpr int kPopulateRead = 22;  // Linux 5.14's. Older kernels refuse it, which does no harm.
  if (mapped() && !files_.empty()) AdvisePages(start, size, kPopulateRead);
}

void Source::Advise(int64_t offset, int64_t size, Advice advice) const {
  const bool prefetch = advice == Advice::kPrefetch;
  // Releasing the pages of bytes in memory would erase them, and those of written ones undo the
  // write.
  if (files_.empty() || remote()) return;
  if (read_only_ != nullptr) return read_only_->Advise(offset, size, advice);
  if (mapped())
    return AdvisePages(bytes_.data + offset, size, prefetch ? MADV_WILLNEED : MADV_DONTNEED);
  for (size_t i = 0; prefetch && i < files_.size(); offset -= files_[i++].size) {
    const int64_t first = std::max<int64_t>(offset, 0);
    const int64_t length = std::min(offset + size, files_[i].size) - first;
    if (length > 0) posix_fadvise(descriptors_[i].get(), first, length, POSIX_FADV_WILLNEED);
  }
}

}  // namespace tfmt
