#include "io/foreign/folder/side_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "io/draft/partial_folder.h"
#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

// Calls `use(offset, bytes)` on each piece of the file, until it fails.
absl::Status ForEachPieceOf(const SideFile& file,
                            absl::FunctionRef<absl::Status(int64_t, const Storage&)> use) {
  constexpr int64_t kPieceBytes = 4 << 20;
  TFMT_ASSIGN_OR_RETURN(const auto source, Source::Open({{file.path, file.size}}));
  for (int64_t at = 0; at < file.size; at += kPieceBytes) {
    TFMT_ASSIGN_OR_RETURN(const Storage piece,
                          source->Read(at, std::min(kPieceBytes, file.size - at)));
    TFMT_RETURN_IF_ERROR(use(at, piece));
  }
  return absl::OkStatus();
}

class SideFileLister {
 public:
  using Path = std::filesystem::path;

  SideFileLister(const Path& source, const std::string& weights, const std::string& output,
                 absl::FunctionRef<bool(const std::string&)> is_earlier_save)
      : source_(source),
        name_(WeightsName::Of(weights).value_or(WeightsName())),
        converted_(FilesOfWeights(source, weights)),
        output_(FileId::Of(output)),
        is_earlier_save_(is_earlier_save) {}

  absl::StatusOr<SideFiles> List() && {
    TFMT_RETURN_IF_ERROR(AddFolder(source_, "", ACCESSPERMS));
    const auto note = [&](const std::vector<std::string>& names, std::string_view what) {
      if (!names.empty())
        found_.notes.push_back(
            Cat(what, " are not copied, which leaves out ", SomeFilesText(names)));
    };
    note(copies_, "other copies of the weights");
    note(links_, "links that lead nowhere, to a hidden file or out of the folder");
    note(secrets_, "files that may hold secrets");
    note(special_, "pipes, sockets, devices and unreadable folders");
    return std::move(found_);
  }

 private:
  // Whether `place`, which has no link in it, is in the folder and is neither hidden nor secret.
  bool IsPublic(const Path& place) const {
    const Path relative = place.lexically_relative(source_);
    return std::none_of(relative.begin(), relative.end(), [](const Path& part) {
      return part.native().starts_with('.') || IsSecretFile(part.native());
    });
  }

  // Hugging Face's cache has a model's files in "blobs", and folders of links in "snapshots".
  bool IsCachedDownload(const Path& place) const {
    for (Path blobs = place.parent_path(); blobs.has_relative_path(); blobs = blobs.parent_path()) {
      if (blobs.filename() != "blobs") continue;
      const Path owner = blobs.parent_path();
      // The blobs are those of the input's own model, of its whole cache, or of some cached model.
      const std::string within = source_.lexically_relative(owner).string() + "/";
      return within.starts_with("snapshots/") ||
             (within.starts_with("models--") && within.find("/snapshots/") != std::string::npos) ||
             (owner.filename().native().starts_with("models--") &&
              NameIsTaken(owner / "snapshots"));
    }
    return false;
  }

  absl::Status AddFolder(const Path& folder, const std::string& prefix, unsigned limit) {
    if (const std::optional<RemotePath> remote = RemotePath::Find(folder))
      return AddRemoteFolder(*remote, prefix);
    TFMT_ASSIGN_OR_RETURN(const std::set<std::string> bases, VisibleNamesIn(folder));
    open_folders_.insert(folder);
    for (const std::string& base : bases)
      TFMT_RETURN_IF_ERROR(AddEntry(folder / base, prefix + base, limit));
    open_folders_.erase(folder);
    return absl::OkStatus();
  }

  bool IsWrittenAnew(const std::string& name) const {
    return converted_.contains(name) || name == kConfigFile || IsQuantizationFile(name);
  }

  static bool IsCopyOfWeights(FileRole role) {
    return role == FileRole::kWeights || role == FileRole::kExport || role == FileRole::kLooseCopy;
  }

  // A remote folder has no links, permissions or special files.
  absl::Status AddRemoteFolder(const RemotePath& folder, const std::string& prefix) {
    TFMT_ASSIGN_OR_RETURN(const std::vector<RemoteEntry> entries, folder.List());
    for (const RemoteEntry& entry : entries) {
      const std::string name = prefix + entry.name;
      const std::string path = Cat(folder.path(), "/", entry.name);
      if (IsWrittenAnew(name)) continue;
      TFMT_RETURN_IF_ERROR(CheckLimit(++entries_, kMaxSideFiles, "files in the input's folder"));
      const FileRole role = RoleOfFile(source_, name, name_);
      if (IsSecretFile(entry.name)) {
        secrets_.push_back(name);
      } else if (entry.is_folder) {
        found_.subfolder_modes[name] = ACCESSPERMS;
        TFMT_RETURN_IF_ERROR(AddFolder(path, name + "/", ACCESSPERMS));
      } else if (IsCopyOfWeights(role)) {
        copies_.push_back(name);
      } else {
        found_.files.push_back({name, path, entry.size, DEFFILEMODE, role});
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddEntry(const Path& path, const std::string& name, unsigned limit) {
    if (IsWrittenAnew(name) || PartialFolder::IsAt(path)) return absl::OkStatus();
    TFMT_RETURN_IF_ERROR(CheckLimit(++entries_, kMaxSideFiles, "files in the input's folder"));
    std::error_code error;
    const Path place = std::filesystem::canonical(path, error);
    struct stat info = {};
    const bool exists = !error && stat(place.c_str(), &info) == 0;
    const FileRole role = RoleOfFile(source_, name, name_);
    if (exists && FileId::Of(place) == output_) return absl::OkStatus();
    if (IsSecretFile(path.filename().native())) {
      secrets_.push_back(name);
    } else if (!exists || open_folders_.contains(place) ||
               !(IsPublic(place) || (S_ISREG(info.st_mode) && IsCachedDownload(place)))) {
      links_.push_back(name);
    } else if (S_ISDIR(info.st_mode) && access(place.c_str(), R_OK | X_OK) == 0) {
      return AddSubfolder(place, name, limit);
    } else if (!S_ISREG(info.st_mode)) {
      special_.push_back(name);
    } else if (IsCopyOfWeights(role)) {
      copies_.push_back(name);
    } else if (access(place.c_str(), R_OK) != 0) {
      return SystemError("copy", path, errno);
    } else {
      found_.files.push_back({name, place, info.st_size, info.st_mode & limit, role});
    }
    return absl::OkStatus();
  }

  absl::Status AddSubfolder(const Path& place, const std::string& name, unsigned limit) {
    if (is_earlier_save_(place)) {
      copies_.push_back(name + "/");
      return absl::OkStatus();
    }
    const unsigned mode = found_.subfolder_modes[name] = ModeOf(place);
    return AddFolder(place, name + "/", limit & ModeWithin(mode));
  }

  Path source_;
  WeightsName name_;
  std::set<std::string> converted_;
  std::optional<FileId> output_;
  absl::FunctionRef<bool(const std::string&)> is_earlier_save_;
  std::set<Path> open_folders_;  // A link to one of these would lead in a circle.
  int64_t entries_ = 0;
  SideFiles found_;
  std::vector<std::string> copies_;
  std::vector<std::string> links_;
  std::vector<std::string> secrets_;
  std::vector<std::string> special_;
};

}  // namespace

absl::StatusOr<SideFiles> ListSideFiles(
    const std::string& source, const std::string& weights, const std::string& output,
    absl::FunctionRef<bool(const std::string&)> is_earlier_save) {
  std::error_code error;
  const std::filesystem::path place =
      IsUrl(source) ? std::filesystem::path(source) : std::filesystem::canonical(source, error);
  if (error) return SystemError("read", source, error.value());
  return SideFileLister(place, weights, output, is_earlier_save).List();
}

absl::Status CopySideFiles(const SideFiles& all, const std::vector<SideFile>& files, unsigned limit,
                           AtomicFolder& output) {
  for (const SideFile& file : files) {
    for (size_t end = file.name.find('/'); end != std::string::npos;
         end = file.name.find('/', end + 1)) {
      const std::string subfolder = file.name.substr(0, end);
      TFMT_RETURN_IF_ERROR(
          output.AddSubfolder(subfolder, all.subfolder_modes.at(subfolder) & limit));
    }
    TFMT_RETURN_IF_ERROR(output.AddFile(file.name, file.mode & limit, [&](TemporaryFile& copy) {
      return ForEachPieceOf(file, [&](int64_t /*offset*/, const Storage& piece) {
        return copy.Append(piece.data, piece.size_bytes);
      });
    }));
  }
  return absl::OkStatus();
}

bool HasSameBytes(const SideFile& file, const std::string& other) {
  const auto theirs = Source::Open({{other, file.size}});
  const auto compare = [&](int64_t offset, const Storage& piece) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const Storage own, (*theirs)->Read(offset, piece.size_bytes));
    return TextOf(own) == TextOf(piece) ? absl::OkStatus() : absl::CancelledError("they differ");
  };
  return theirs.ok() && ForEachPieceOf(file, compare).ok();
}

unsigned ModeWithin(unsigned folder_mode) {
  return S_IRWXU | ((folder_mode & S_IXGRP) != 0 ? S_IRWXG : 0) |
         ((folder_mode & S_IXOTH) != 0 ? S_IRWXO : 0);
}

std::string SomeFilesText(const std::vector<std::string>& names) {
  return Cat(Quoted(names[0]),
             names.size() > 1 ? Cat(" and ", CountText(std::ssize(names) - 1, "other file")) : "");
}

}  // namespace tfmt
