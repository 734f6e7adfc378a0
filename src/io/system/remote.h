// Inputs that a URL names. The library sees only their sizes and ranges of their bytes.
//
// Opening "https://user:secret@host/m/a.gguf?key=1" asks the installed opener for a RemoteInput,
// which alone keeps that text. The input is then "mounted" at the path "https://host/m/a.gguf".
// Readers make further paths from that one as they do for local files, and messages may show them.

#ifndef TFMT_IO_SYSTEM_REMOTE_H_
#define TFMT_IO_SYSTEM_REMOTE_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tfmt {

struct RemoteEntry {
  std::string name;  // Within its folder.
  bool is_folder = false;
  int64_t size = 0;
  std::string version = {};  // It changes when the file does. It is empty if nothing tells that.
};

// A file or a folder at one revision. A name is relative to it: "" for itself, "config.json" for a
// file in it, and "../a.gguf" for one beside it. Many threads may call it. A missing file gives
// NotFound, a failed read Unavailable, and a file that has changed DataLoss.
class RemoteInput {
 public:
  virtual ~RemoteInput() = default;

  virtual absl::StatusOr<RemoteEntry> Stat(const std::string& name) = 0;
  virtual absl::StatusOr<std::vector<RemoteEntry>> List(const std::string& name) = 0;
  virtual absl::Status Read(const std::string& name, int64_t offset, int64_t size,
                            std::byte* place) = 0;
};

// The Python package installs one when it is imported.
using RemoteOpener =
    std::function<absl::StatusOr<std::shared_ptr<RemoteInput>>(const std::string& url)>;
void SetRemoteOpener(RemoteOpener opener);

bool IsUrl(std::string_view path);
// A URL without its user, password, query and fragment. Any other path is returned as it is.
std::string WithoutSecrets(std::string_view path);

struct RemoteMount;

// A path in or beside a mounted input. The input stays mounted while one of these lives.
class RemotePath {
 public:
  static absl::StatusOr<RemotePath> Mount(const std::string& url);
  static std::optional<RemotePath> Find(const std::string& path);

  const std::string& path() const { return path_; }

  // As in RemoteInput. Their errors name the path.
  absl::StatusOr<RemoteEntry> Stat() const;
  absl::StatusOr<std::vector<RemoteEntry>> List() const;  // Sorted, and without hidden files.
  absl::Status Read(int64_t offset, int64_t size, std::byte* place) const;

 private:
  RemotePath(std::shared_ptr<RemoteMount> mount, std::string path, std::string name)
      : mount_(std::move(mount)), path_(std::move(path)), name_(std::move(name)) {}

  std::shared_ptr<RemoteMount> mount_;
  std::string path_;
  std::string name_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_REMOTE_H_
