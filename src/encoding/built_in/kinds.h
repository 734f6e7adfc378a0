// The built-in encodings. Each is only a description, in the language of docs/encodings.md, and no
// kernel knows its name. This is all of q8_0, which has an f16 scale and then 32 signed bytes:
//
//   tile 1x32 34; field d f16 @0; field q s8 @16 k(32:8); code q; scale d; fit abs_max ...
//
// A kind with parameters, such as gptq(bits=4,group_size=128), writes its description from them. A
// repack such as q4_0_8x8 has a taller tile, and shares the formula of the type that it repacks.

#ifndef TFMT_ENCODING_BUILT_IN_KINDS_H_
#define TFMT_ENCODING_BUILT_IN_KINDS_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfmt/format.h"

namespace tfmt {

// ggml's types, and the orders into which its CPU code repacks them.
std::vector<FormatKind> GgmlKinds();
std::vector<FormatKind> GgmlRepackKinds();
// The layouts that keep codes and scales in arrays of their own, such as gptq.
std::vector<FormatKind> PlanarKinds();
// The layouts that the kernels of other libraries read, such as marlin.
std::vector<FormatKind> KernelKinds();

// The built-in encoding of this name. File types that store only a name or a number mean these. A
// .tfmt file may hold another encoding under such a name, from a release that lacked ours.
absl::StatusOr<Format> BuiltInEncoding(std::string_view kind, const FormatParams& params = {});
bool IsBuiltInEncoding(Format format);
// The format's name for a message. It says so if the format only shares a built-in encoding's name.
std::string UnambiguousName(Format format);

// "q4_0" for "q4_0_8x8", and nothing for a kind that is not a repack.
std::optional<std::string> GgmlTypeOfRepack(std::string_view kind);

// The formula and the fit rule of ggml's type `name`, which its repacks share.
std::string GgmlFormula(std::string_view name);

// As EncodedKind, but the description is made only when the format is.
FormatKind LazyEncodedKind(const std::string& name, std::string summary,
                           std::function<std::string()> describe);

// "table NAME ...;" with `count` values.
std::string TableText(std::string_view name, int count, const std::function<double(int)>& value);

}  // namespace tfmt

#endif  // TFMT_ENCODING_BUILT_IN_KINDS_H_
