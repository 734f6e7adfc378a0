#include "graph/ops/constants.h"

#include <algorithm>

#include "encoding/encoding.h"
#include "graph/ops/choices.h"
#include "graph/ops/rewriter.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

Constants GivenConstants(const Graph& graph, const Node& node) {
  Constants constants;
  for (const ValueId input : node.inputs) {
    const ValueId id = BehindReorders(graph, input);
    const bool constant = id != kNoValue && IsConstant(graph.value(id));
    constants.push_back(constant ? graph.value(id).data : std::nullopt);
  }
  return constants;
}

absl::StatusOr<Constants> Rewritten(const Constants& given, const Choice& choice) {
  if (!choice.rewrite) return Constants(given.size());
  TFMT_ASSIGN_OR_RETURN(Constants made, choice.rewrite(given));
  if (made.size() != given.size())
    return Invalid("its rewrite must return one entry for each of ", given.size(), " inputs, not ",
                   made.size());
  for (size_t i = 0; i < made.size(); ++i) {
    if (!made[i]) continue;
    if (!given[i]) return Invalid("its rewrite replaces input ", i, ", which is not a constant");
    if (made[i]->shape() != given[i]->shape() && choice.op.empty()) {
      return Invalid("its rewrite turns the shape ", given[i]->shape(), " into ", made[i]->shape(),
                     ", so the node is another operation; name that in the choice's op");
    }
  }
  return made;
}

absl::StatusOr<Tensor> ExactlyEncoded(const Tensor& tensor, Format format) {
  if (tensor.quantization() != nullptr || tensor.layout().is_encoded()) return To(tensor, format);
  if (tensor.dtype() != DType::kF32)
    return Invalid("an encoding has f32 values, and this constant is ", tensor.dtype());
  TFMT_ASSIGN_OR_RETURN(Tensor encoded, To(tensor, format));
  TFMT_ASSIGN_OR_RETURN(const bool exact, AllEqual(encoded, tensor, true));
  if (exact) return encoded;
  return Invalid(format.name(),
                 " would change its values; only a quantized or encoded constant can go "
                 "into it, so quantize the constant first");
}

// Null unless `tensor` has a carried field of that name.
const Encoding::Field* CarriedField(const std::optional<Tensor>& tensor, const std::string& name) {
  const Encoding* encoding = tensor ? EncodingOf(tensor->format()) : nullptr;
  const int number = encoding != nullptr ? encoding->FindField(name) : -1;
  return number >= 0 && encoding->fields[number].carried ? &encoding->fields[number] : nullptr;
}

// The numbers that `source` gives a field, in the shape of the field's `present` ones.
absl::StatusOr<Tensor> NumbersFor(const Encoding::Field& field, const Tensor& present,
                                  const Tensor& source) {
  const bool quantized = source.quantization() != nullptr;
  if (!IsFloat(field.dtype) && IsFloat(source.dtype())) {
    return Invalid("it holds integers, and the input is ", source.dtype(),
                   "; give the field a float type, or quantize the input in a rewrite");
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, quantized&& IsFloat(field.dtype)
                                                  ? To(source, Format(), DType::kF32)
                                                  : source.WithoutQuantization());
  return Reshape(numbers, numbers.layout().element_count() == 1 ? DimSpan() : present.shape());
}

absl::Status FillField(const std::string& name, const Tensor& source, Constants& made) {
  bool found = false;
  for (std::optional<Tensor>& tensor : made) {
    const Encoding::Field* field = CarriedField(tensor, name);
    if (field == nullptr) continue;
    found = true;
    TFMT_ASSIGN_OR_RETURN(const Tensor present, GetField(*tensor, name));
    TFMT_ASSIGN_OR_RETURN(const Tensor numbers, NumbersFor(*field, present, source));
    TFMT_ASSIGN_OR_RETURN(tensor, Copy(*tensor));  // It may still be the old graph's constant.
    TFMT_RETURN_IF_ERROR(SetField(*tensor, name, numbers));
  }
  return found ? absl::OkStatus() : Invalid("none of the choice's encodings carries it");
}

}  // namespace

absl::StatusOr<Constants> ConstantsFor(const Graph& graph, const Node& node, const Choice& choice) {
  const Constants given = GivenConstants(graph, node);
  TFMT_ASSIGN_OR_RETURN(const Constants rewritten, Rewritten(given, choice));
  const auto source_of = [&](size_t i) { return rewritten[i] ? rewritten[i] : given[i]; };
  Constants made = rewritten;
  for (size_t i = 0; i < made.size(); ++i) {
    const std::optional<Format> format = choice.inputs[i];
    if (!format || !given[i] || (!rewritten[i] && !format->is_encoded())) continue;
    const Tensor source = *source_of(i);
    TFMT_ASSIGN_OR_RETURN(made[i], Within(Quoted(graph.value(node.inputs[i]).name),
                                          format->is_encoded() ? ExactlyEncoded(source, *format)
                                                               : To(source, *format)));
  }
  for (const auto& [name, input] : choice.fields) {
    const std::string what = Cat("the field ", Quoted(name), " from input ", input);
    if (input >= given.size() || !given[input])
      return Invalid(what, ": the node has no such constant");
    TFMT_RETURN_IF_ERROR(Within(what, FillField(name, *source_of(input), made)));
  }
  return made;
}

bool HasFieldsFilled(const Graph& graph, const Node& node, const Choice& choice) {
  if (choice.fields.empty()) return true;
  const Constants given = GivenConstants(graph, node);
  const absl::StatusOr<Constants> wanted = ConstantsFor(graph, node, choice);
  if (!wanted.ok()) return false;
  for (size_t i = 0; i < given.size(); ++i) {
    for (const auto& [name, input] : choice.fields) {
      if (CarriedField((*wanted)[i], name) == nullptr) continue;
      const absl::StatusOr<Tensor> present = GetField(*given[i], name);
      const absl::StatusOr<Tensor> filled = GetField(*(*wanted)[i], name);
      if (!present.ok() || !filled.ok() || !AllEqual(*present, *filled, true).value_or(false))
        return false;
    }
  }
  return true;
}

}  // namespace tfmt::graph
