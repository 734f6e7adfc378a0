#include "bench/engine/case.h"

#include <simdjson.h>

#include <fstream>

#include "core/status.h"

namespace tfmt::bench {
namespace {

using simdjson::dom::element;

absl::StatusOr<Layout> ReadOperand(element operand, element whole) {
  const element shape_owner = operand["shape"].error() == simdjson::SUCCESS ? operand : whole;
  Dims shape;
  for (const element extent : simdjson::dom::array(shape_owner["shape"])) {
    shape.push_back(int64_t{extent});
  }
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(std::string_view(operand["dtype"])));
  TFMT_ASSIGN_OR_RETURN(const Format format, ParseFormat(std::string_view(operand["format"])));
  return Layout::Create(dtype, shape, format);
}

absl::StatusOr<Case> ReadCase(const std::string& line) try {
  simdjson::dom::parser parser;
  const element json = parser.parse(line);
  TFMT_ASSIGN_OR_RETURN(Layout output, ReadOperand(json["output"], json));
  Case result = {std::string(std::string_view(json["name"])), {}, std::move(output)};
  for (const element operand : simdjson::dom::array(json["inputs"])) {
    TFMT_ASSIGN_OR_RETURN(Layout input, ReadOperand(operand, json));
    result.inputs.push_back(std::move(input));
  }
  const std::string_view op = json["op"];
  if ((op != "reorder" && op != "add") || result.inputs.size() != (op == "add" ? 2 : 1)) {
    return Invalid("op must be 'reorder', with one input, or 'add', with two");
  }
  return result;
} catch (const simdjson::simdjson_error& error) {
  return Invalid("a case needs name, op, shape, inputs and output: ", error.what());
}

}  // namespace

int64_t Case::Traffic() const {
  int64_t bytes = output.size_bytes();
  for (const Layout& input : inputs) bytes += input.size_bytes();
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
