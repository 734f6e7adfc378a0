#include "io/system/mapping.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>
#include <mutex>

#include "base/status.h"

namespace tfmt {
namespace {

// The handler may take the lock: a fault comes only from reading a mapped file, which no code does
// while it holds the lock.
struct Mappings {
  Mapping* Find(const void* address) const {
    const auto* byte = static_cast<const std::byte*>(address);
    const auto found = by_end.upper_bound(byte);
    return found != by_end.end() && found->second->data() <= byte ? found->second : nullptr;
  }

  std::mutex mutex;
  std::map<const std::byte*, Mapping*> by_end;
  int guards = 0;
  bool has_zeros = false;
  struct sigaction programs_action = {};
  const int64_t page = sysconf(_SC_PAGESIZE);
};

Mappings& AllMappings() {
  static Mappings& all = *[] {
    const auto unlock = [] { AllMappings().mutex.unlock(); };
    pthread_atfork([] { AllMappings().mutex.lock(); }, unlock, unlock);
    return new Mappings;
  }();
  return all;
}

// Gives a SIGBUS that has another cause to whatever the program had set for it.
void PassOnBusError(int number, siginfo_t* info, void* context) {
  const struct sigaction& action = AllMappings().programs_action;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    sigaction(number, &action, nullptr);
    raise(number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
}

}  // namespace

absl::Status WasCutOff(const InputFile& file) {
  return absl::DataLossError(Cat(Quoted(file.path), " was cut off after it was opened, or can no ",
                                 "longer be read; open it again when no program is writing it"));
}

absl::StatusOr<std::shared_ptr<Mapping>> Mapping::Reserve(std::vector<InputFile> files,
                                                          int64_t size) {
  void* data = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return SystemError("map", files[0].path, errno);
  std::shared_ptr<Mapping> mapping(
      new Mapping(std::move(files), static_cast<std::byte*>(data), size));
  const std::lock_guard lock(AllMappings().mutex);
  AllMappings().by_end[mapping->data_ + size] = mapping.get();
  return mapping;
}

std::shared_ptr<const Mapping> Mapping::Holding(const void* address) {
  const std::lock_guard lock(AllMappings().mutex);
  const Mapping* mapping = AllMappings().Find(address);
  return mapping == nullptr ? nullptr : mapping->weak_from_this().lock();
}

Mapping::~Mapping() {
  {
    const std::lock_guard lock(AllMappings().mutex);
    AllMappings().by_end.erase(data_ + size_);
  }
  munmap(data_, size_);
}

absl::Status Mapping::CheckWhole(int64_t offset, int64_t size) const {
  if (const InputFile* file = cut_file_) return WasCutOff(*file);
  // The rest of a file's last page reads as zeros without a fault, so the size is looked at too.
  for (size_t i = 0; i < files_.size() && offset + size > 0; offset -= files_[i++].room()) {
    const InputFile& file = files_[i];
    struct stat now = {};
    if (offset < file.size && stat(file.path.c_str(), &now) == 0 &&
        FileId{now.st_dev, now.st_ino} == file.id && now.st_size < file.size) {
      return WasCutOff(file);
    }
  }
  return absl::OkStatus();
}

MappingGuard::MappingGuard() {
  Mappings& all = AllMappings();
  const std::lock_guard lock(all.mutex);
  if (all.guards++ > 0) return;
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int number, siginfo_t* info, void* context) {
    const int error = errno;
    if (info->si_code != BUS_ADRERR || !FillWithZeros(info->si_addr))
      PassOnBusError(number, info, context);
    errno = error;
  };
  sigaction(SIGBUS, &action, &all.programs_action);
}

MappingGuard::~MappingGuard() {
  Mappings& all = AllMappings();
  const std::lock_guard lock(all.mutex);
  if (--all.guards > 0) return;
  sigaction(SIGBUS, &all.programs_action, nullptr);
  if (!std::exchange(all.has_zeros, false)) return;
  for (const auto& [end, mapping] : all.by_end) TakeZerosAway(*mapping);
}

bool MappingGuard::FillWithZeros(const void* address) {
  Mappings& all = AllMappings();
  const std::lock_guard lock(all.mutex);
  Mapping* mapping = all.Find(address);
  if (mapping == nullptr) return false;
  const int64_t start =
      (static_cast<const std::byte*>(address) - mapping->data_) / all.page * all.page;
  const InputFile* file = mapping->files_.data();
  int64_t end = file->room();
  while (end <= start) end += (++file)->room();
  mapping->cut_file_ = file;
  mapping->zeros_start_ = mapping->zeros_end_ == 0 ? start : std::min(mapping->zeros_start_, start);
  mapping->zeros_end_ = std::max(mapping->zeros_end_, end);
  all.has_zeros = true;
  return mmap(mapping->data_ + start, end - start, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

void MappingGuard::TakeZerosAway(Mapping& mapping) {
  const int64_t end = std::exchange(mapping.zeros_end_, 0);
  if (end == 0) return;
  // An empty file takes their place, which a later guard can handle as it did the first.
  const Descriptor empty(memfd_create("cut off", MFD_CLOEXEC));
  std::byte* start = mapping.data_ + mapping.zeros_start_;
  const int64_t size = end - mapping.zeros_start_;
  if (mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
           empty.get(), 0) == MAP_FAILED)
    mprotect(start, size, PROT_NONE);
}

}  // namespace tfmt
