#include "io/system/remote.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "base/table_lock.h"
#include "io/system/system.h"

namespace tfmt {

struct RemoteMount {
  std::shared_ptr<RemoteInput> input;
  std::string path;
};

namespace {

constexpr std::string_view kAfterScheme = "://";

RemoteOpener& InstalledOpener() {
  static auto& opener = *new RemoteOpener;
  return opener;
}

// The mounts by their schemes, each of which only one mount has. The table lock guards them.
std::map<std::string, std::weak_ptr<RemoteMount>, std::less<>>& MountsByScheme() {
  static auto& mounts = *new std::map<std::string, std::weak_ptr<RemoteMount>, std::less<>>;
  return mounts;
}

}  // namespace

void SetRemoteOpener(RemoteOpener opener) { InstalledOpener() = std::move(opener); }

bool IsUrl(std::string_view path) {
  const size_t end = path.find(kAfterScheme);
  if (end == 0 || end == std::string_view::npos) return false;
  // fsspec chains file systems, as in "simplecache::s3://bucket/key".
  return LowerCase(path.substr(0, end))
             .find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-_:") == std::string::npos;
}

std::string WithoutSecrets(std::string_view path) {
  if (!IsUrl(path)) return std::string(path);
  std::string_view scheme = path.substr(0, path.find(kAfterScheme));
  std::string_view rest = path.substr(scheme.size() + kAfterScheme.size());
  // Mount may have numbered the scheme.
  if (const size_t plus = scheme.rfind('+'); ParseInteger(scheme.substr(plus + 1)))
    scheme = scheme.substr(0, plus);
  // An IPv6 address has "::" too, within its brackets.
  const size_t chained = rest.find("::", rest.find(']') + 1);
  rest = rest.substr(0, chained);
  // A password may hold any letter, so all before an '@' goes if there is a ':' before that.
  const size_t at = rest.substr(0, rest.find('?')).rfind('@');
  const size_t slash = rest.find('/');
  const size_t colon = rest.find(':');
  const bool has_port = colon < slash && ParseInteger(rest.substr(colon + 1, slash - colon - 1));
  if (at != std::string_view::npos && (at < slash || (colon < slash && !has_port)))
    rest.remove_prefix(at + 1);
  return Cat(scheme, kAfterScheme, rest.substr(0, rest.find_first_of("?#")));
}

absl::StatusOr<RemotePath> RemotePath::Mount(const std::string& url) {
  const std::string shown = WithoutFinalSlashes(WithoutSecrets(url));
  if (!InstalledOpener()) {
    return AsUsageError(Invalid("reading ", Quoted(shown), " needs Python; use the tfmt command ",
                                "that pip installs, with its extra [remote]"));
  }
  auto mount = std::make_shared<RemoteMount>();
  TFMT_ASSIGN_OR_RETURN(mount->input,
                        Within(Cat("cannot open ", Quoted(shown)), InstalledOpener()(url)));
  // Two inputs may differ only in their secrets or their revisions, so the second gets "https+2:".
  const size_t end = shown.find(':');
  const auto lock = LockTables();
  auto& mounts = MountsByScheme();
  std::erase_if(mounts, [](const auto& pair) { return pair.second.expired(); });
  std::string scheme = shown.substr(0, end);
  for (int number = 2; mounts.contains(scheme); ++number)
    scheme = Cat(shown.substr(0, end), "+", number);
  mount->path = scheme + shown.substr(end);
  mounts[scheme] = mount;
  return RemotePath(mount, mount->path, "");
}

std::optional<RemotePath> RemotePath::Find(const std::string& path) {
  if (!IsUrl(path)) return std::nullopt;
  std::shared_ptr<RemoteMount> mount;
  {
    const auto lock = LockTables();
    const auto found = MountsByScheme().find(path.substr(0, path.find(':')));
    if (found != MountsByScheme().end()) mount = found->second.lock();
  }
  if (mount == nullptr) return std::nullopt;
  const std::string& own = mount->path;
  if (path == own) return RemotePath(mount, path, "");
  if (path.starts_with(own + "/")) return RemotePath(mount, path, path.substr(own.size() + 1));
  const std::string folder = DirectoryOf(own) + "/";
  if (path.starts_with(folder)) return RemotePath(mount, path, "../" + path.substr(folder.size()));
  return std::nullopt;
}

absl::StatusOr<RemoteEntry> RemotePath::Stat() const {
  return Within(Cat("cannot open ", Quoted(WithoutSecrets(path_))), mount_->input->Stat(name_));
}

absl::StatusOr<std::vector<RemoteEntry>> RemotePath::List() const {
  TFMT_ASSIGN_OR_RETURN(
      std::vector<RemoteEntry> entries,
      Within(Cat("cannot list ", Quoted(WithoutSecrets(path_))), mount_->input->List(name_)));
  // Names become those of local files, so none may lead out of its folder.
  std::erase_if(entries, [](const RemoteEntry& entry) {
    return entry.name.empty() || entry.name.starts_with('.') ||
           entry.name.find_first_of(std::string_view("/\0", 2)) != std::string::npos;
  });
  std::ranges::sort(entries, {}, &RemoteEntry::name);
  return entries;
}

absl::Status RemotePath::Read(int64_t offset, int64_t size, std::byte* place) const {
  constexpr int64_t kMostBytes = 16 << 20;
  for (int64_t done = 0; done < size; done += kMostBytes) {
    TFMT_RETURN_IF_ERROR(
        Within(Cat("cannot read ", Quoted(WithoutSecrets(path_))),
               mount_->input->Read(name_, offset + done, std::min(size - done, kMostBytes),
                                   place + done)));
  }
  return absl::OkStatus();
}

}  // namespace tfmt
