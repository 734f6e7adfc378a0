// The built-in kinds. The registry calls these, so a static link cannot drop them.

#ifndef TFMT_FORMATS_BUILTIN_H_
#define TFMT_FORMATS_BUILTIN_H_

#include <initializer_list>

#include "formats/tag.h"
#include "tfmt/format.h"

namespace tfmt {

FormatKind BlockedKind();
FormatKind Image2DKind();
FormatKind LowbitKind();

// The same as FormatOfTag, without the way through the registry.
Format InternTag(Tag tag);

// For factories: refuses a parameter that is not among `known`.
absl::Status CheckParamNames(std::string_view kind, const FormatParams& params,
                             std::initializer_list<std::string> known);

// For factories: the parameter `key` as a number in [low, high].
absl::StatusOr<int64_t> IntegerParam(std::string_view kind, const FormatParams& params,
                                     const std::string& key, int64_t low, int64_t high);

}  // namespace tfmt

#endif  // TFMT_FORMATS_BUILTIN_H_
