#include "graph/ops/constants.h"

#include <algorithm>

#include "encoding/encoding.h"
#include "graph/ops/choices.h"
#include "graph/ops/rewriter.h"
#include "layout/intern.h"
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

// Whether the format takes every axis but the last two for a batch.
bool BatchesMatrices(Format format) {
  const Encoding* encoding = EncodingOf(format);
  return encoding != nullptr && encoding->axes.empty() && !encoding->flat;
}

// `format` for one matrix. `roles` has an n for each axis of its rows, and a k for the others.
Format AsOneMatrix(Format format, const std::string& roles) {
  Encoding encoding = *EncodingOf(format);
  for (int axis = 0; axis < std::ssize(roles); ++axis)
    (roles[axis] == 'n' ? encoding.axes.rows : encoding.axes.columns).push_back(axis);
  if (!CompleteEncoding(encoding).ok()) return format;
  FormatParams params = format->params();
  params["matrix"] = roles;
  return InternFormat(NewEncodedFormat(format->kind(), std::move(params), std::move(encoding)));
}

// Only a target knows the axes of its own operator. But a batch that is mostly padding, where one
// matrix would not be, is not what it wants.
absl::Status CheckBatchIsMeant(DimSpan shape, Format format) {
  if (shape.size() < 3 || !BatchesMatrices(format)) return absl::OkStatus();
  const absl::StatusOr<Layout> batch = Layout::Create(DType::kF32, shape, format);
  const absl::StatusOr<Layout> matrix =
      Layout::Create(DType::kF32, {shape[0], ProductOf(shape.subspan(1))}, format);
  if (!batch.ok() || !matrix.ok() || batch->size_bytes() <= 4 * matrix->size_bytes())
    return absl::OkStatus();
  return Invalid(format.name(), " would take the shape ", shape,
                 " for a batch of matrices, and pad those to ", SizeText(batch->size_bytes()),
                 "; name the axes in its description, as in 'matrix n(0) k(1 2 3)'");
}

absl::StatusOr<Tensor> ExactlyEncoded(const Tensor& tensor, Format format) {
  if (tensor.format() != format) TFMT_RETURN_IF_ERROR(CheckBatchIsMeant(tensor.shape(), format));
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

std::optional<Format> InputFormatOf(const Graph& graph, const Node& node, const Choice& choice,
                                    size_t input) {
  const std::optional<Format> format = choice.inputs[input];
  const bool convolves =
      node.op.starts_with("Conv") && OpOf(graph, node) != nullptr && choice.op.empty();
  if (!convolves || input != 1 || !format || !BatchesMatrices(*format)) return format;
  const int rank = graph.value(node.inputs[0]).layout->rank();
  std::string roles(graph.value(node.inputs[1]).layout->rank() - rank, 'n');  // The groups, if any.
  roles += node.op == "Conv" ? "nk" : "kn";
  return AsOneMatrix(*format, roles.append(rank - 2, 'k'));
}

absl::StatusOr<Constants> ConstantsFor(const Graph& graph, const Node& node, const Choice& choice) {
  const Constants given = GivenConstants(graph, node);
  TFMT_ASSIGN_OR_RETURN(const Constants rewritten, Rewritten(given, choice));
  const auto source_of = [&](size_t i) { return rewritten[i] ? rewritten[i] : given[i]; };
  Constants made = rewritten;
  for (size_t i = 0; i < made.size(); ++i) {
    const std::optional<Format> format = InputFormatOf(graph, node, choice, i);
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
