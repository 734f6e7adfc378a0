// oneDNN's version and instruction set.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "interop/onednn/support.h"

namespace tfmt::onednn {
namespace {

std::string EffectiveIsa() {
  const dnnl::cpu_isa effective = dnnl::get_effective_cpu_isa();
  for (const auto& [name, isa] : Isas()) {
    if (isa == effective) return std::string(name);
  }
  return Cat("isa ", static_cast<int>(effective));
}

}  // namespace

absl::Status SetIsa(std::string_view isa) {
  const std::string wanted = LowerCase(Trim(isa));
  std::vector<std::string> names;
  for (const auto& [name, value] : Isas()) {
    names.emplace_back(name);
    if (name != wanted) continue;
    // oneDNN reports success for an ISA that the CPU lacks.
    const bool in_time = dnnl::set_max_cpu_isa(value) == dnnl::status::success;
    if (dnnl::get_effective_cpu_isa() == value) return absl::OkStatus();
    return absl::FailedPreconditionError(
        in_time ? Cat("this CPU lacks ", name, "; the nearest that it has is ", EffectiveIsa())
                : Cat("oneDNN already runs on ", EffectiveIsa(), " and cannot change to ", name));
  }
  return Invalid("oneDNN has no ISA ", Quoted(isa), " (it has ", absl::StrJoin(names, ", "), ")",
                 Suggestion(wanted, names));
}

std::string Platform() {
  const dnnl::version_t& version = *dnnl::version();
  return Cat("oneDNN ", version.major, ".", version.minor, ".", version.patch, " on ",
             EffectiveIsa());
}

}  // namespace tfmt::onednn
