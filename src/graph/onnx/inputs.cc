#include "graph/onnx/inputs.h"

#include <set>

#include "graph/onnx/tensors.h"

namespace tfmt::graph {
namespace {

using ::onnx::ValueInfoProto;

const auto& DimsOf(const ValueInfoProto& info) { return info.type().tensor_type().shape().dim(); }

std::vector<std::string> SymbolsOf(const ValueInfoProto& input) {
  std::vector<std::string> symbols;
  for (const auto& dim : DimsOf(input)) {
    const bool named = !dim.dim_param().empty() && dim.dim_param() != "?";
    symbols.push_back(dim.dim_value() > 0
                          ? ""
                          : Utf8(named ? dim.dim_param() : Cat(input.name(), ".", symbols.size())));
  }
  return symbols;
}

absl::Status CheckExtents(const SymbolExtents& extents, const std::set<std::string>& symbols) {
  for (const auto& [symbol, extent] : extents) {
    if (!symbols.contains(symbol)) {
      std::string known;
      for (const std::string& other : symbols) {
        if (known.size() < 200) known += " " + Quoted(other);
      }
      return Invalid("it has no symbolic dimension ", Quoted(symbol),
                     known.empty() ? "; all of its extents are fixed" : Cat("; it has", known));
    }
    if (extent < 1) return Invalid("the dimension ", Quoted(symbol), " cannot be ", extent);
  }
  return absl::OkStatus();
}

absl::Status AddInput(const ValueInfoProto& input, const SymbolExtents& extents, Shapes shapes,
                      Graph& graph) {
  const auto& type = input.type().tensor_type();
  if (!type.has_shape()) return absl::UnimplementedError("it is not a tensor with a stated rank");
  TFMT_ASSIGN_OR_RETURN(const DType dtype, DTypeOfOnnx(type.elem_type()));
  const std::vector<std::string> symbols = SymbolsOf(input);
  Dims shape;
  for (const std::string& symbol : symbols) {
    if (!symbol.empty() && !extents.contains(symbol)) {
      return Invalid("its dimension ", Quoted(symbol),
                     " needs an extent for planning. Give one in dims, or as in --dim ",
                     Quoted(symbol + "=224"));
    }
    shape.push_back(symbol.empty() ? DimsOf(input)[static_cast<int>(shape.size())].dim_value()
                                   : extents.at(symbol));
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, shape));
  return graph
      .AddInput(Utf8(input.name()), layout,
                shapes == Shapes::kFixed ? std::vector<std::string>() : symbols)
      .status();
}

}  // namespace

absl::Status AddInputs(absl::Span<const ValueInfoProto* const> inputs, int64_t empty_batch,
                       Shapes shapes, SymbolExtents& extents, Graph& graph) {
  std::set<std::string> all_symbols;
  SymbolExtents defaults;
  for (const ValueInfoProto* input : inputs) {
    const std::vector<std::string> symbols = SymbolsOf(*input);
    for (int axis = 0; axis < std::ssize(symbols); ++axis) {
      if (symbols[axis].empty()) continue;
      all_symbols.insert(symbols[axis]);
      const auto& dim = DimsOf(*input)[axis];
      const bool zero = dim.has_dim_value() && dim.dim_value() == 0;
      if (zero || axis == 0) defaults[symbols[axis]] = !zero ? 1 : axis == 0 ? empty_batch : 0;
    }
  }
  TFMT_RETURN_IF_ERROR(CheckExtents(extents, all_symbols));
  extents.merge(defaults);
  for (const ValueInfoProto* input : inputs) {
    TFMT_RETURN_IF_ERROR(
        Within(Cat("input ", Quoted(input->name())), AddInput(*input, extents, shapes, graph)));
  }
  return absl::OkStatus();
}

std::optional<Layout> StatedLayout(const ValueInfoProto& info, const SymbolExtents& extents) {
  if (!info.type().tensor_type().has_shape()) return std::nullopt;
  Dims shape;
  for (const auto& dim : DimsOf(info)) {
    const auto found = extents.find(dim.dim_param());
    shape.push_back(dim.has_dim_value()      ? dim.dim_value()
                    : found != extents.end() ? found->second
                                             : -1);
  }
  const absl::StatusOr<DType> dtype = DTypeOfOnnx(info.type().tensor_type().elem_type());
  const absl::StatusOr<Layout> layout = dtype.ok() ? Layout::Create(*dtype, shape) : dtype.status();
  return layout.ok() ? std::optional(*layout) : std::nullopt;
}

}  // namespace tfmt::graph
