#include "io/system/temporary_name.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <set>
#include <tuple>

#include "io/system/system.h"

namespace tfmt {
namespace {

constexpr int kEndingSignals[] = {SIGINT, SIGTERM, SIGHUP};
constexpr int kProgramIsEnding = -1;
constexpr size_t kListedBytes = 1024;

// The handler takes no lock. It reads `names` only after it has changed `steps` from 0 to
// kProgramIsEnding, and `names` changes only within a step.
struct Temporaries {
  const pid_t process = getpid();
  std::atomic<int> steps = 0;  // The number of Uninterrupted objects.
  std::atomic<int> waiting_signal = 0;
  std::mutex mutex;
  std::set<const TemporaryName*> names;
  bool handling = false;
};

// A forked child starts afresh, since the names are its parent's.
Temporaries*& AllTemporaries() {
  static Temporaries* all = [] {
    pthread_atfork(nullptr, nullptr, [] { AllTemporaries() = new Temporaries; });
    return new Temporaries;
  }();
  return all;
}

// Returns whether the entry is gone. It makes only calls that a signal handler may make.
bool RemoveEntry(int parent, const char* name) {
  if (unlinkat(parent, name, 0) == 0) return true;
  const Descriptor folder(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder.valid()) return false;
  fchmod(folder.get(), S_IRWXU);
  // Some file systems skip entries of a listing that shrinks, so it is read until nothing changes.
  for (bool removed = true; std::exchange(removed, false); lseek(folder.get(), 0, SEEK_SET)) {
    // The last entry is shorter than its type, for which there must still be room.
    alignas(dirent64) char entries[kListedBytes + sizeof(dirent64)];
    for (int64_t size = 0;
         (size = syscall(SYS_getdents64, folder.get(), entries, kListedBytes)) > 0;) {
      for (int64_t at = 0; at < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
        const std::string_view inner = entry->d_name;
        if (inner != "." && inner != ".." && RemoveEntry(folder.get(), entry->d_name))
          removed = true;
        at += entry->d_reclen;
      }
    }
  }
  return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

[[noreturn]] void EndBySignal(int number) {
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(number);
  _exit(128 + number);  // The first process of a container survives a signal's default.
}

void OnEndingSignal(int number) {
  Temporaries& all = *AllTemporaries();
  if (all.process != getpid()) EndBySignal(number);
  all.waiting_signal = number;
  if (int idle = 0; !all.steps.compare_exchange_strong(idle, kProgramIsEnding)) return;
  for (const TemporaryName* name : all.names) {
    const std::string& line = name->line_if_kept();
    if (line.empty()) RemoveTree(name->path());
    if (!line.empty()) std::ignore = write(STDERR_FILENO, line.data(), line.size());
  }
  EndBySignal(number);
}

// Leaves alone each signal whose handler is not `from`.
void ChangeEndingHandlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kEndingSignals) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

Uninterrupted::Uninterrupted() {
  Temporaries& all = *AllTemporaries();
  int steps = all.steps;
  do {
    while (steps == kProgramIsEnding) pause();
  } while (!all.steps.compare_exchange_weak(steps, steps + 1));
  const std::lock_guard lock(all.mutex);
  if (!std::exchange(all.handling, true)) ChangeEndingHandlers(SIG_DFL, OnEndingSignal);
}

Uninterrupted::~Uninterrupted() {
  Temporaries& all = *AllTemporaries();
  const int error = errno;
  {
    const std::lock_guard lock(all.mutex);
    if (--all.steps == 0 && all.names.empty()) {
      all.handling = false;
      ChangeEndingHandlers(OnEndingSignal, SIG_DFL);
    }
  }
  if (const int number = all.waiting_signal) OnEndingSignal(number);
  errno = error;
}

void TemporaryName::Own(std::string path) {
  const Uninterrupted step;
  const std::lock_guard lock(AllTemporaries()->mutex);
  path_ = std::move(path);
  AllTemporaries()->names.insert(this);
}

void TemporaryName::KeepOnSignal(std::string line) {
  const Uninterrupted step;
  line_if_kept_ = std::move(line);
}

void TemporaryName::Release() {
  const Uninterrupted step;
  const std::lock_guard lock(AllTemporaries()->mutex);
  path_.clear();
  AllTemporaries()->names.erase(this);
}

void TemporaryName::Remove() {
  if (empty()) return;
  const Uninterrupted step;
  RemoveTree(path_);
  Release();
}

void RemoveTree(const std::string& path) { RemoveEntry(AT_FDCWD, path.c_str()); }

}  // namespace tfmt
