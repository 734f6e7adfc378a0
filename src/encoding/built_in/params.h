// Kinds of encoding that write their descriptions from parameters.

#ifndef TFMT_ENCODING_BUILT_IN_PARAMS_H_
#define TFMT_ENCODING_BUILT_IN_PARAMS_H_

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "encoding/encoded_format.h"
#include "tensor/quantization.h"

namespace tfmt {

// Reads a kind's parameters. Bits and sizes always show in a format's name, and the others only if
// they differ from their defaults.
class KindParams {
 public:
  KindParams(std::string kind, const FormatParams& given) : kind_(std::move(kind)), given_(given) {}

  // The first choice is the default.
  std::string Choice(const std::string& key, std::vector<std::string> choices) {
    std::string value = LowerCase(Given(key, choices[0]));
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
      std::sort(choices.begin(), choices.end());
      Fail(kind_, " needs ", key, " to be one of ", absl::StrJoin(choices, ", "), ", not ",
           Quoted(value));
      return choices[0];
    }
    if (value != choices[0]) named_[key] = value;
    return value;
  }

  bool Flag(const std::string& key, bool usual) {
    const std::string text = LowerCase(Given(key, usual ? "true" : "false"));
    const bool value = text == "true" || text == "1";
    if (!value && text != "false" && text != "0") {
      Fail(kind_, " needs ", key, " to be true or false, not ", Quoted(text));
    }
    if (value != usual) named_[key] = value ? "true" : "false";
    return value;
  }

  int64_t Bits(std::vector<std::string> choices) {
    return *ParseInteger(Named("bits", std::move(choices)));
  }

  // The value of a choice that always shows in the name.
  std::string Named(const std::string& key, std::vector<std::string> choices) {
    return named_[key] = Choice(key, std::move(choices));
  }

  int64_t Count(const std::string& key, int64_t usual, int64_t largest) {
    const std::string text = Given(key, Cat(usual));
    int64_t count = ParseInteger(text).value_or(0);
    if (count < 1 || count > largest) {
      Fail(kind_, " needs ", key, " to be a whole number from 1 to ", largest, ", not ",
           Quoted(text));
      count = usual;
    }
    named_[key] = Cat(count);
    return count;
  }

  // -1 stands for a whole axis, and gives "*".
  std::string Size(const std::string& key, int64_t usual) {
    constexpr int64_t kLargest = 8192;
    const std::string text = Given(key, Cat(usual));
    const int64_t size = ParseInteger(text).value_or(0);
    if (size != -1 && (size < 1 || size > kLargest)) {
      Fail(kind_, " needs ", key, " to be a whole number from 1 to ", kLargest,
           ", or -1 for a whole axis, not ", Quoted(text));
    }
    named_[key] = Cat(size);
    return size < 1 ? "*" : Cat(size);
  }

  DType ScaleType(DType usual = DType::kF16, bool or_exponents = false) {
    const std::string text = Given("scale_dtype", Cat(usual));
    const absl::StatusOr<DType> parsed = ParseDType(text);
    const DType dtype = parsed.value_or(usual);
    status_.Update(Within(kind_, parsed.status()));
    if (!or_exponents || dtype != DType::kF8E8M0)
      status_.Update(Within(kind_, CheckScaleDType(dtype)));
    if (dtype != usual) named_["scale_dtype"] = Cat(dtype);
    return dtype;
  }

  void CheckShapesWith(ShapeCheck check) { check_ = std::move(check); }

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    status_.Update(Invalid(parts...));
  }

  absl::StatusOr<std::unique_ptr<TensorFormat>> Finish(const std::string& description) {
    for (const auto& [key, value] : given_) {
      if (std::find(known_.begin(), known_.end(), key) != known_.end()) continue;
      return Invalid(kind_, " has no parameter ", Quoted(key), " (it takes ",
                     absl::StrJoin(known_, ", "), ")", Suggestion(key, known_));
    }
    TFMT_RETURN_IF_ERROR(status_);
    return NewCheckedFormat(kind_, named_, description, check_);
  }

 private:
  std::string Given(const std::string& key, const std::string& usual) {
    known_.push_back(key);
    const auto found = given_.find(key);
    return found == given_.end() ? usual : found->second;
  }

  std::string kind_;
  const FormatParams& given_;
  FormatParams named_;
  std::vector<std::string> known_;
  ShapeCheck check_;
  absl::Status status_;
};

// `examples` are lists of parameters in brackets.
inline FormatKind KindWithParams(const std::string& name, std::string summary,
                                 const std::vector<std::string>& examples,
                                 std::string (*describe)(KindParams&)) {
  FormatKind kind = {name, std::move(summary), {}, [name, describe](const FormatParams& given) {
                       KindParams params(name, given);
                       return params.Finish(describe(params));
                     }};
  for (const std::string& params : examples) kind.examples.push_back(name + params);
  return kind;
}

}  // namespace tfmt

#endif  // TFMT_ENCODING_BUILT_IN_PARAMS_H_
