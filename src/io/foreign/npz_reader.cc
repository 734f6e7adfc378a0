#include <algorithm>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "base/arithmetic.h"
#include "base/table_lock.h"
#include "io/file_limits.h"
#include "io/foreign/npy.h"
#include "io/foreign/zip_stream.h"

namespace tfmt {
namespace {

// One reader of the zip file, for one thread at a time.
class NpzFile final : public ZipStream {
 public:
  explicit NpzFile(std::shared_ptr<const Source> file)
      : ZipStream(file->size()), file_(std::move(file)) {}

  absl::Status Open() {
    TFMT_ASSIGN_OR_RETURN(zip_, OpenArchive());
    return absl::OkStatus();
  }

  zip_t* zip() const { return zip_.get(); }

  // Reads the header of a member, and with `array` the rest, which checks its CRC.
  absl::StatusOr<NpyHeader> ReadMember(zip_uint64_t index, int64_t size, Storage* array) {
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(zip(), index, 0), zip_fclose);
    TFMT_RETURN_IF_ERROR(status());
    if (member == nullptr) return Damaged("it cannot be unpacked (", zip_strerror(zip()), ")");
    const auto read = [&](void* data, int64_t bytes, int64_t expected) {
      const zip_int64_t got = zip_fread(member.get(), data, bytes);
      if (got == expected || !status().ok()) return status();
      return Damaged("it is damaged (", got < 0 ? zip_file_strerror(member.get()) : "wrong size",
                     ")");
    };
    TFMT_ASSIGN_OR_RETURN(NpyHeader header,
                          ReadNpyHeader(size, [&](int64_t bytes) -> absl::StatusOr<std::string> {
                            std::string text(bytes, '\0');
                            TFMT_RETURN_IF_ERROR(read(text.data(), bytes, bytes));
                            return text;
                          }));
    if (array == nullptr) return header;
    constexpr int64_t kPiece = 1 << 20;
    for (int64_t at = 0; at < array->size_bytes; at += kPiece) {
      const int64_t bytes = std::min(kPiece, array->size_bytes - at);
      TFMT_RETURN_IF_ERROR(read(array->data + at, bytes, bytes));
    }
    char past_the_end = 0;
    TFMT_RETURN_IF_ERROR(read(&past_the_end, 1, 0));
    header.Decode(*array);
    return header;
  }

 private:
  absl::Status Read(int64_t offset, std::byte* data, int64_t bytes) override {
    if (file_->remote()) return ReadAhead(offset, data, bytes);
    if (!file_->mapped()) return file_->Fill(offset, bytes, data);
    std::memcpy(data, file_->Read(offset, bytes)->data, bytes);
    return absl::OkStatus();
  }

  // libzip reads a few kilobytes at a time, so requests grow while each goes on from the last.
  absl::Status ReadAhead(int64_t offset, std::byte* data, int64_t bytes) {
    constexpr int64_t kLeastBytes = 4 << 10;
    constexpr int64_t kMostBytes = 4 << 20;
    const int64_t end = ahead_offset_ + ahead_.size_bytes;
    if (offset < ahead_offset_ || offset + bytes > end) {
      const bool goes_on = offset >= ahead_offset_ && offset <= end;
      const int64_t wanted =
          std::clamp(goes_on ? 2 * ahead_.size_bytes : 0, kLeastBytes, kMostBytes);
      TFMT_ASSIGN_OR_RETURN(ahead_,
                            file_->Read(offset, std::clamp(wanted, bytes, file_->size() - offset)));
      ahead_offset_ = offset;
    }
    std::memcpy(data, ahead_.data + (offset - ahead_offset_), bytes);
    return absl::OkStatus();
  }

  std::shared_ptr<const Source> file_;
  Storage ahead_;
  int64_t ahead_offset_ = 0;
  ZipHandle zip_ = {nullptr, zip_discard};
};

// Gives each thread a reader of its own, so that no lock is held while a member is read.
class NpzReaders {
 public:
  explicit NpzReaders(std::shared_ptr<const Source> file) : file_(std::move(file)) {}

  absl::StatusOr<std::unique_ptr<NpzFile>> Take() {
    std::unique_ptr<NpzFile> reader;
    if (const auto lock = LockTables(); !idle_.empty()) {
      reader = std::move(idle_.back());
      idle_.pop_back();
      return reader;
    }
    reader = std::make_unique<NpzFile>(file_);
    TFMT_RETURN_IF_ERROR(reader->Open());
    return reader;
  }

  void Return(std::unique_ptr<NpzFile> reader) {
    const auto lock = LockTables();
    idle_.push_back(std::move(reader));
  }

 private:
  std::shared_ptr<const Source> file_;
  std::vector<std::unique_ptr<NpzFile>> idle_;
};

// Refuses a member that is encrypted, or compressed in a way that NumPy never writes and libzip may
// lack.
absl::Status CheckReadable(const zip_stat_t& stat) {
  const uint16_t method = stat.comp_method;
  const bool encrypted = stat.encryption_method != ZIP_EM_NONE;
  // libzip's LZMA, where it has one, does not read the members that Python writes.
  if (!encrypted && method != ZIP_CM_LZMA && zip_compression_method_supported(method, 0) != 0) {
    return absl::OkStatus();
  }
  constexpr uint16_t kZstandard = 93;
  const std::string how = encrypted                ? "encrypted"
                          : method == ZIP_CM_LZMA  ? "compressed with LZMA"
                          : method == ZIP_CM_BZIP2 ? "compressed with bzip2"
                          : method == kZstandard   ? "compressed with Zstandard"
                                                   : Cat("compressed with zip method ", method);
  return absl::UnimplementedError(
      Cat("member ", Quoted(stat.name), " is ", how,
          ", which tfmt does not read; save the file with np.savez or np.savez_compressed"));
}

std::string TensorNameOf(zip_t* zip, const zip_stat_t& stat) {
  std::string name = stat.name;
  if (name.ends_with(".npy")) name.resize(name.size() - 4);
  const char* comment = zip_file_get_comment(zip, stat.index, nullptr, 0);
  if (comment == nullptr || comment != kEncodedNameComment) return name;
  return absl::StrReplaceAll(
      name, {{"%25", "%"}, {"%2F", "/"}, {"%5C", "\\"}, {"%3A", ":"}, {"%00", {"\0", 1}}});
}

struct Member {
  zip_uint64_t index;
  std::string name;
  int64_t size;
};

absl::StatusOr<std::vector<Member>> ListMembers(zip_t* zip, int64_t file_size) {
  const zip_int64_t count = zip_get_num_entries(zip, 0);
  TFMT_RETURN_IF_ERROR(CheckLimit(count, kMaxTensors, "tensors"));
  const int64_t most = std::max(kFreeExpansionBytes, CappedProduct(file_size, kMaxExpansion));
  std::vector<Member> members;
  uint64_t expanded = 0;
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(zip, index, 0, &stat) != 0) return Damaged(zip_strerror(zip));
    const std::string_view name = stat.name;
    if (name.ends_with(".pkl")) {
      return PickleIsRefused("this is a PyTorch checkpoint: a zip file with a pickle");
    }
    if (IsZipClutter(name)) continue;
    TFMT_RETURN_IF_ERROR(CheckReadable(stat));
    expanded += std::min<uint64_t>(stat.size, kMaxElements);
    if (expanded > static_cast<uint64_t>(most)) {
      return absl::ResourceExhaustedError(
          Cat("the file would expand past the limit of ", most, " bytes (", kMaxExpansion,
              " times its size, or 1 GiB); if you trust it, unzip it"));
    }
    members.push_back({static_cast<zip_uint64_t>(index), TensorNameOf(zip, stat),
                       static_cast<int64_t>(stat.size)});
    TFMT_RETURN_IF_ERROR(CheckName(members.back().name));
  }
  return members;
}

}  // namespace

bool IsZipClutter(std::string_view member) {
  return member.ends_with('/') || member.ends_with(".DS_Store") ||
         (member.starts_with("__MACOSX/") && member.substr(member.rfind('/')).starts_with("/._"));
}

absl::StatusOr<Catalog> ReadNpzCatalog(const std::shared_ptr<const Source>& file) {
  const auto readers = std::make_shared<NpzReaders>(file);
  TFMT_ASSIGN_OR_RETURN(std::unique_ptr<NpzFile> npz, readers->Take());
  TFMT_ASSIGN_OR_RETURN(const std::vector<Member> members, ListMembers(npz->zip(), file->size()));
  Catalog catalog;
  catalog.type = FileType::kNpz;
  catalog.sources = {file};
  for (const Member& member : members) {
    TFMT_ASSIGN_OR_RETURN(const NpyHeader header,
                          Within(Cat("member ", Quoted(member.name)),
                                 npz->ReadMember(member.index, member.size, nullptr)));
    Catalog::Payload payload = {0, header.layout->size_bytes()};
    payload.decode = [readers, index = member.index, size = member.size,
                      bytes = header.StoredBytes()]() -> absl::StatusOr<Storage> {
      TFMT_ASSIGN_OR_RETURN(Storage array, Storage::Allocate(bytes));
      TFMT_ASSIGN_OR_RETURN(std::unique_ptr<NpzFile> reader, readers->Take());
      TFMT_RETURN_IF_ERROR(reader->ReadMember(index, size, &array).status());
      readers->Return(std::move(reader));
      return array;
    };
    catalog.Add(member.name, header.layout, std::move(payload), header.unknown);
  }
  const auto pickled = [](const Catalog::Entry& entry) {
    return entry.attributes().unknown && entry.attributes().unknown->dtype.ends_with('O');
  };
  // np.savez(file, dictionary) makes such a file, and its user should learn why it has no tensors.
  if (!members.empty() && std::all_of(catalog.entries.begin(), catalog.entries.end(), pickled)) {
    return Within(Cat("member ", Quoted(members[0].name)),
                  RefuseUnknownNpy(*catalog.entries[0].attributes().unknown));
  }
  readers->Return(std::move(npz));
  return catalog;
}

}  // namespace tfmt
