// The bytes that an archive is read from.

#ifndef TFMT_IO_SYSTEM_SOURCE_H_
#define TFMT_IO_SYSTEM_SOURCE_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/mapping.h"

namespace tfmt {

// Where several files are put end to end, all but the last are a multiple of this, so that they can
// be mapped side by side with any page size.
inline constexpr int64_t kShardGranule = 64 << 10;

// Files end to end, mapped or read on demand, or bytes in memory. Files may be remote, and are then
// never mapped. Safe to use from many threads.
class Source {
 public:
  using File = InputFile;

  struct Access {
    bool map;
    bool writable;  // The bytes handed out are; the files never.
  };

  static absl::StatusOr<std::shared_ptr<const Source>> Open(std::vector<File> files,
                                                            Access access = {});
  // Maps the files of `sources` once more, into one range of addresses in which each starts at a
  // new page. There must be a source, and each must be one mapped file.
  static absl::StatusOr<std::shared_ptr<const Source>> SideBySide(
      const std::vector<std::shared_ptr<const Source>>& sources);
  static std::shared_ptr<const Source> InMemory(const Storage& bytes);

  int64_t size() const { return size_; }
  bool mapped() const { return descriptors_.empty(); }
  bool remote() const { return !files_.empty() && files_[0].remote; }
  Access access() const { return {mapped(), writable_}; }
  const std::vector<File>& files() const { return files_; }

  // The bytes as the files have them, without what was written to a writable mapping.
  const Source& pristine() const { return read_only_ != nullptr ? *read_only_ : *this; }

  // Ranges must be inside the source.

  // Fails if the range is mapped, and its file was cut off after it was opened.
  absl::Status CheckWhole(int64_t offset, int64_t size) const;

  // The bytes themselves if they are mapped, and else room for them, which Fill fills.
  absl::StatusOr<Storage> Reserve(int64_t offset, int64_t size) const;
  absl::Status Fill(int64_t offset, int64_t size, std::byte* place) const;
  // Both at once.
  absl::StatusOr<Storage> Read(int64_t offset, int64_t size) const;

  // Maps the pages of a range that is about to be read, at less cost than a fault for each few.
  void Populate(const std::byte* start, int64_t size) const;

  // Prepares a range that is about to be read in small pieces, and frees its memory when the result
  // dies. A remote range is fetched at once, unless it is large. The source must outlive the
  // result.
  absl::StatusOr<std::shared_ptr<void>> Hold(int64_t offset, int64_t size) const;

  enum class Advice { kPrefetch, kRelease };
  void Advise(int64_t offset, int64_t size, Advice advice) const;

 private:
  absl::Status ReserveAddresses();
  absl::Status MapFile(const File& file, const Descriptor& opened, int64_t offset) const;
  absl::Status Map();
  bool FillFromHeld(int64_t offset, int64_t size, std::byte* place) const;

  std::vector<File> files_;
  std::vector<Descriptor> descriptors_;
  Storage bytes_;
  std::shared_ptr<const Mapping> mapping_;
  int64_t size_ = 0;
  bool writable_ = false;
  // The remote ranges that are held, by their offsets. The table lock guards them.
  mutable std::multimap<int64_t, Storage> held_;
  std::unique_ptr<Source> read_only_;  // A second mapping of the files, if this one is writable.
};

inline std::string_view TextOf(const Storage& bytes) {
  return {reinterpret_cast<const char*>(bytes.data), static_cast<size_t>(bytes.size_bytes)};
}

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_SOURCE_H_
