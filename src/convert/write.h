// Writing the result of a conversion to a file.

#ifndef TFMT_CONVERT_WRITE_H_
#define TFMT_CONVERT_WRITE_H_

#include "convert/conversion.h"
#include "io/archive/tensor_cache.h"

namespace tfmt {

// `loaded` holds tensors that were already converted, by their numbers. They are written as they
// are, since the user may have changed them.
absl::StatusOr<Warnings> WriteConversion(const Conversion& conversion, const std::string& output,
                                         const ConvertOptions& options,
                                         const TensorCache& loaded = {});

}  // namespace tfmt

#endif  // TFMT_CONVERT_WRITE_H_
