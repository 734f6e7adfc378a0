// Encodings as FlatBuffers tables.

#ifndef TFMT_IO_TFMT_ENCODING_CODEC_H_
#define TFMT_IO_TFMT_ENCODING_CODEC_H_

#include "encoding/encoding.h"
#include "layout_generated.h"

namespace tfmt {

flatbuffers::Offset<fbs::Encoding> WriteEncodingTable(flatbuffers::FlatBufferBuilder& builder,
                                                      const Encoding& encoding);

// `table` is part of a verified buffer. The result is complete, and so has been checked.
absl::StatusOr<Encoding> ReadEncodingTable(const fbs::Encoding& table);

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_ENCODING_CODEC_H_
