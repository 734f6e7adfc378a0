// Asking oneDNN how a file's tensors should be stored.

#include <map>

#include "convert/rule_index.h"
#include "interop/onednn/support.h"
#include "interop/onednn/weight_use.h"

namespace tfmt::onednn {
namespace {

// What a tensor is taken to be when no rule says.
WeightUse AssumedUse(const Layout& layout) {
  const bool weights = (IsFloat(layout.dtype()) || layout.dtype() == DType::kS8) &&
                       layout.element_count() > 0 && (layout.rank() == 4 || layout.rank() == 2);
  if (!weights) return {};
  return {Problem{layout.rank() == 4 ? Problem::Kind::kConvolution : Problem::Kind::kInnerProduct}};
}

bool IsPlainTensor(const StoredTensor& stored) {
  return stored.kind == StoredTensor::Kind::kTensor && !stored.unknown;
}

bool BareRuleSuits(const WeightUse& use, const StoredTensor& stored) {
  return IsPlainTensor(stored) && AssumedUse(stored.layout).problem &&
         (!use.problem ||
          (use.problem->kind == Problem::Kind::kConvolution) == (stored.layout.rank() == 4));
}

class OneDnnChooser final : public LayoutChooser {
 public:
  OneDnnChooser(std::vector<Rule> rules, std::vector<WeightUse> uses)
      : rules_(std::move(rules)), uses_(std::move(uses)) {}

  absl::StatusOr<std::string> Start(const Archive& input) override {
    const std::vector<std::string>& names = input.names();
    numbers_.clear();
    for (size_t i = 0; i < names.size(); ++i) numbers_.emplace(names[i], i);
    TFMT_ASSIGN_OR_RETURN(index_, RuleIndex::Create("op", rules_, names));
    TFMT_RETURN_IF_ERROR(index_.CheckBareRules(
        [&](size_t rule, size_t tensor) {
          return BareRuleSuits(uses_[rule], *input.Describe(names[tensor]));
        },
        "weights of rank 4 for conv, and of rank 2 for the others"));
    return Platform();
  }

  absl::StatusOr<Packing> Choose(const Archive& input, const std::string& name) override {
    TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, input.Describe(name));
    if (!numbers_.contains(name))
      return absl::FailedPreconditionError("call Start with this archive first");
    if (!IsPlainTensor(stored)) return Packing{};
    const Layout& layout = stored.layout;
    const std::optional<size_t> rule = index_.Winner(
        numbers_[name], [&](size_t bare) { return BareRuleSuits(uses_[bare], stored); });
    if (layout.is_encoded())
      return Packing{.note = "left unpacked: oneDNN reads no encoded weights"};
    if (!rule && BitWidth(layout.dtype()) < 8) {
      return Packing{.note = Cat("left unpacked: tfmt packs no ", layout.dtype(), " weights")};
    }
    const WeightUse use = rule ? uses_[*rule] : AssumedUse(layout);
    if (!use.problem) return Packing{};
    TFMT_ASSIGN_OR_RETURN(const Wish wish,
                          use.exact ? ForProblem(*use.problem, layout)
                                    : ForAnySize(use.problem->kind, layout, rule.has_value()));
    if (!wish.desc) return Packing{.note = wish.note};
    TFMT_ASSIGN_OR_RETURN(Packing packing,
                          PackingFor(layout, *wish.desc, [&] { return input.Get(name); }));
    packing.note = wish.note;
    return packing;
  }

 private:
  struct Wish {
    std::optional<Desc> desc;  // Absent if the tensor stays as it is.
    std::string note;
  };

  static absl::StatusOr<Wish> ForProblem(const Problem& problem, const Layout& layout) {
    TFMT_ASSIGN_OR_RETURN(const dnnl::primitive_desc primitive,
                          AskForWeights(problem, layout.dtype(), layout.shape(), CpuEngine()));
    return Wish{primitive.weights_desc(0), Cat("packed for the stated ", KindName(problem.kind),
                                               " (", primitive.impl_info_str(), ")")};
  }

  absl::StatusOr<Wish> ForAnySize(Problem::Kind kind, const Layout& layout, bool stated) {
    const std::string key = Cat(KindName(kind), layout.dtype(), layout.shape());
    if (!portable_.contains(key))
      portable_[key] = PortableLayout(kind, layout.dtype(), layout.shape());
    const absl::StatusOr<Layout>& portable = portable_[key];
    if (absl::IsNotFound(portable.status()) || !ToDataType(layout.dtype()).ok()) {
      return Wish{{},
                  Cat("left unpacked: there is no JIT ", KindName(kind), " for ", layout.dtype())};
    }
    TFMT_RETURN_IF_ERROR(portable.status());
    TFMT_ASSIGN_OR_RETURN(const Desc desc, ToDesc(*portable));
    return Wish{desc, stated ? Cat("packed for any ", KindName(kind))
                      : kind == Problem::Kind::kConvolution
                          ? "of rank 4, assumed to be a convolution's, packed for any input size"
                          : "of rank 2, assumed to be an inner product's, packed for any batch"};
  }

  std::vector<Rule> rules_;
  std::vector<WeightUse> uses_;  // One per rule.
  RuleIndex index_;
  std::unordered_map<std::string, size_t> numbers_;
  std::map<std::string, absl::StatusOr<Layout>> portable_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateLayoutChooser(
    const std::vector<Rule>& operations) {
  TFMT_ASSIGN_OR_RETURN(std::vector<WeightUse> uses, ParseValues("op", operations, ParseWeightUse));
  return std::make_unique<OneDnnChooser>(operations, std::move(uses));
}

}  // namespace tfmt::onednn
