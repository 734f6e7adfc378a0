// The built-in kinds. The registry calls these, so a static link cannot drop them.

#ifndef TFMT_FORMATS_BUILTIN_H_
#define TFMT_FORMATS_BUILTIN_H_

#include "formats/tag.h"
#include "tfmt/format.h"

namespace tfmt {

FormatKind BlockedKind();
FormatKind Image2DKind();
FormatKind LowbitKind();

// Refuses a name that RegisterFormatKind would refuse.
absl::Status CheckNewKindName(const std::string& name);

// The same as FormatOfTag, without the way through the registry.
Format InternTag(Tag tag);

}  // namespace tfmt

#endif  // TFMT_FORMATS_BUILTIN_H_
