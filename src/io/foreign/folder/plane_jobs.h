// The jobs that write each plane of an encoded tensor as an array of its own.
//
// Some rows of a tensor are a run of bytes in each row-major plane, and some columns are one in
// each column-major plane. So a large tensor is encoded and written a few megabytes at a time.

#ifndef TFMT_IO_FOREIGN_FOLDER_PLANE_JOBS_H_
#define TFMT_IO_FOREIGN_FOLDER_PLANE_JOBS_H_

#include "io/foreign/export.h"

namespace tfmt {

// `offsets` has one for each plane. Both must outlive the blueprint. The jobs make the notes that
// FolderArrays::AddJobs describes.
void AddPlaneJobs(const Export& tensor, absl::Span<const int64_t> offsets, Blueprint& blueprint);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_PLANE_JOBS_H_
