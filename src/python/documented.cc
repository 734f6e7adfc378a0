#include "python/documented.h"

namespace tfmt::python {

const char* Docstring(std::string_view name) {
  static constexpr std::pair<std::string_view, const char*> kDocstrings[] = {
#include "docstrings.inc"  // docstrings.py writes it, for each module.
      {"", ""}};
  for (const auto& [known, text] : kDocstrings) {
    if (known == name) return text;
  }
  return "";
}

}  // namespace tfmt::python
