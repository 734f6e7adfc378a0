// A file that is being written, and does not have its final name yet.

#ifndef TFMT_IO_SYSTEM_TEMPORARY_FILE_H_
#define TFMT_IO_SYSTEM_TEMPORARY_FILE_H_

#include <functional>
#include <memory>
#include <string>

#include "io/system/page_writer.h"
#include "io/system/temporary_name.h"

namespace tfmt {

// It is called with the size of each write before it happens, and with 0 while the disk catches up.
// An error from it ends the save.
using WriteWatcher = std::function<absl::Status(int64_t bytes)>;

// What a file and its shards share.
struct SavePlace {
  std::string Slot(int number) const;

  std::string label;  // The path that errors name.
  std::string slot_prefix;
  WriteWatcher watcher;
  unsigned mode_limit = 0777;  // No file gets a permission beyond these.
};

// The file has no name until it is sealed, where the system allows that. Its temporary name is a
// slot: a prefix and the lowest free number. Its writer holds a lock on it, so that another save
// can tell it from what a killed one left. After an error, every later call gives that error.
class TemporaryFile {
 public:
  // `target` is the name that it is to get. `place` must outlive it.
  TemporaryFile(const SavePlace& place, std::string target)
      : place_(place), target_(std::move(target)) {}
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  // These start it: as an empty file, or as the finished file at `path`. It gets the owner and the
  // permissions of the file at `model`, if there is one, but no permission beyond `limit`.
  absl::Status Open(const std::string& model, std::optional<unsigned> limit = {});
  absl::Status Adopt(const std::string& path, const std::string& model);

  // These give an empty file `size` bytes: zeros, which others then overwrite through descriptor(),
  // or those of the file at `path`. That file gets a second name by Seal, or else is moved.
  absl::Status Reserve(int64_t size);
  absl::Status Become(const std::string& path);

  const Descriptor& descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }
  const std::string& target() const { return target_; }
  std::string file_name() const { return target_.substr(target_.rfind('/') + 1); }
  const std::string& temporary_name() const { return temporary_.path(); }

  // Writes at the end are gathered, so an error may come with a later call.
  absl::Status Append(const void* data, int64_t bytes) { return WriteAt(size_, data, bytes); }
  absl::Status WriteAt(int64_t offset, const void* data, int64_t bytes);
  absl::Status Flush();

  // Syncs it, and gives it its temporary name if it has none yet.
  absl::Status Seal();
  // Gives it its final name. Without `replace`, a file of that name gives AlreadyExists, after
  // which it may be called again.
  absl::Status Rename(bool replace);

 protected:
  // Makes `status` the result of all later calls, if it is an error.
  absl::Status Remember(const absl::Status& status);

 private:
  absl::Status Fail(std::string_view action);
  absl::Status Watch(int64_t bytes);
  absl::Status OpenSlot(unsigned mode);
  bool LinkToSlot();
  absl::Status WriteThrough(int64_t offset, const void* data, int64_t bytes);
  absl::Status Sync();
  absl::Status CopyToSlot();
  absl::Status MoveToSlot();
  absl::Status AppendDirectly(const std::byte* data, int64_t bytes);

  const SavePlace& place_;
  std::string target_;
  Descriptor descriptor_;
  TemporaryName temporary_;  // It is removed while the descriptor still holds the lock.
  int64_t size_ = 0;
  std::string pending_;                // Its last bytes, not yet written.
  std::string borrowed_;               // The path that Become was given.
  std::unique_ptr<PageWriter> pages_;  // It takes the place of `pending_` in a large file.
  absl::Status status_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_TEMPORARY_FILE_H_
