#include "cli/packer.h"

#include <map>

#include "cli/child.h"
#include "cli/terminal.h"
#include "io/system/source.h"

namespace tfmt::cli {
namespace {

using Kind = onednn::Problem::Kind;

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
    if (rule == nullptr && BitWidth(layout.dtype()) < 8)
      ++counts_[Cat("left unpacked: tfmt packs no ", layout.dtype(), " weights")];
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

// Sends the platform, then for each tensor a layout, a key and opaque bytes, and then the notes.
absl::Status AskOneDnn(const Archive& input, const std::string& target, Rules<WeightUse> rules,
                       const SendRecord& send) {
  TFMT_RETURN_IF_ERROR(ChooseIsa(target));
  TFMT_RETURN_IF_ERROR(send(onednn::Platform()));
  Packer packer;
  const auto pack = [&](const std::string& name) -> absl::StatusOr<onednn::Packing> {
    const StoredTensor stored = *input.Describe(name);
    const Layout& layout = stored.layout;
    if (stored.kind != StoredTensor::Kind::kTensor) return onednn::Packing{};
    const WeightUse* rule = rules.Find(name, [&](const WeightUse& use) {
      return Assume(layout).problem &&
             (!use.problem || (use.problem->kind == Kind::kConvolution) == (layout.rank() == 4));
    });
    TFMT_ASSIGN_OR_RETURN(const std::optional<dnnl::memory::desc> wanted,
                          packer.Choose(layout, rule));
    if (!wanted) return onednn::Packing{};
    return onednn::PackingFor(layout, *wanted, [&] { return input.Get(name); });
  };
  for (const std::string& name : input.names()) {
    TFMT_ASSIGN_OR_RETURN(const onednn::Packing packing,
                          Within(Cat("tensor ", Quoted(name)), pack(name)));
    TFMT_RETURN_IF_ERROR(send(packing.layout ? SerializeLayout(*packing.layout) : ""));
    TFMT_RETURN_IF_ERROR(send(packing.opaque_key));
    TFMT_RETURN_IF_ERROR(send(TextOf(packing.opaque)));
  }
  for (const std::string& note : packer.Report()) TFMT_RETURN_IF_ERROR(send(note));
  return rules.CheckAllUsed(input.names(), "weights of rank 4 for conv, else 2");
}

}  // namespace

absl::Status ChooseIsa(const std::string& target) {
  const std::vector<std::string_view> parts = SplitText(target, ':');
  if (LowerCase(parts[0]) != "onednn" || parts.size() > 2) {
    return Usage("--for", Invalid(Quoted(target), " is not onednn or onednn:ISA"));
  }
  if (parts.size() == 1) return absl::OkStatus();
  const absl::Status status = onednn::SetIsa(parts[1]);
  return absl::IsInvalidArgument(status) ? Usage("--for", status) : status;
}

absl::StatusOr<PackPlan> PlanPacking(const Archive& input, const std::string& target,
                                     const Rules<WeightUse>& rules, const std::string& scratch) {
  TFMT_ASSIGN_OR_RETURN(const Records records, RunInChild(scratch, [&](const SendRecord& send) {
                          return AskOneDnn(input, target, rules, send);
                        }));
  auto record = records.list.begin();
  PackPlan plan = {std::string(*record++), {}, {}};
  plan.packings.resize(input.names().size());
  for (onednn::Packing& packing : plan.packings) {
    if (!record[0].empty()) {
      TFMT_ASSIGN_OR_RETURN(packing.layout, DeserializeLayout(record[0]));
    }
    packing.opaque_key = record[1];
    packing.opaque = Storage::BorrowReadOnly(record[2].data(), std::ssize(record[2]));
    packing.opaque.owner = records.memory.owner;
    record += 3;
  }
  plan.notes.assign(record, records.list.end());
  return plan;
}

}  // namespace tfmt::cli
