#include "io/system/move_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/status.h"
#include "io/system/pending_save.h"

namespace tfmt {
namespace {

constexpr char kMovingOut[] = "/.moving-out";
constexpr char kMovedOut[] = "/.moved-out";

// Makes the subfolders that `name` needs, and replaces nothing. On failure it sets errno.
bool MoveOneFile(const std::string& from, const std::string& to, const std::string& name) {
  for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
    const std::string subfolder = "/" + name.substr(0, end);
    mkdir((to + subfolder).c_str(), ModeOf(from + subfolder) | S_IRWXU);
  }
  const std::string source = Cat(from, "/", name);
  const std::string target = Cat(to, "/", name);
  if (Injected("rename")) return false;
  if (renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), RENAME_NOREPLACE) == 0)
    return true;
  if (!IsUnsupported(errno)) return false;
  if (!NameIsTaken(target)) return rename(source.c_str(), target.c_str()) == 0;
  errno = EEXIST;
  return false;
}

// Passes over the files that `to` has already, and the old files within a temporary folder.
bool MoveRemainingFiles(const std::string& from, const std::string& to) {
  std::set<std::string, std::greater<>> names;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(from, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path() == from + kMovedOut) entry.disable_recursion_pending();
    if (!std::filesystem::is_directory(entry->symlink_status(error)))
      names.insert(entry->path().lexically_relative(from));
  }
  for (const std::string& name : names) {
    if (!MoveOneFile(from, to, name) && errno != EEXIST) return false;
  }
  SyncDirectory(to);
  return !error;
}

}  // namespace

absl::Status MoveFilesInto(const std::string& folder, const std::string& temporary,
                           const std::set<std::string>& added, std::set<std::string> obsolete) {
  const auto failure = [&](const std::string& name) {
    const int error = errno;
    return SystemError("replace", Cat(folder, "/", name), error);
  };
  const std::string moving = temporary + kMovingOut;
  const std::string moved = temporary + kMovedOut;
  if (mkdir(moving.c_str(), S_IRWXU) != 0) return failure("");
  obsolete.insert(added.begin(), added.end());
  for (const std::string& name : obsolete) {
    if (NameIsTaken(Cat(folder, "/", name)) && !MoveOneFile(folder, moving, name))
      return failure(name);
  }
  if (rename(moving.c_str(), moved.c_str()) != 0) return failure("");
  SyncDirectory(temporary);
  for (auto name = added.rbegin(); name != added.rend(); ++name) {
    if (MoveOneFile(temporary, folder, *name)) continue;
    absl::Status status = failure(*name);
    // This goes back to the first round, which SettleMove undoes.
    for (auto done = name.base(); done != added.end(); ++done) {
      if (!MoveOneFile(folder, temporary, *done)) return status;
    }
    rename(moved.c_str(), moving.c_str());
    return status;
  }
  SyncDirectory(folder);
  return absl::OkStatus();
}

bool SettleMove(const std::string& folder, const std::string& temporary) {
  if (NameIsTaken(temporary + kMovingOut))
    return MoveRemainingFiles(temporary + kMovingOut, folder);
  return !NameIsTaken(temporary + kMovedOut) || MoveRemainingFiles(temporary, folder);
}

}  // namespace tfmt
