// Telling the arrays of a quantization from ordinary tensors, by their names and dtypes alone.

#ifndef TFMT_IO_FOREIGN_FOLDER_BARE_CODES_H_
#define TFMT_IO_FOREIGN_FOLDER_BARE_CODES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/catalog.h"

namespace tfmt {

// Whether the entry is a plain array of integers or of floats of up to 8 bits, as codes are.
bool MayBeCodes(const Catalog::Entry& entry);

// The name of an array that plainly belongs to a quantized layer, such as "up.qweight", or an s8
// "up.weight" beside "up.scales". Looks only at the entries whose numbers are `among`.
std::optional<std::string> FindBareCodes(const Catalog& catalog,
                                         absl::FunctionRef<bool(size_t)> among);
std::optional<std::string> FindBareCodes(const Catalog& catalog);

// What follows the last dot of a name.
std::string_view LeafOf(std::string_view name);

// Whether `leaf` names an array that describes one layer or scales its activations, such as
// input_scale.
bool IsLayerCompanion(std::string_view leaf);
// Whether the entry belongs to the quantization as a whole, as the scales of the cache do.
bool IsModelCompanion(std::string_view name, const Catalog::Entry& entry);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_BARE_CODES_H_
