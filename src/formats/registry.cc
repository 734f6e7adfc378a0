// Kinds by name.

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/table_lock.h"
#include "encoding/built_in/kinds.h"
#include "encoding/encoding.h"
#include "formats/builtin.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

FormatKind KindWithoutParams(std::string name, std::string summary,
                             std::vector<std::string> examples,
                             std::unique_ptr<TensorFormat> (*make)()) {
  auto factory =
      [name, make](const FormatParams& params) -> absl::StatusOr<std::unique_ptr<TensorFormat>> {
    TFMT_RETURN_IF_ERROR(CheckParamNames(name, params, {}));
    return make();
  };
  return {std::move(name), std::move(summary), std::move(examples), std::move(factory)};
}

bool IsKindName(std::string_view name) {
  return !name.empty() && absl::ascii_islower(name[0]) &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
         });
}

struct Registry {
  std::vector<FormatKind> kinds = {
      KindWithoutParams("strided", "any rank and any strides; row-major when contiguous",
                        {"strided", "default"}, NewStridedFormat),
      BlockedKind(), Image2DKind(), LowbitKind(),
      KindWithoutParams("mapped", "a view that no other format spells", {}, NewMappedFormat)};
  size_t built_in = 0;  // How many of the kinds are tfmt's own. They come first.

  Registry() {
    for (const auto list : {GgmlKinds, GgmlRepackKinds, PlanarKinds, KernelKinds}) {
      for (FormatKind& kind : list()) kinds.push_back(std::move(kind));
    }
    built_in = kinds.size();
  }

  const FormatKind* Find(std::string_view name) const {
    const auto named = [&](const FormatKind& kind) { return kind.name == name; };
    const auto kind = std::find_if(kinds.begin(), kinds.end(), named);
    return kind == kinds.end() ? nullptr : &*kind;
  }

  absl::Status CheckNewName(const std::string& name) const {
    if (!IsKindName(name)) {
      return Invalid("the name ", Quoted(name),
                     " must start with a letter, and have only lower-case letters, digits and '_'");
    }
    if (Find(name) == nullptr && name != "default" && !ParseTag(name).ok()) return absl::OkStatus();
    return absl::AlreadyExistsError(Cat("the name ", Quoted(name), " is already a format"));
  }
};

Registry& TheRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

}  // namespace

absl::Status CheckNewKindName(const std::string& name) {
  const Registry& registry = TheRegistry();
  const auto lock = LockTables();
  return registry.CheckNewName(name);
}

absl::Status RegisterFormatKind(FormatKind kind) {
  Registry& registry = TheRegistry();
  const auto lock = LockTables();
  TFMT_RETURN_IF_ERROR(registry.CheckNewName(kind.name));
  if (!kind.factory) return Invalid("the kind ", Quoted(kind.name), " has no factory function");
  registry.kinds.push_back(std::move(kind));
  return absl::OkStatus();
}

std::vector<FormatKind> FormatKinds() {
  Registry& registry = TheRegistry();
  const auto lock = LockTables();
  return registry.kinds;
}

absl::StatusOr<Format> MakeFormat(std::string_view kind, const FormatParams& params) {
  decltype(FormatKind::factory) factory;
  const std::string lower_case = LowerCase(kind);
  {
    Registry& registry = TheRegistry();
    const auto lock = LockTables();
    // ggml writes the names of its types in capitals.
    const FormatKind* found = registry.Find(lower_case);
    if (found == nullptr) return absl::NotFoundError(Cat("unknown format ", Quoted(kind)));
    kind = lower_case;
    factory = found->factory;
  }
  // Outside the lock: a factory may parse other formats.
  std::unique_ptr<TensorFormat> format;
  try {
    TFMT_ASSIGN_OR_RETURN(format, factory(params));
  } catch (const std::exception& error) {
    return Invalid("the factory of ", Quoted(kind), " refused its parameters: ", error.what());
  }
  if (format == nullptr || format->kind() != kind) {
    return absl::InternalError(Cat("the factory of ", Quoted(kind), " made another kind"));
  }
  return InternFormat(std::move(format));
}

absl::StatusOr<Format> BuiltInEncoding(std::string_view kind, const FormatParams& params) {
  // Making one parses its description, and a conversion asks several times for each tensor.
  static auto& known = *new std::map<std::pair<std::string, FormatParams>, Format>;
  const std::pair key(std::string(kind), params);
  if (const auto lock = LockTables(); known.contains(key)) return known[key];
  TFMT_ASSIGN_OR_RETURN(const Format format, MakeFormat(kind, params));
  const Registry& registry = TheRegistry();
  const auto lock = LockTables();
  if (format.is_encoded() &&
      registry.Find(format->kind()) < registry.kinds.data() + registry.built_in)
    return known.emplace(key, format).first->second;  // Format() would take the lock again.
  return absl::NotFoundError(Cat("unknown encoding ", Quoted(kind)));
}

bool IsBuiltInEncoding(Format format) {
  if (!format.is_encoded()) return false;
  const absl::StatusOr<Format> own = BuiltInEncoding(format->kind(), format->params());
  return own.ok() && (*own == format || SameMeaning(*EncodingOf(*own), *EncodingOf(format)));
}

std::string UnambiguousName(Format format) {
  const bool namesake = BuiltInEncoding(format->kind()).ok() && !IsBuiltInEncoding(format);
  return Cat(format.name(), namesake ? " (which is not the built-in encoding of that name)" : "");
}

absl::Status CheckParamNames(std::string_view kind, const FormatParams& params,
                             std::initializer_list<std::string> known) {
  for (const auto& [key, value] : params) {
    if (std::find(known.begin(), known.end(), key) != known.end()) continue;
    return Invalid(kind, " has no parameter ", Quoted(key), " (it takes ",
                   known.size() == 0 ? "none" : absl::StrJoin(known, ", "), ")",
                   Suggestion(key, known));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> IntegerParam(std::string_view kind, const FormatParams& params,
                                     const std::string& key, int64_t low, int64_t high) {
  const auto param = params.find(key);
  if (param == params.end()) return Invalid(kind, " needs the parameter ", key);
  const std::optional<int64_t> value = ParseInteger(param->second);
  if (value && *value >= low && *value <= high) return *value;
  return Invalid(kind, " needs ", key, " to be a whole number from ", low, " to ", high, ", not ",
                 Quoted(param->second));
}

}  // namespace tfmt
