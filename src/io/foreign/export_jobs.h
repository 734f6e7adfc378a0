// The jobs that write one tensor's bytes.
//
// Take a bf16 matrix of 32,000 rows of 2,048 that becomes q4_0. It is cut into 33 "bands" of about
// 4 MB of input, and each band is a job that reads, checks and quantizes only its own rows. A .tfmt
// file has a checksum for each 256 kB, so there a band starts and ends where a checksum does, and
// computes the two rows at its ends just as its neighbours do.

#ifndef TFMT_IO_FOREIGN_EXPORT_JOBS_H_
#define TFMT_IO_FOREIGN_EXPORT_JOBS_H_

#include <vector>

#include "io/foreign/export.h"

namespace tfmt {

// What a job notes of the bytes that it writes.
enum class Digest {
  kNone,
  kChunks,  // The checksum of each chunk, as a .tfmt file has them.
  kCrc,     // Their CRC-32, and then their number.
};

struct ArrayPlace {
  int64_t offset;
  int64_t padding = 0;  // The zeros after it. Writing those joins it to the next array.
  Digest digest = Digest::kNone;
};

// Adds the jobs that write `tensor`, which must outlive the blueprint.
void AddArrayJobs(const Export& tensor, ArrayPlace place, Blueprint& blueprint);

// Writes all bytes of `slabs`.
absl::Status WriteArray(Slabs slabs, ArrayPlace place, JobOutput& output);

// The bands in which a tensor can be read and written. There are none if it is small, or can only
// be written whole.
std::vector<Rows> BandsOf(const Export& tensor);

// Adds a job that reads these rows of `tensor`, or all of it. `where` has the places that it
// writes.
void AddJobFor(const Export& tensor, std::optional<Rows> rows, int64_t output_bytes,
               std::string_view where, std::function<absl::Status(JobOutput&)> run,
               Blueprint& blueprint);

// Names the tensor, and the rows from which the indices in a message count, before an error.
absl::Status WithinTensor(const Export& tensor, std::optional<Rows> rows,
                          const absl::Status& status);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_EXPORT_JOBS_H_
