#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/npy.h"
#include "io/foreign/zip_stream.h"

namespace tfmt {
namespace {

class NpzFile final : public ZipStream {
 public:
  explicit NpzFile(std::shared_ptr<const Source> file)
      : ZipStream(Use::kReadAnywhere, file->size()), file_(std::move(file)) {}

  absl::Status Open() {
    TFMT_ASSIGN_OR_RETURN(zip_, OpenArchive(ZIP_RDONLY));
    return absl::OkStatus();
  }

  zip_t* zip() const { return zip_.get(); }

  // Reads the header of a member, and with `array` the rest, which checks its CRC.
  absl::StatusOr<NpyHeader> ReadMember(zip_uint64_t index, int64_t size, const Storage* array) {
    const std::lock_guard lock(mutex_);
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(zip(), index, 0), zip_fclose);
    if (member == nullptr) return Damaged("it cannot be unpacked (", zip_strerror(zip()), ")");
    const auto read = [&](void* data, int64_t bytes, int64_t expected) {
      const zip_int64_t got = zip_fread(member.get(), data, bytes);
      if (got == expected) return absl::OkStatus();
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
    header.SwapIfNeeded(*array);
    return header;
  }

 private:
  absl::Status Read(int64_t offset, std::byte* data, int64_t bytes) override {
    if (!file_->mapped()) return file_->Fill(offset, bytes, data);
    std::memcpy(data, file_->Read(offset, bytes)->data, bytes);
    return absl::OkStatus();
  }

  std::shared_ptr<const Source> file_;
  std::mutex mutex_;
  ZipHandle zip_ = {nullptr, zip_discard};
};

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
      return Invalid(
          "this is a PyTorch checkpoint: a zip file with a pickle, which can run code and ",
          "so is never loaded; save the tensors as safetensors");
    }
    // Folders, and what macOS adds to a zip file.
    if (name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store"))
      continue;
    expanded += std::min<uint64_t>(stat.size, kMaxElements);
    if (expanded > static_cast<uint64_t>(most)) {
      return absl::ResourceExhaustedError(
          Cat("the file would expand past the limit of ", most, " bytes (", kMaxExpansion,
              " times its size, or 1 GiB); if you trust it, unzip it"));
    }
    members.push_back({static_cast<zip_uint64_t>(index),
                       std::string(name.substr(0, name.size() - (name.ends_with(".npy") ? 4 : 0))),
                       static_cast<int64_t>(stat.size)});
    TFMT_RETURN_IF_ERROR(CheckName(members.back().name));
  }
  return members;
}

}  // namespace

absl::StatusOr<Catalog> ReadNpzCatalog(const std::shared_ptr<const Source>& file) {
  const auto npz = std::make_shared<NpzFile>(file);
  TFMT_RETURN_IF_ERROR(npz->Open());
  TFMT_ASSIGN_OR_RETURN(const std::vector<Member> members, ListMembers(npz->zip(), file->size()));
  Catalog catalog;
  catalog.type = FileType::kNpz;
  catalog.sources = {file};
  for (const Member& member : members) {
    TFMT_ASSIGN_OR_RETURN(const NpyHeader header,
                          Within(Cat("member ", Quoted(member.name)),
                                 npz->ReadMember(member.index, member.size, nullptr)));
    Catalog::Payload payload = {0, header.layout->size_bytes()};
    payload.decode = [npz, index = member.index, size = member.size,
                      bytes = payload.size]() -> absl::StatusOr<Storage> {
      TFMT_ASSIGN_OR_RETURN(Storage array, Storage::Allocate(bytes));
      TFMT_RETURN_IF_ERROR(npz->ReadMember(index, size, &array).status());
      return array;
    };
    catalog.Add(member.name, header.layout, std::move(payload));
  }
  return catalog;
}

}  // namespace tfmt
