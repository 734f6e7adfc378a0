// Writing an npz file: a zip file whose members are not compressed. libzip writes members only one
// after another, so the few records of such a file are made here, as PKWARE's APPNOTE has them.

#include <zlib.h>

#include <algorithm>
#include <unordered_set>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "io/byte_reader.h"
#include "io/foreign/export_jobs.h"
#include "io/foreign/npy.h"

namespace tfmt {
namespace {

// A field of 32 bits with this value says that a "Zip64" record has the real one.
constexpr int64_t kSeeZip64 = 0xFFFFFFFF;

uint32_t Capped32(int64_t number) { return std::min(number, kSeeZip64); }

// One npy file in the zip file.
struct NpzMember {
  int64_t size() const { return std::ssize(npy_header) + array_bytes; }
  bool is_large() const { return size() >= kSeeZip64; }

  // The field with the numbers that need 64 bits. Only the directory has the offset.
  std::string Zip64Field(bool with_offset) const {
    std::string numbers;
    for (int i = 0; i < 2 && is_large(); ++i) AppendNumber(numbers, size());
    if (with_offset && offset >= kSeeZip64) AppendNumber(numbers, offset);
    if (numbers.empty()) return numbers;
    std::string field;
    AppendNumber<uint16_t>(field, 1);
    AppendNumber<uint16_t>(field, numbers.size());
    return field + numbers;
  }

  // What the member's own header and its entry in the directory share.
  void AppendFields(const std::string& extra, std::string& out) const {
    constexpr uint16_t kNameIsUtf8 = 1 << 11;
    constexpr uint16_t kFirstDay = 1 << 5 | 1;  // 1980-01-01, so that the bytes never vary.
    AppendNumber<uint16_t>(out,
                           is_large() || offset >= kSeeZip64 ? 45 : 20);  // The version needed.
    AppendNumber<uint16_t>(out, kNameIsUtf8);
    AppendNumber<uint32_t>(out, 0);  // No compression, and midnight.
    AppendNumber<uint16_t>(out, kFirstDay);
    AppendNumber<uint32_t>(out, crc);
    for (int i = 0; i < 2; ++i) AppendNumber(out, Capped32(size()));
    AppendNumber<uint16_t>(out, name.size());
    AppendNumber<uint16_t>(out, extra.size());
  }

  // All that comes before the array.
  std::string Header() const {
    const std::string extra = Zip64Field(false);
    std::string out = "PK\3\4";
    AppendFields(extra, out);
    return Cat(out, name, extra, npy_header);
  }

  void AppendToDirectory(std::string& out) const {
    constexpr uint16_t kMadeOnUnix = 3 << 8 | 45;
    constexpr uint32_t kRegularFile = 0100644U << 16;
    const std::string extra = Zip64Field(true);
    out += "PK\1\2";
    AppendNumber(out, kMadeOnUnix);
    AppendFields(extra, out);
    AppendNumber<uint16_t>(out, comment.size());
    AppendNumber<uint32_t>(out, 0);  // The first disk, and binary data.
    AppendNumber(out, kRegularFile);
    AppendNumber(out, Capped32(offset));
    out += Cat(name, extra, comment);
  }

  std::string name;
  std::string_view comment;
  std::string npy_header;
  int64_t array_bytes;
  int64_t offset;
  uint32_t crc = 0;
};

struct NpzPlaces {
  // The directory, and the records after it by which readers find it.
  std::string Directory() const {
    std::string out;
    for (const NpzMember& member : members) member.AppendToDirectory(out);
    const int64_t size = std::ssize(out);
    const int64_t count = std::ssize(members);
    constexpr int64_t kMostMembers = 0xFFFF;
    if (count >= kMostMembers || size >= kSeeZip64 || end >= kSeeZip64) {
      out += "PK\6\6";
      AppendNumber<uint64_t>(out, 44);                              // The size of the rest.
      for (int i = 0; i < 2; ++i) AppendNumber<uint16_t>(out, 45);  // The versions.
      for (const int64_t number : {int64_t{0}, count, count, size, end}) AppendNumber(out, number);
      out += "PK\6\7";
      AppendNumber<uint32_t>(out, 0);
      AppendNumber(out, end + size);
      AppendNumber<uint32_t>(out, 1);  // The number of disks.
    }
    out += "PK\5\6";
    AppendNumber<uint32_t>(out, 0);
    for (int i = 0; i < 2; ++i) AppendNumber<uint16_t>(out, std::min(count, kMostMembers));
    AppendNumber(out, Capped32(size));
    AppendNumber(out, Capped32(end));
    AppendNumber<uint16_t>(out, 0);  // It has no comment.
    return out;
  }

  std::vector<NpzMember> members;
  int64_t end = 0;  // Of the last member.
};

absl::StatusOr<NpzPlaces> PlaceNpzMembers(const std::vector<Export>& tensors) {
  NpzPlaces places;
  std::unordered_set<std::string> names;
  for (const Export& tensor : tensors) {
    TFMT_ASSIGN_OR_RETURN(std::string header, EncodeNpyHeader(tensor));
    const std::string name = NpzMemberName(tensor.name);
    if (!names.insert(name).second)
      return Invalid("two tensors would be called ", Quoted(name), " in the npz file; rename one");
    const NpzMember& member = places.members.emplace_back(
        NpzMember{name + ".npy", name != tensor.name ? kEncodedNameComment : "", std::move(header),
                  tensor.layout.size_bytes(), places.end});
    places.end += std::ssize(member.Header()) + member.array_bytes;
  }
  return places;
}

// `notes` are as Digest::kCrc gives them.
absl::Status CompleteNpz(NpzPlaces& places, const std::vector<uint64_t>& notes,
                         TemporaryFile& file) {
  size_t next = 0;
  for (NpzMember& member : places.members) {
    const std::string& start = member.npy_header;
    member.crc = crc32_z(0, reinterpret_cast<const Bytef*>(start.data()), start.size());
    for (int64_t left = member.array_bytes; left > 0 && next + 1 < notes.size(); next += 2) {
      member.crc = crc32_combine(member.crc, notes[next], static_cast<z_off_t>(notes[next + 1]));
      left -= static_cast<int64_t>(notes[next + 1]);
    }
    const std::string header = member.Header();
    TFMT_RETURN_IF_ERROR(file.WriteAt(member.offset, header.data(), std::ssize(header)));
  }
  const std::string directory = places.Directory();
  return file.Append(directory.data(), std::ssize(directory));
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

absl::StatusOr<int64_t> NpzBytes(const std::vector<Export>& tensors) {
  TFMT_ASSIGN_OR_RETURN(const NpzPlaces places, PlaceNpzMembers(tensors));
  return places.end + std::ssize(places.Directory());
}

absl::Status PlanNpz(PlannedSave& save) {
  TFMT_ASSIGN_OR_RETURN(NpzPlaces places, PlaceNpzMembers(save.tensors));
  save.blueprint.AddVolume(places.end);
  for (size_t i = 0; i < save.tensors.size(); ++i) {
    const NpzMember& member = places.members[i];
    AddArrayJobs(save.tensors[i], {member.offset + std::ssize(member.Header()), 0, Digest::kCrc},
                 save.blueprint);
  }
  save.FinishAsOneFile(
      [places = std::move(places)](TemporaryFile& file, const Draft& draft) mutable {
        return CompleteNpz(places, draft.Notes(), file);
      });
  return absl::OkStatus();
}

}  // namespace tfmt
