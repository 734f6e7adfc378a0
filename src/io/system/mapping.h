// Files that are mapped into memory, and surviving one that another program cuts off.
//
// Reading a mapped page that its file no longer has raises SIGBUS, on whichever thread a kernel
// runs. While a MappingGuard lives, tfmt handles that by putting zeros where the pages were and
// marking the mapping. The kernel runs to its end, and its caller then gets an error from
// CheckWhole.

#ifndef TFMT_IO_SYSTEM_MAPPING_H_
#define TFMT_IO_SYSTEM_MAPPING_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "io/system/remote.h"
#include "io/system/system.h"

namespace tfmt {

struct InputFile {
  // From its start in a mapping to the start of the next file.
  int64_t room() const { return size + padding; }

  std::string path;
  int64_t size = -1;    // If not -1, a file of another size is refused.
  FileId id = {};       // Opening it sets this.
  int64_t padding = 0;  // The rest of its last page, if it is mapped with Source::SideBySide.
  // Opening it sets these too. The version changes when the file does, and is the same on all
  // machines that share the file. It is empty if nothing tells whether the file has changed.
  std::string version = {};
  std::optional<RemotePath> remote = {};
};

// "'PATH' was cut off after it was opened"
absl::Status WasCutOff(const InputFile& file);

// The addresses of files that lie end to end. Tensors keep it alive.
class Mapping : public std::enable_shared_from_this<Mapping> {
 public:
  // Takes the addresses, into which the caller maps the files. Their `size` must not be 0.
  static absl::StatusOr<std::shared_ptr<Mapping>> Reserve(std::vector<InputFile> files,
                                                          int64_t size);
  // Null if no file is mapped at `address`.
  static std::shared_ptr<const Mapping> Holding(const void* address);

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  const std::vector<InputFile>& files() const { return files_; }

  // Fails if a read has met a missing page, or if a file in this range has become shorter.
  absl::Status CheckWhole(int64_t offset, int64_t size) const;

 private:
  friend class MappingGuard;

  Mapping(std::vector<InputFile> files, std::byte* data, int64_t size)
      : files_(std::move(files)), data_(data), size_(size) {}

  std::vector<InputFile> files_;
  std::byte* data_;
  int64_t size_;
  std::atomic<const InputFile*> cut_file_ = nullptr;
  // The range that a guard has filled with zeros, if `zeros_end_` is not 0.
  int64_t zeros_start_ = 0;
  int64_t zeros_end_ = 0;
};

// It guards all mappings, on all threads. When the last guard dies, reading the missing pages
// raises SIGBUS again, so that a program's own code does not take the zeros for values.
class MappingGuard {
 public:
  MappingGuard();
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

 private:
  // Returns false if no file is mapped at `address`.
  static bool FillWithZeros(const void* address);
  static void TakeZerosAway(Mapping& mapping);
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_MAPPING_H_
