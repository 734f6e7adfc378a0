// The only code that calls the file system.

#ifndef TFMT_IO_FILE_H_
#define TFMT_IO_FILE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "tfmt/tensor.h"

namespace tfmt {

// The whole file, read-only.
absl::StatusOr<Storage> MapFile(const std::string& path);

// A file that appears at its path whole, at Commit, or not at all. After an error, every later call
// gives that error.
class AtomicFile {
 public:
  static absl::StatusOr<std::unique_ptr<AtomicFile>> Create(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  int64_t size() const { return size_; }
  absl::Status Append(const void* data, int64_t bytes);
  // Appends zeros up to a multiple of `alignment`.
  absl::Status Align(int64_t alignment);
  absl::Status WriteAt(int64_t offset, const void* data, int64_t bytes);
  absl::Status Commit();

 private:
  AtomicFile() = default;
  absl::Status Fail(std::string_view action);

  std::string path_;    // As the user gave it.
  std::string target_;  // With links followed.
  std::string directory_;
  std::string temporary_;  // Empty while the file has no name.
  int descriptor_ = -1;
  int64_t size_ = 0;
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_IO_FILE_H_
