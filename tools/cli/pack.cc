// tfmt pack.

#include <map>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/operation.h"
#include "cli/terminal.h"
#include "interop/onednn/support.h"
#include "io/safetensors.h"

namespace tfmt::cli {
namespace {

using Kind = onednn::Problem::Kind;

absl::Status ChooseIsa(const std::string& target) {
  const std::vector<std::string_view> parts = SplitText(target, ':');
  if (LowerCase(parts[0]) != "onednn" || parts.size() > 2) {
    return Usage("--for", Invalid(Quoted(target), " is not onednn or onednn:ISA"));
  }
  if (parts.size() == 1) return absl::OkStatus();
  const absl::Status status = onednn::SetIsa(parts[1]);
  return absl::IsInvalidArgument(status) ? Usage("--for", status) : status;
}

// What a tensor is taken to be when no rule says.
WeightUse Assume(const Layout& layout) {
  const bool weights = (IsFloat(layout.dtype()) || layout.dtype() == DType::kS8) &&
                       layout.element_count() > 0 && (layout.rank() == 4 || layout.rank() == 2);
  if (!weights) return {};
  return {onednn::Problem{layout.rank() == 4 ? Kind::kConvolution : Kind::kInnerProduct}};
}

// Decides how tensors are stored, and keeps count for the report.
class Packer {
 public:
  // Nothing if the tensor stays as it is.
  absl::StatusOr<std::optional<dnnl::memory::desc>> Choose(const Layout& layout,
                                                           const WeightUse* rule) {
    const WeightUse use = rule != nullptr ? *rule : Assume(layout);
    if (!use.problem) return std::nullopt;
    const Kind kind = use.problem->kind;
    if (use.exact) {
      TFMT_ASSIGN_OR_RETURN(
          const dnnl::primitive_desc primitive,
          onednn::AskForWeights(*use.problem, layout.dtype(), layout.shape(), onednn::CpuEngine()));
      ++counts_[Cat("packed for the stated ", KindName(kind), " (", primitive.impl_info_str(),
                    ")")];
      return primitive.weights_desc(0);
    }
    const std::string key = Cat(KindName(kind), layout.dtype(), layout.shape());
    if (!portable_.contains(key)) {
      portable_[key] = onednn::PortableLayout(kind, layout.dtype(), layout.shape());
    }
    const absl::StatusOr<Layout>& portable = portable_[key];
    if (absl::IsNotFound(portable.status())) {
      ++counts_[Cat("left unpacked: there is no JIT ", KindName(kind), " for ", layout.dtype())];
      return std::nullopt;
    }
    TFMT_RETURN_IF_ERROR(portable.status());
    ++counts_[rule != nullptr ? Cat("packed for any ", KindName(kind))
              : kind == Kind::kConvolution
                  ? "of rank 4, assumed to be a convolution's, packed for any input size"
                  : "of rank 2, assumed to be an inner product's, packed for any batch"];
    return onednn::ToDesc(*portable);
  }

  std::vector<std::string> Report() const {
    std::vector<std::string> lines;
    for (const auto& [what, count] : counts_) {
      lines.push_back(Cat(CountText(count, "tensor"), " ", what));
    }
    return lines;
  }

 private:
  std::map<std::string, absl::StatusOr<Layout>> portable_;
  std::map<std::string, int64_t> counts_;
};

using Choices = std::vector<std::optional<dnnl::memory::desc>>;

absl::Status WritePacked(const Archive& input, const Choices& choices, const std::string& path) {
  Progress progress("packing", TotalBytes(input));
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, input.metadata()));
  for (size_t i = 0; i < choices.size(); ++i) {
    const std::string& name = input.names()[i];
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor, input.Get(name));
    TFMT_RETURN_IF_ERROR(choices[i] ? onednn::AddWeights(writer, name, tensor, *choices[i])
                                    : writer.Add(name, tensor));
    progress.Advance(input.Describe(name)->size_bytes);
  }
  return writer.Commit();
}

}  // namespace

absl::Status Pack(const Arguments& arguments) {
  TFMT_RETURN_IF_ERROR(ChooseIsa(arguments.target));
  TFMT_ASSIGN_OR_RETURN(auto rules,
                        Rules<WeightUse>::Parse("--op", arguments.op_rules, ParseWeightUse));
  if (HasSafetensorsExtension(arguments.output)) {
    return Usage("OUT", Invalid("safetensors cannot hold packed weights; write a .tfmt file"));
  }
  TFMT_ASSIGN_OR_RETURN(const Archive input, Archive::Open(arguments.input));
  Packer packer;
  Choices choices;
  for (const std::string& name : input.names()) {
    const Layout layout = input.Describe(name)->layout;
    const WeightUse* rule = rules.Find(name, [&](const WeightUse& use) {
      return Assume(layout).problem &&
             (!use.problem || (use.problem->kind == Kind::kConvolution) == (layout.rank() == 4));
    });
    TFMT_ASSIGN_OR_RETURN(choices.emplace_back(),
                          Within(Cat("tensor ", Quoted(name)), packer.Choose(layout, rule)));
  }
  TFMT_RETURN_IF_ERROR(rules.CheckAllUsed(input.names(), "weights of rank 4 for conv, else 2"));
  TFMT_RETURN_IF_ERROR(WritePacked(input, choices, arguments.output));
  const std::vector<std::string> report = packer.Report();
  if (!arguments.json) {
    PrintLine(Cat("for ", onednn::Platform(), " (--op states what a tensor is for):"));
    for (const std::string& line : report) PrintLine("  " + line);
    if (report.empty()) PrintLine("  no tensor looks like weights");
  }
  return ReportWritten(arguments.output, arguments.json,
                       {{"platforms", Json::List({Json(onednn::Platform())})},
                        {"notes", Json::List({report.begin(), report.end()})}});
}

}  // namespace tfmt::cli
