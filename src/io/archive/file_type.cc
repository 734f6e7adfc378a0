#include "io/archive/file_type.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/status.h"
#include "io/foreign/gguf/gguf.h"
#include "io/foreign/npy.h"
#include "io/foreign/safetensors.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {
namespace {

using namespace std::string_view_literals;

// Files that people take for models. Text is compared in lower case, after any leading space.
constexpr auto kForeignFiles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"version https://git-lfs",
     "a Git LFS pointer, not the file itself; fetch that with 'git lfs pull'"},
    {"<!doctype", "an HTML page, most likely an error page saved by a failed download"},
    {"<html", "an HTML page, most likely an error page saved by a failed download"},
    {"<?xml", "an XML document, most likely an error page saved by a failed download"},
    {"\x89HDF", "an HDF5 file, which tfmt does not read"},
    {"\x1f\x8b", "gzip-compressed; unpack it first"},
    {"\xfd"
     "7zXZ",
     "xz-compressed; unpack it first"},
    {"BZh", "bzip2-compressed; unpack it first"},
    {"\x28\xb5\x2f\xfd", "zstd-compressed; unpack it first"},
    {"\x04\x22\x4d\x18", "LZ4-compressed; unpack it first"},
    {"7z\xbc\xaf", "a 7z archive; unpack it first"},
    {"\x89TFMT", "a .tfmt archive that was damaged by a transfer in text mode"},
});

// Extensions that promise a type of file which tfmt does not write.
constexpr std::string_view kRefusedExtensions[] = {".onnx",
                                                   ".pt",
                                                   ".pth",
                                                   ".h5",
                                                   ".hdf5",
                                                   ".pkl",
                                                   ".ggml",
                                                   ".sft",
                                                   ".pickle",
                                                   ".tflite",
                                                   ".safetensors.index.json",
                                                   kShardExtension};

// The files that ggml's programs read before GGUF start with one of these numbers, in either order
// of bytes.
constexpr std::string_view kOldGgmlMagics[] = {"lmgg", "fmgg", "tjgg", "algg",
                                               "ggml", "ggmf", "ggjt", "ggla"};

// The known extension that `extension` was probably meant to be. Neither has its dot.
std::optional<std::string_view> MeantExtension(std::string_view extension) {
  for (const std::string_view known : {"tfmt", "gguf", "npy", "npz"}) {
    if (DiffersByOneSlip(extension, known)) return known;
  }
  if (extension == "guff") return "gguf";
  // A long word can be told through several slips, or from its start.
  if (!Suggestion(extension, {"safetensors"}).empty()) return "safetensors";
  return std::nullopt;
}

// An ONNX model starts with its IR version as field 1, and goes on with another of its fields.
bool LooksLikeOnnx(std::string_view start) {
  return start.size() > 2 && start[0] == 8 && start[1] >= 1 && start[1] <= 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(start[2]) != std::string_view::npos;
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

absl::Status NameForeignFile(std::string_view start, const std::string& path) {
  if (path.ends_with(kShardExtension)) {
    return Invalid("this is one shard of an archive; open ", Quoted(ManifestOfShard(path)));
  }
  const std::string text = LowerCase(Trim(WithoutByteOrderMark(start)));
  for (const auto& [magic, what] : kForeignFiles) {
    if (start.starts_with(magic) || text.starts_with(magic)) return Invalid("this is ", what);
  }
  for (const std::string_view magic : kOldGgmlMagics) {
    if (!start.starts_with(magic)) continue;
    return Invalid("this is in ggml's old format (GGML, GGMF, GGJT or GGLA), which GGUF replaced ",
                   "and tfmt does not read; get the model as GGUF, or convert it with llama.cpp's ",
                   "convert_llama_ggml_to_gguf.py");
  }
  if (LooksLikeOnnx(start)) {
    return Invalid("this is an ONNX model, not a file of tensors; 'tfmt optimize' reads it");
  }
  const auto has_at = [&](size_t place, std::string_view magic) {
    return start.substr(std::min(place, start.size())).starts_with(magic);
  };
  if (has_at(4, "TFL3"))
    return Invalid("this is a TensorFlow Lite model, which tfmt does not read");
  if (has_at(257, "ustar")) return Invalid("this is a tar archive; unpack it first");
  const bool old_pickle = start.starts_with("(dp") || start.starts_with("(lp") ||
                          start.starts_with("cnumpy") || start.starts_with("ccollections\n") ||
                          start.starts_with("}q");
  if (old_pickle || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    return PickleIsRefused("this is a Python pickle");
  }
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return Damaged("the file starts with nothing but zeros, as an unfinished download does");
  }
  if (start.size() <= 8 &&
      start.substr(std::min<size_t>(start.size(), 4)).find_first_not_of('\0') ==
          std::string_view::npos) {
    return Damaged("the file has only ", start.size(), " bytes; it may be cut off");
  }
  return Invalid("this is not a .tfmt, safetensors, GGUF, npy or npz file; it starts with ",
                 Quoted(start.substr(0, 24)));
}

absl::StatusOr<Catalog> ReadTfmtWithShards(const std::shared_ptr<const Source>& file,
                                           const std::string& path) {
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, ReadTfmtCatalog(*file));
  catalog.sources = {file};
  if (catalog.shards.empty()) return catalog;
  if (path.empty()) return Invalid("this archive has shards, so it must be opened by its path");
  std::vector<Source::File> shards = catalog.shards;
  // A cache of downloads has links that lie together, to files that do not.
  std::error_code ignored;
  const bool beside =
      IsUrl(path) || std::filesystem::exists(Cat(DirectoryOf(path), "/", shards[0].path), ignored);
  const std::string directory = DirectoryOf(beside ? path : FollowLinks(path));
  for (Source::File& shard : shards) shard.path = Cat(directory, "/", shard.path);
  TFMT_ASSIGN_OR_RETURN(catalog.sources[0], Source::Open(std::move(shards), file->access()));
  return catalog;
}

}  // namespace

bool DiffersByOneSlip(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  if (a.size() == 2 && b.size() == 2) return a[0] == b[1] && a[1] == b[0];
  return a.size() <= 1 && b.size() <= 1;
}

absl::StatusOr<Catalog> ReadCatalog(const std::shared_ptr<const Source>& file,
                                    const std::string& path) {
  if (file->size() == 0) return Damaged("the file is empty");
  constexpr int64_t kSniffedBytes = 512;
  TFMT_ASSIGN_OR_RETURN(const Storage head, file->Read(0, std::min(file->size(), kSniffedBytes)));
  const std::string_view start = TextOf(head);
  // A file may be cut off inside its magic.
  const auto has = [&](std::string_view magic) {
    return magic.starts_with(start.substr(0, magic.size()));
  };
  if (has(kTfmtMagic)) return ReadTfmtWithShards(file, path);
  if (LooksLikeSafetensors(start)) return ReadSafetensorsCatalog(file);
  if (has(kGgufMagic)) return ReadGgufCatalog(file, path);
  if (has(kNpyMagic)) {
    const std::string stem = std::filesystem::path(path).stem();
    return ReadNpyCatalog(file, stem.empty() || !IsUtf8(stem) ? "arr_0" : stem);
  }
  if (has("PK\3\4") || has("PK\5\6"sv)) return ReadNpzCatalog(file);
  if (Trim(WithoutByteOrderMark(start)).starts_with('{')) {
    // With no path, a part cannot lead on to further files.
    return ReadSafetensorsIndex(*file, path,
                                [](const auto& part) { return ReadCatalog(part, ""); });
  }
  return NameForeignFile(start, path);
}

std::optional<FileType> TypeOfPath(std::string_view path) {
  const std::string lower = LowerCase(path);
  if (lower.ends_with(".tfmt")) return FileType::kTfmt;
  if (lower.ends_with(".safetensors")) return FileType::kSafetensors;
  if (lower.ends_with(".npy")) return FileType::kNpy;
  if (lower.ends_with(".npz")) return FileType::kNpz;
  if (lower.ends_with(".gguf")) return FileType::kGguf;
  if (lower.ends_with('/')) return FileType::kFolder;
  return std::nullopt;
}

absl::StatusOr<FileType> OutputType(const std::string& path) {
  if (IsUrl(path)) {
    return AsUsageError(Invalid("the output ", Quoted(WithoutSecrets(path)),
                                " is a URL; write to a local path, and upload that"));
  }
  const std::string lower = LowerCase(path);
  for (const std::string_view extension : kRefusedExtensions) {
    if (!lower.ends_with(extension)) continue;
    return AsUsageError(Invalid("tfmt does not write ", extension, " files, so ", Quoted(path),
                                " must end in ", kOutputEndings));
  }
  if (const std::optional<FileType> type = TypeOfPath(path)) return *type;
  const std::string extension = std::filesystem::path(lower).extension();
  const auto meant = extension.empty() ? std::nullopt : MeantExtension(extension.substr(1));
  if (!meant) return FileType::kTfmt;
  return AsUsageError(Invalid("the output ", Quoted(path), " must end in ", kOutputEndings,
                              "; did you mean '.", *meant, "'?"));
}

absl::Status CheckShardedOutput(const std::string& path) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(path));
  if (type == FileType::kTfmt || type == FileType::kGguf || type == FileType::kFolder)
    return absl::OkStatus();
  return AsUsageError(Invalid("only a .tfmt file, a .gguf file or a folder/ has shards, and ",
                              Quoted(path), " names another type"));
}

absl::Status CheckTfmtOutput(const std::string& path, std::string_view content) {
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(path));
  if (type == FileType::kTfmt) return absl::OkStatus();
  return AsUsageError(
      Invalid("only a .tfmt file has ", content, ", and ", Quoted(path), " names another type"));
}

}  // namespace tfmt
