#include "ops/plan_cache.h"

#include <algorithm>
#include <array>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "cpu/kernels/dispatch.h"
#include "cpu/plan/tuning.h"
#include "cpu/run/operation.h"
#include "encoding/placement.h"

namespace tfmt {
namespace {

// Past these, planning is a small part of the work, or the key would cost as much as the plan.
constexpr int64_t kMostCachedElements = 1 << 20;
constexpr int kDeepestCached = 4;

// All that a plan depends on. Each list starts with its length, so different inputs never agree.
class PlanKey {
 public:
  PlanKey() {
    const Tuning& tuning = CurrentTuning();
    Add(CurrentSimd(), tuning.panel_traffic, tuning.tile_traffic, tuning.stream_traffic,
        tuning.thread_traffic);
  }

  void AddLayout(const Layout& layout) {
    const IndexMap& map = layout.map();
    if (const PlanePlacement* planes = map.placement.get())
      Add(planes->matrices, planes->size.rows, planes->size.columns);
    Add(layout.dtype(), reinterpret_cast<intptr_t>(layout.format().operator->()),
        reinterpret_cast<intptr_t>(map.swizzle), layout.owns_padding(), layout.is_contiguous(),
        map.offset, map.rank(), map.digits.size());
    for (int axis = 0; axis < map.rank(); ++axis) {
      Add(map.shape[axis], map.windows[axis].origin, map.windows[axis].step);
    }
    for (const Digit& digit : map.digits) Add(digit.axis, digit.size, digit.stride);
  }

  void AddNode(const ExprNode& node, absl::Span<const ExprNode* const> tensors) {
    Add(node.kind, node.op, node.dtype, node.operand_dtype, node.number, node.arguments.size(),
        std::find(tensors.begin(), tensors.end(), &node) - tensors.begin());
    for (const Expr& argument : node.arguments) AddNode(ExprNode::Of(argument), tensors);
  }

  template <typename Planned = Plan>
  absl::StatusOr<Planned> FindOr(
      std::type_identity_t<absl::FunctionRef<absl::StatusOr<Planned>()>> create) const {
    struct Entry {
      std::vector<int64_t> key;
      std::optional<Planned> plan;
    };
    if (uncached_) return create();
    constexpr size_t kEntries = 32;
    thread_local std::array<Entry, kEntries> entries;  // The most recently used first.
    auto* found = std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) {
      return std::equal(entry.key.begin(), entry.key.end(), words_.begin(), words_.begin() + size_);
    });
    if (found == entries.end()) {
      TFMT_ASSIGN_OR_RETURN(Planned plan, create());
      *--found = {{words_.begin(), words_.begin() + size_}, std::move(plan)};
    }
    std::rotate(entries.begin(), found, found + 1);
    return *entries[0].plan;
  }

 private:
  template <typename... Words>
  void Add(Words... words) {
    if (size_ + sizeof...(words) <= words_.size()) {
      ((words_[size_++] = static_cast<int64_t>(words)), ...);
    } else {
      uncached_ = true;
    }
  }

  std::array<int64_t, 512> words_;
  size_t size_ = 0;
  bool uncached_ = false;
};

}  // namespace

absl::StatusOr<Layout> CachedLayout(DType dtype, DimSpan shape, Format format) {
  thread_local std::array<std::optional<Layout>, 4> recent;
  thread_local size_t next = 0;
  for (const std::optional<Layout>& layout : recent) {
    if (layout && layout->format() == format && layout->dtype() == dtype &&
        layout->shape() == shape)
      return *layout;
  }
  absl::StatusOr<Layout> layout = Layout::Create(dtype, shape, format);
  if (layout.ok()) recent[next++ % recent.size()] = *layout;
  return layout;
}

absl::StatusOr<Plan> CachedPlan(const Layout& source, const Layout& destination) {
  const auto create = [&] { return Plan::Create(source, destination); };
  if (destination.element_count() > kMostCachedElements) return create();
  PlanKey key;
  key.AddLayout(destination);
  key.AddLayout(source);
  return key.FindOr(create);
}

absl::StatusOr<std::shared_ptr<const Operation>> CachedEncoding(const Layout& source,
                                                                const Layout& destination) {
  using Shared = std::shared_ptr<const Operation>;
  const auto create = [&]() -> absl::StatusOr<Shared> {
    TFMT_ASSIGN_OR_RETURN(
        Operation operation,
        Operation::Create(destination, {source},
                          Program::Casting(source.dtype(), destination.dtype()), true));
    return std::make_shared<Operation>(std::move(operation));
  };
  // A key does not say where planes start.
  const PlanePlacement& planes = *destination.map().placement;
  if (source.is_encoded() || !planes.IsContiguous() || planes.planes[0].offset != 0 ||
      planes.shape != destination.shape())
    return create();
  PlanKey key;
  key.AddLayout(destination);
  key.AddLayout(source);
  return key.FindOr<Shared>(create);
}

absl::StatusOr<Plan> CachedPlan(const Expr& expression, absl::Span<const ExprNode* const> tensors,
                                const Tensor& out) {
  const auto create = [&] { return Plan::Create(expression, out); };
  const ExprNode& root = ExprNode::Of(expression);
  const auto quantized = [](const ExprNode* node) { return node->tensor->quantization(); };
  if (!root.status.ok() || root.depth > kDeepestCached || out.quantization() != nullptr ||
      out.layout().element_count() > kMostCachedElements ||
      std::any_of(tensors.begin(), tensors.end(), quantized)) {
    return create();
  }
  PlanKey key;
  key.AddLayout(out.layout());
  for (const ExprNode* node : tensors) key.AddLayout(node->tensor->layout());
  key.AddNode(root, tensors);
  return key.FindOr(create);
}

}  // namespace tfmt
