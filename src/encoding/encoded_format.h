// Encoded formats that take fewer shapes than their descriptions do.

#ifndef TFMT_ENCODING_ENCODED_FORMAT_H_
#define TFMT_ENCODING_ENCODED_FORMAT_H_

#include <functional>

#include "tfmt/encoding.h"

namespace tfmt {

// Refuses a shape for which the owner of a layout uses another description.
using ShapeCheck = std::function<absl::Status(DimSpan shape)>;

// As NewEncodedFormat. `check` may be null.
absl::StatusOr<std::unique_ptr<TensorFormat>> NewCheckedFormat(std::string kind,
                                                               FormatParams params,
                                                               std::string_view description,
                                                               ShapeCheck check);

}  // namespace tfmt

#endif  // TFMT_ENCODING_ENCODED_FORMAT_H_
