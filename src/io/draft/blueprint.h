// Where every byte of an output's tensors goes, before any is computed.
//
// A "volume" is one file of the output, or all shards of an archive end to end. A "job" computes
// some bytes of one volume: a small tensor, some rows of a large one, or a whole tensor that cannot
// be cut. A "part" is a run of jobs with a few megabytes. Parts depend on nothing but the input, so
// any thread or process may write them, in any order and more than once.

#ifndef TFMT_IO_DRAFT_BLUEPRINT_H_
#define TFMT_IO_DRAFT_BLUEPRINT_H_

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "io/system/source.h"

namespace tfmt {

// The size of a part. It is 4 MB, unless the environment variable TFMT_PART_BYTES gives another.
int64_t PartBytes();
// The most that is begun and not yet synced at any time, unless one job is larger.
inline int64_t WindowBytes() { return 16 * PartBytes(); }

struct InputRange {
  const Source* source;
  int64_t offset;
  int64_t size;
};
using InputRanges = absl::InlinedVector<InputRange, 1>;

// What a job writes to.
class JobOutput {
 public:
  virtual absl::Status Write(int64_t offset, const std::byte* data, int64_t size) = 0;
  // Keeps a number, such as a checksum, for whoever finishes the file.
  virtual void Note(uint64_t number) = 0;

 protected:
  ~JobOutput() = default;
};

struct Job {
  int64_t input_bytes;
  int64_t output_bytes;
  InputRanges reads;  // As far as they are known.
  std::function<absl::Status(JobOutput&)> run;
};

class Blueprint {
 public:
  struct Volume {
    size_t FileCount() const;
    int64_t SizeOfFile(size_t file) const;

    int64_t size;
    std::optional<int64_t> shard_size;  // A multiple of the page size.
  };

  struct Part {
    // What it counts for in the window.
    int64_t cost() const { return std::max(input_bytes, output_bytes); }

    size_t volume;
    std::vector<Job> jobs = {};
    int64_t input_bytes = 0;
    int64_t output_bytes = 0;
  };

  Blueprint();

  // Later jobs write to this volume. Bytes that no job writes are zeros.
  void AddVolume(int64_t size, std::optional<int64_t> shard_size = {});
  // `recipe` has all that the job's bytes and their places depend on, but for the input's bytes.
  void AddJob(Job job, std::string_view recipe);
  // Adds something else that the bytes depend on.
  void DependOn(std::string_view text);
  // Sets the size of the last volume, where that is known only after its jobs.
  void SetVolumeSize(int64_t size);

  const std::vector<Volume>& volumes() const { return volumes_; }
  const std::vector<Part>& parts() const { return parts_; }
  int64_t cost() const { return cost_; }
  bool reads_remotely() const { return reads_remotely_; }
  // Two blueprints with the same fingerprint give the same bytes in the same parts.
  std::string Fingerprint() const;

 private:
  std::vector<Volume> volumes_;
  std::vector<Part> parts_;
  int64_t cost_ = 0;
  bool reads_remotely_ = false;
  uint64_t hash_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_BLUEPRINT_H_
