// The format of a layout in a file, where the program lacks its kind.

#ifndef TFMT_IO_TFMT_STORED_FORMAT_H_
#define TFMT_IO_TFMT_STORED_FORMAT_H_

#include "io/tfmt/layout_codec.h"

namespace tfmt {

// Returns a format that stands in for a kind that is not registered. It knows one lowering, `map`,
// so a tensor keeps its format's name, and is saved again as it was.
Format StandInFormat(const fbs::Layout& table, const IndexMap& map);

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_STORED_FORMAT_H_
