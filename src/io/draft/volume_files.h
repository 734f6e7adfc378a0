// Writing a blueprint's volumes to their files.

#ifndef TFMT_IO_DRAFT_VOLUME_FILES_H_
#define TFMT_IO_DRAFT_VOLUME_FILES_H_

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "io/draft/blueprint.h"
#include "io/system/page_writer.h"

namespace tfmt {

// Whoever computes a part writes only its whole pages, since machines that write to one page of a
// shared file may undo each other's bytes. One thread of one process writes all the edges.
struct FinishedPart {
  struct Edge {
    int64_t offset;
    std::string bytes;
  };

  size_t number;
  std::vector<uint64_t> notes = {};
  std::vector<Edge> edges = {};
};

// The files that hold the volumes. Many threads may use it.
class VolumeFiles {
 public:
  using Opener = std::function<absl::StatusOr<Descriptor>(size_t volume, size_t file)>;

  // Errors name `label`, which is empty if nothing is written. The blueprint must outlive this
  // object.
  VolumeFiles(const Blueprint& blueprint, std::string label, Opener open)
      : blueprint_(blueprint), label_(std::move(label)), open_(std::move(open)) {}

  const Blueprint& blueprint() const { return blueprint_; }
  const std::string& label() const { return label_; }

  absl::Status PutPages(size_t volume, int64_t offset, const std::byte* data, int64_t size) const;
  absl::Status PutEdges(const FinishedPart& part) const;
  // Syncs the files that were written since the last call.
  absl::Status Sync() const;

 private:
  absl::Status Put(size_t volume, int64_t offset, const std::byte* data, int64_t size,
                   decltype(&WriteBytes) write) const;
  // A small output stays in the page cache, from which it can be read back quickly.
  bool IsDirect() const { return blueprint_.cost() > WindowBytes() / 4; }

  const Blueprint& blueprint_;
  std::string label_;
  Opener open_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<size_t, size_t>> written_;
};

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_VOLUME_FILES_H_
