#include "bench/engine/case.h"

#include <simdjson.h>

#include <fstream>

#include "base/arithmetic.h"
#include "base/status.h"

namespace tfmt::bench {
namespace {

using simdjson::dom::element;

bool Has(element object, const char* key) { return object[key].error() == simdjson::SUCCESS; }

template <typename T>
std::optional<T> NumberAt(element object, const char* key) {
  return Has(object, key) ? std::optional<T>(int64_t{object[key]}) : std::nullopt;
}

template <typename List>
List NumbersAt(element object, const char* key) {
  List numbers;
  for (const element number : simdjson::dom::array(object[key])) {
    numbers.push_back(int64_t{number});
  }
  return numbers;
}

absl::StatusOr<CaseOperand> ReadOperand(element operand, element whole) {
  const auto shape = NumbersAt<Dims>(Has(operand, "shape") ? operand : whole, "shape");
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(std::string_view(operand["dtype"])));
  TFMT_ASSIGN_OR_RETURN(const Format format, ParseFormat(std::string_view(operand["format"])));
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, shape, format));
  CaseOperand result = {layout, {}, NumberAt<int>(operand, "reversed_axis")};
  if (Has(operand, "axis")) {
    result.scales = {NumberAt<int>(operand, "axis"), NumberAt<int64_t>(operand, "group_size")};
  }
  return result;
}

absl::StatusOr<Case> ReadCase(const std::string& line) try {
  simdjson::dom::parser parser;
  const element json = parser.parse(line);
  const auto text = [&](const char* key) { return std::string(std::string_view(json[key])); };
  TFMT_ASSIGN_OR_RETURN(CaseOperand output, ReadOperand(json["output"], json));
  Case result = {text("name"), Has(json, "family") ? text("family") : "", text("op"), {}, output};
  for (const element operand : simdjson::dom::array(json["inputs"])) {
    TFMT_ASSIGN_OR_RETURN(CaseOperand input, ReadOperand(operand, json));
    result.inputs.push_back(std::move(input));
  }
  if (Has(json, "axes")) result.axes = NumbersAt<std::vector<int>>(json, "axes");
  return result;
} catch (const simdjson::simdjson_error& error) {
  return Invalid("a case needs name, op, shape, inputs and output: ", error.what());
}

int64_t BytesOf(const CaseOperand& operand) {
  const Layout& layout = operand.layout;
  if (!operand.scales) return layout.size_bytes();
  const int64_t extent = layout.shape()[*operand.scales->axis];
  const std::optional<int64_t> size = operand.scales->group_size;
  const int64_t scales = size ? layout.element_count() / extent * CeilDiv(extent, *size) : extent;
  return layout.size_bytes() + scales * 4;
}

}  // namespace

int64_t Case::Traffic() const {
  int64_t bytes = BytesOf(output);
  for (const CaseOperand& input : inputs) bytes += BytesOf(input);
  return bytes;
}

absl::StatusOr<std::vector<Case>> ReadCases(const std::string& path) {
  std::ifstream file(path);
  std::vector<Case> cases;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (++number == 1 && line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (Trim(line).empty()) continue;
    TFMT_ASSIGN_OR_RETURN(Case next, Within(Cat(Quoted(path), ", line ", number), ReadCase(line)));
    cases.push_back(std::move(next));
  }
  if (cases.empty()) return Invalid("cannot read any case from ", Quoted(path));
  return cases;
}

}  // namespace tfmt::bench
