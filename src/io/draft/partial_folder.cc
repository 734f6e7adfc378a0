#include "io/draft/partial_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <set>

#include "base/status.h"
#include "base/table_lock.h"
#include "io/byte_reader.h"
#include "io/system/atomic_folder.h"
#include "io/system/checksum.h"

namespace tfmt {
namespace {

constexpr char kJournalName[] = "tfmt-journal";
constexpr std::string_view kDecisionsPrefix = "tfmt-decisions-";
constexpr std::string_view kPartialFilePrefix = "tfmt-parts-";

// The folders that this process is using. The table lock guards them.
std::set<std::string>& ClaimedFolders() {
  static auto& folders = *new std::set<std::string>;
  return folders;
}

// The names in a folder. Gives nothing if one is not that of a file which a save puts there.
std::optional<std::vector<std::string>> OwnFilesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string& name = names.emplace_back(entry->path().filename());
    // NFS renames a file that is removed while it is open.
    if (name != kJournalName && !name.starts_with(kPartialFilePrefix) &&
        !name.starts_with(kDecisionsPrefix) && !name.starts_with(".nfs"))
      return std::nullopt;
  }
  return error ? std::nullopt : std::optional(names);
}

std::string JournalHeader(const Blueprint& blueprint) {
  return Cat("tfmt journal ", blueprint.Fingerprint(), "\n");
}

}  // namespace

std::string PartialFolder::PathFor(const std::string& output) {
  std::error_code ignored;
  std::string target = std::filesystem::absolute(SaveTarget(output), ignored);
  if (!output.ends_with('/')) return target + ".partial";
  target = AtomicFolder::Locate(output).value_or(target);
  return target + (AtomicFolder::IsFixedInPlace(target) ? "/tfmt.partial" : ".partial");
}

bool PartialFolder::IsAt(const std::string& path) {
  return path.ends_with(".partial") && NameIsTaken(Cat(path, "/", kJournalName));
}

std::string PartialFolder::FileIn(const std::string& path, const Blueprint& blueprint,
                                  size_t volume, size_t file) {
  return Cat(path, "/", kPartialFilePrefix, blueprint.Fingerprint(), "-", volume, "-", file);
}

std::string PartialFolder::DecisionsIn(const std::string& path, const std::string& fingerprint) {
  return Cat(path, "/", kDecisionsPrefix, fingerprint);
}

VolumeFiles::Opener PartialFolder::OpenerFor(const std::string& path, const Blueprint& blueprint) {
  return [path, &blueprint](size_t volume, size_t number) -> absl::StatusOr<Descriptor> {
    const std::string name = FileIn(path, blueprint, volume, number);
    Descriptor file(open(name.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!file.valid()) return SystemError("open", name, errno);
    return file;
  };
}

absl::StatusOr<std::shared_ptr<PartialFolder>> PartialFolder::Claim(const std::string& output) {
  const std::string path = PathFor(output);
  const std::string usual = WithoutFinalSlashes(output) + ".partial";
  std::error_code ignored;
  const bool is_usual = std::filesystem::absolute(usual, ignored) == path;
  std::shared_ptr<PartialFolder> folder(new PartialFolder(is_usual ? usual : path, path));
  TFMT_RETURN_IF_ERROR(folder->Lock());
  return folder;
}

PartialFolder::~PartialFolder() {
  name_.Remove();
  journal_ = Descriptor();
  const auto lock = LockTables();
  if (claimed_) ClaimedFolders().erase(path_);
}

absl::Status PartialFolder::Lock() {
  const auto refuse = [&](std::string_view why) {
    return absl::FailedPreconditionError(Cat(Quoted(shown_path()), " ", why));
  };
  constexpr char kBusy[] = "is in use by another conversion";
  if (const auto lock = LockTables(); !(claimed_ = ClaimedFolders().insert(path_).second))
    return refuse(kBusy);
  const Uninterrupted step;
  const bool is_new = mkdir(path_.c_str(), S_IRWXU) == 0;
  struct stat info = {};
  if ((!is_new && errno != EEXIST) || lstat(path_.c_str(), &info) != 0)
    return SystemError("write", shown_path(), errno);
  if (!is_new && (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || !OwnFilesIn(path_)))
    return refuse("exists, and tfmt did not make it for this user");
  const std::string journal = Cat(path_, "/", kJournalName);
  journal_ = Descriptor(open(journal.c_str(), O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!journal_.valid()) return SystemError("write", shown_path(), errno);
  // Unlike flock, this lock is not passed on to workers that are forked, and may outlive us.
  struct flock whole = {};
  whole.l_type = F_WRLCK;
  if ((fcntl(journal_.get(), F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES)) ||
      !IsNamed(journal_, journal))
    return refuse(kBusy);
  name_.Own(path_);
  if (!is_new) KeepOnSignal();
  return absl::OkStatus();
}

bool PartialFolder::HasFilesOf(const Blueprint& blueprint) const {
  for (size_t volume = 0; volume < blueprint.volumes().size(); ++volume) {
    const Blueprint::Volume& own = blueprint.volumes()[volume];
    for (size_t file = 0; file < own.FileCount(); ++file) {
      const std::string name = FileIn(path_, blueprint, volume, file);
      struct stat info = {};
      // A file with a second name has become the output. One that was being finished has the
      // output's mode, and may have an index at its end.
      if (lstat(name.c_str(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_nlink > 1 ||
          info.st_size < own.SizeOfFile(file))
        return false;
      chmod(name.c_str(), S_IRUSR | S_IWUSR);
      if (truncate(name.c_str(), own.SizeOfFile(file)) != 0) return false;
    }
  }
  return true;
}

// A record has the part's number, the count of its notes, the notes, and a checksum of all those.
bool PartialFolder::ReadJournal(const Blueprint& blueprint) {
  const std::string header = JournalHeader(blueprint);
  std::string found(header.size(), '\0');
  if (pread(journal_.get(), found.data(), found.size(), 0) <= 0) return false;
  if (found != header || !HasFilesOf(blueprint)) {
    started_again_ = true;
    return false;
  }
  std::vector<uint64_t> words((lseek(journal_.get(), 0, SEEK_END) - header.size()) / 8);
  const auto bytes = static_cast<ssize_t>(8 * words.size());
  if (pread(journal_.get(), words.data(), bytes, std::ssize(header)) != bytes) return false;
  size_t at = 0;
  while (words.size() - at >= 3 && words[at + 1] <= words.size() - at - 3) {
    const size_t end = at + 2 + words[at + 1];
    if (words[at] >= blueprint.parts().size() || words[end] != Checksum(&words[at], 8 * (end - at)))
      break;
    finished_[words[at]].assign(&words[at + 2], &words[end]);
    at = end + 1;
  }
  journal_bytes_ = std::ssize(header) + 8 * at;
  return ftruncate(journal_.get(), journal_bytes_) == 0;
}

absl::Status PartialFolder::StartAfresh(const Blueprint& blueprint) {
  const auto failure = [&](int error) { return SystemError("write", shown_path(), error); };
  name_.KeepOnSignal("");
  finished_.clear();
  journal_bytes_ = 0;
  if (ftruncate(journal_.get(), 0) != 0) return failure(errno);
  if (started_again_) fdatasync(journal_.get());
  for (const std::string& name : OwnFilesIn(path_).value_or(std::vector<std::string>())) {
    if (name != kJournalName) unlink(Cat(path_, "/", name).c_str());
  }
  for (size_t volume = 0; volume < blueprint.volumes().size(); ++volume) {
    const Blueprint::Volume& own = blueprint.volumes()[volume];
    for (size_t number = 0; number < own.FileCount(); ++number) {
      const Descriptor file(open(FileIn(path_, blueprint, volume, number).c_str(),
                                 O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
      if (!file.valid()) return failure(errno);
      if (const int error = ReserveBytes(file, own.SizeOfFile(number))) return failure(error);
    }
  }
  SyncDirectory(path_);
  SyncDirectory(DirectoryOf(path_));
  return AppendToJournal(JournalHeader(blueprint));
}

absl::Status PartialFolder::Prepare(const Blueprint& blueprint, bool resume) {
  if (!resume || !ReadJournal(blueprint)) return StartAfresh(blueprint);
  if (finished_.empty()) name_.KeepOnSignal("");
  return absl::OkStatus();
}

absl::Status PartialFolder::AppendToJournal(std::string_view bytes) {
  if (const int error =
          WriteBytes(journal_, journal_bytes_, reinterpret_cast<const std::byte*>(bytes.data()),
                     std::ssize(bytes)))
    return SystemError("write", shown_path(), error);
  journal_bytes_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status PartialFolder::Record(const std::vector<FinishedPart>& parts) {
  std::string records;
  for (const FinishedPart& part : parts) {
    const size_t start = records.size();
    AppendNumber<uint64_t>(records, part.number);
    AppendNumber<uint64_t>(records, part.notes.size());
    for (const uint64_t note : part.notes) AppendNumber(records, note);
    AppendNumber(records, Checksum(&records[start], records.size() - start));
  }
  TFMT_RETURN_IF_ERROR(AppendToJournal(records));
  if (finished_.empty()) KeepOnSignal();
  for (const FinishedPart& part : parts) finished_[part.number] = part.notes;
  // A record that a loss of power takes costs only its part, so the journal is seldom synced.
  constexpr auto kSyncInterval = std::chrono::seconds(1);
  if (const auto now = std::chrono::steady_clock::now(); now - synced_at_ > kSyncInterval) {
    synced_at_ = now;
    fdatasync(journal_.get());
  }
  return absl::OkStatus();
}

std::string PartialFolder::KeptText() const {
  return Cat("the finished parts are kept in ", Quoted(shown_path()),
             ", and the same command goes on from them");
}

void PartialFolder::KeepOnSignal() { name_.KeepOnSignal(Cat("\ntfmt: ", KeptText(), "\n")); }

std::string PartialFolder::Keep() {
  fdatasync(journal_.get());
  name_.Release();
  return KeptText();
}

absl::Status PartialFolder::Replace() {
  name_.Remove();
  return absl::OkStatus();
}

}  // namespace tfmt
