#include <algorithm>
#include <cstring>
#include <deque>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "io/foreign/npy.h"
#include "io/foreign/zip_stream.h"

namespace tfmt {
namespace {

// Collects libzip's many small writes.
class ZipOutput final : public ZipStream {
 public:
  explicit ZipOutput(TemporaryFile& file) : ZipStream(Use::kWrite, 0), file_(file) {}

  absl::Status Flush() {
    absl::Status status = file_.WriteAt(start_, pending_.data(), std::ssize(pending_));
    pending_.clear();
    return status;
  }

 private:
  absl::Status Write(int64_t offset, const void* data, int64_t bytes) override {
    constexpr size_t kMostPending = 1 << 20;
    if (offset != start_ + std::ssize(pending_) || pending_.size() > kMostPending) {
      TFMT_RETURN_IF_ERROR(Flush());
      start_ = offset;
    }
    pending_.append(static_cast<const char*>(data), bytes);
    return absl::OkStatus();
  }

  TemporaryFile& file_;
  int64_t start_ = 0;
  std::string pending_;
};

// One npy file, made as libzip asks for it.
class NpyStream final : public ZipStream {
 public:
  NpyStream(const Export& tensor, std::string header)
      : ZipStream(Use::kReadOnce, std::ssize(header) + tensor.layout.size_bytes()),
        tensor_(tensor),
        header_(std::move(header)),
        pending_(header_) {}

 private:
  absl::Status Read(int64_t offset, std::byte* data, int64_t bytes) override {
    const bool last = offset + bytes == std::ssize(header_) + tensor_.layout.size_bytes();
    while (bytes > 0) {
      if (pending_.empty()) {
        if (slabs_ == nullptr) {
          TFMT_ASSIGN_OR_RETURN(Slabs opened, tensor_.Open());
          slabs_ = std::make_unique<Slabs>(std::move(opened));
        }
        TFMT_ASSIGN_OR_RETURN(const Storage slab, slabs_->Next());
        if (slab.size_bytes == 0) return absl::InternalError("libzip read a member twice");
        pending_ = TextOf(slab);
      }
      const size_t copied = pending_.copy(reinterpret_cast<char*>(data), bytes);
      pending_.remove_prefix(copied);
      data += copied;
      bytes -= static_cast<int64_t>(copied);
    }
    if (last) slabs_.reset();
    return absl::OkStatus();
  }

  const Export& tensor_;
  std::string header_;
  std::string_view pending_;
  std::unique_ptr<Slabs> slabs_;
};

absl::Status AddMember(zip_t* zip, const std::string& name, NpyStream& stream) {
  const std::string member = NpzMemberName(name);
  zip_source_t* source = stream.NewSource();
  const zip_int64_t index = zip_file_add(zip, (member + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  // 1980-01-01, so that the same tensors give the same bytes.
  constexpr zip_uint16_t kFirstDay = 1 << 5 | 1;
  if (index < 0 || zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(zip, index, 0, kFirstDay, 0) != 0 ||
      (member != name && zip_file_set_comment(zip, index, kEncodedNameComment.data(),
                                              kEncodedNameComment.size(), 0) != 0)) {
    return Invalid("cannot add ", Quoted(name), " to the npz file: ", zip_strerror(zip));
  }
  return absl::OkStatus();
}

}  // namespace

std::string NpzMemberName(const std::string& name) {
  std::string path = Cat("/", name, ".npy");
  std::replace(path.begin(), path.end(), '\\', '/');
  const bool drive = name.size() > 2 && name[1] == ':' && path[3] == '/';
  if (!drive && !path.starts_with("//") && path.find("/../") == std::string::npos &&
      name.find('\0') == std::string::npos && !IsZipClutter(name + ".npy")) {
    return name;
  }
  return absl::StrReplaceAll(
      name, {{"%", "%25"}, {"/", "%2F"}, {"\\", "%5C"}, {":", "%3A"}, {{"\0", 1}, "%00"}});
}

absl::Status WriteNpz(TemporaryFile& file, const std::vector<Export>& tensors) {
  if (tensors.empty()) {
    // libzip writes nothing for an archive with no members.
    constexpr char kEmptyZip[22] = {'P', 'K', 5, 6};
    return file.Append(kEmptyZip, sizeof kEmptyZip);
  }
  ZipOutput output(file);
  std::deque<NpyStream> members;
  TFMT_ASSIGN_OR_RETURN(ZipHandle zip, output.OpenArchive(ZIP_CREATE | ZIP_TRUNCATE));
  for (const Export& tensor : tensors) {
    TFMT_ASSIGN_OR_RETURN(std::string header, EncodeNpyHeader(tensor));
    TFMT_RETURN_IF_ERROR(
        AddMember(zip.get(), tensor.name, members.emplace_back(tensor, std::move(header))));
  }
  zip_t* closing = zip.release();
  if (zip_close(closing) == 0) return output.Flush();
  zip.reset(closing);
  absl::Status status = output.status();
  for (const NpyStream& member : members) status.Update(member.status());
  status.Update(absl::InternalError(Cat("cannot write the npz file: ", zip_strerror(closing))));
  return status;
}

}  // namespace tfmt
