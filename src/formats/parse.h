// The syntax "name(key=value,...)".

#ifndef TFMT_FORMATS_PARSE_H_
#define TFMT_FORMATS_PARSE_H_

#include <string>
#include <string_view>

#include "tfmt/format.h"

namespace tfmt {

struct Call {
  std::string name;
  FormatParams params;
};

// The brackets may be left out, spaces are ignored, and a value may hold brackets of its own.
absl::StatusOr<Call> ParseCall(std::string_view text);

}  // namespace tfmt

#endif  // TFMT_FORMATS_PARSE_H_
