// Reading a tensor that is stored in pieces.

#ifndef TFMT_IO_ARCHIVE_GATHER_H_
#define TFMT_IO_ARCHIVE_GATHER_H_

#include "io/archive/payload_reader.h"

namespace tfmt {

// The slices of the tensor, in new row-major memory. Reads only the chunks that hold them.
absl::StatusOr<Tensor> GatherPieces(const PayloadReader& payloads, const Catalog::Entry& entry,
                                    absl::Span<const AxisSlice> slices);

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_GATHER_H_
