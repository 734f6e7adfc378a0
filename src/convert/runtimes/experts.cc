#include "convert/runtimes/experts.h"

#include <algorithm>

#include "base/status.h"
#include "convert/output.h"
#include "io/foreign/folder/folder.h"
#include "tfmt/concatenate.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

constexpr ExpertFusion kExpertFusions[] = {
    {"llama4 llama4_text", ".experts.gate_up_proj", ".experts.down_proj", true},
    {"qwen3_5_moe", ".experts.gate_up_proj", ".experts.down_proj", false},
    {"granitemoe granitemoehybrid", ".input_linear.weight", ".output_linear.weight", false}};

// The values of an expert that becomes part of a larger tensor.
struct ExpertValues {
  absl::StatusOr<Tensor> Load() const { return load ? load() : ValuesOrBytes(archive, source); }
  void Release() const { ReleasePages(archive, source); }

  Archive archive;
  std::string source;
  std::function<absl::StatusOr<Tensor>()> load;  // As in Decision.
};

bool IsFusedTensor(const ExpertFusion& fusion, std::string_view name, DimSpan shape) {
  return shape.size() == 3 && (name.ends_with(fusion.gate_up) || name.ends_with(fusion.down));
}

// The (outputs, inputs) of each matrix in a fused tensor.
Dims LoneShapeOf(const ExpertFusion& fusion, std::string_view name, DimSpan shape) {
  const int64_t parts = name.ends_with(fusion.gate_up) ? 2 : 1;
  if (fusion.inputs_first) return {shape[2] / parts, shape[1]};
  return {shape[1] / parts, shape[2]};
}

// Appends a decision for each expert of `all`. Its matrix has `shape`, and starts at `first_row`
// once the inputs are its last axis.
absl::Status AddLoneExperts(const FolderModel& model, const Decision& all, std::string_view owner,
                            std::string_view layer, DimSpan shape, int64_t first_row,
                            bool inputs_first, std::vector<Decision>& lone) {
  const Layout& layout = all.layout();
  TFMT_ASSIGN_OR_RETURN(const Layout one, Layout::Create(layout.dtype(), shape, layout.format()));
  for (int64_t number = 0; number < layout.shape()[0]; ++number) {
    Decision& expert = lone.emplace_back(all);
    expert.name = Cat(owner, ".experts.", number, ".", layer, kWeightSuffix);
    expert.SetLayout(one);
    expert.origin = {{{all.source, number * one.element_count()}}};
    expert.load = [=, archive = model.input().archive(), source = all.source,
                   rows = shape[0]]() -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(const Tensor own, archive.GetSlice(source, {{number, number + 1}}));
      TFMT_ASSIGN_OR_RETURN(Tensor matrix, Select(own, 0, 0));
      if (inputs_first) {
        TFMT_ASSIGN_OR_RETURN(matrix, Permute(matrix, {1, 0}));
      }
      return Slice(matrix, 0, first_row, first_row + rows);
    };
  }
  return absl::OkStatus();
}

absl::Status CheckNoneIsMissing(const LayerExperts& experts, int64_t count) {
  if (std::ssize(experts) == count && experts.begin()->first == 0 &&
      experts.rbegin()->first == count - 1)
    return absl::OkStatus();
  return Invalid("the runtime wants a layer's experts in one tensor, but some are missing beside ",
                 Quoted(experts.begin()->second->name), "; convert all of them, or none");
}

// Leaves out the experts, and appends how to load each one.
void TakeExperts(const FolderModel& model, const LayerExperts& experts,
                 std::vector<ExpertValues>& loaders) {
  for (const auto& [number, expert] : experts) {
    loaders.push_back({model.input().archive(), std::string(expert->source), expert->load});
    expert->LeaveOut("the runtime wants each layer's experts joined in one tensor");
  }
}

// Makes one plain tensor of `parts`, whose matrices follow each other along the outputs.
absl::Status FuseParts(const FolderModel& model, const std::vector<const LayerExperts*>& parts,
                       std::string name, bool inputs_first) {
  Decision& first = *parts[0]->begin()->second;
  Decision fused = first;
  const int64_t count = std::ssize(*parts[0]);
  const int64_t rows = first.layout().shape()[0];
  Dims shape = {count, rows * std::ssize(parts), first.layout().shape()[1]};
  if (inputs_first) std::swap(shape[1], shape[2]);
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(first.layout().dtype(), shape));
  std::vector<ExpertValues> loaders;
  for (const LayerExperts* part : parts) {
    TFMT_RETURN_IF_ERROR(CheckNoneIsMissing(*part, count));
    TakeExperts(model, *part, loaders);
  }
  fused.origin = {.transposed = inputs_first};
  for (int64_t number = 0; number < count; ++number) {
    for (const LayerExperts* part : parts) {
      const Decision& expert = *part->at(number);
      const std::vector<Origin::Part>& own = expert.origin.parts;
      fused.origin.parts.push_back(own.empty() ? Origin::Part{expert.source} : own[0]);
    }
  }
  fused.name = std::move(name);
  fused.SetLayout(layout);
  fused.load = [=]() -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor all, Tensor::Empty(layout));
    TFMT_ASSIGN_OR_RETURN(const Tensor view, Permute(all, {0, 1 + inputs_first, 2 - inputs_first}));
    for (int64_t i = 0; i < std::ssize(loaders); ++i) {
      const int64_t first_row = i / count * rows;
      TFMT_ASSIGN_OR_RETURN(const Tensor values, loaders[i].Load());
      TFMT_ASSIGN_OR_RETURN(const Tensor expert, Select(view, 0, i % count));
      TFMT_ASSIGN_OR_RETURN(const Tensor place, Slice(expert, 0, first_row, first_row + rows));
      TFMT_RETURN_IF_ERROR(Reorder(values, place));
      loaders[i].Release();
    }
    return all;
  };
  first = std::move(fused);
  return absl::OkStatus();
}

}  // namespace

const ExpertFusion* ExpertFusionOf(const FolderModel& model) {
  const auto found = std::ranges::find_if(
      kExpertFusions, [&](const auto& row) { return ListsWord(row.types, model.type()); });
  return found == std::end(kExpertFusions) ? nullptr : found;
}

bool SplitsInto(const FolderModel& model, const Candidate& tensor, Format encoding) {
  const ExpertFusion* fusion = ExpertFusionOf(model);
  const DimSpan shape = tensor.stored.layout.shape();
  if (fusion == nullptr || !IsFusedTensor(*fusion, tensor.name, shape)) return false;
  const Dims lone = LoneShapeOf(*fusion, tensor.name, shape);
  return Layout::Create(DType::kF32, lone, encoding).ok() && CheckWholeGroups(encoding, lone).ok();
}

absl::Status SplitFusedExperts(const FolderModel& model, std::vector<Decision>& decisions) {
  const ExpertFusion* fusion = ExpertFusionOf(model);
  if (fusion == nullptr) return absl::OkStatus();
  std::vector<Decision> split;
  for (Decision& decision : decisions) {
    const std::string_view name = decision.name;
    if (decision.is_left_out() || !IsFusedTensor(*fusion, name, decision.layout().shape())) {
      split.push_back(std::move(decision));
      continue;
    }
    const bool is_down = name.ends_with(fusion->down);
    const auto owner = name.substr(0, name.rfind(is_down ? fusion->down : fusion->gate_up));
    const Dims shape = LoneShapeOf(*fusion, name, decision.layout().shape());
    int64_t first_row = 0;
    for (const auto layer : SplitText(is_down ? "down_proj" : "gate_proj up_proj", ' ')) {
      TFMT_RETURN_IF_ERROR(AddLoneExperts(model, decision, owner, layer, shape, first_row,
                                          fusion->inputs_first, split));
      first_row += shape[0];
    }
  }
  decisions = std::move(split);
  return absl::OkStatus();
}

absl::Status FuseExperts(const FolderModel& model, std::vector<Decision>& decisions) {
  const ExpertFusion* fusion = ExpertFusionOf(model);
  const auto layers = LoneExpertsOf(decisions);
  const bool are_plain = std::ranges::all_of(layers, [](const auto& layer) {
    return std::ranges::none_of(layer.second,
                                [](auto& expert) { return expert.second->layout().is_encoded(); });
  });
  if (fusion == nullptr || !are_plain) return absl::OkStatus();
  for (const auto& [key, experts] : layers) {
    const auto& [owner, layer] = key;
    const auto up = layers.find({owner, "up_proj"});
    if (layer == "down_proj") {
      TFMT_RETURN_IF_ERROR(
          FuseParts(model, {&experts}, Cat(owner, fusion->down), fusion->inputs_first));
    } else if (layer == "gate_proj" && up != layers.end()) {
      TFMT_RETURN_IF_ERROR(FuseParts(model, {&experts, &up->second}, Cat(owner, fusion->gate_up),
                                     fusion->inputs_first));
    }
  }
  return absl::OkStatus();
}

std::map<std::pair<std::string, std::string>, LayerExperts> LoneExpertsOf(
    std::vector<Decision>& decisions) {
  std::map<std::pair<std::string, std::string>, LayerExperts> layers;
  for (Decision& decision : decisions) {
    if (decision.is_left_out() || RoleOf(decision.name, decision.layout().shape()) != Role::kExpert)
      continue;
    const ExpertName expert = *ParseExpertName(ModuleNameOf(decision.name));
    layers[{std::string(expert.owner), std::string(expert.layer)}][expert.number] = &decision;
  }
  return layers;
}

absl::Status StackExperts(const FolderModel& model, const LayerExperts& experts, std::string name) {
  const int64_t count = std::ssize(experts);
  TFMT_RETURN_IF_ERROR(CheckNoneIsMissing(experts, count));
  Decision& first = *experts.begin()->second;
  Decision stack = first;
  const Layout one = first.layout();
  TFMT_ASSIGN_OR_RETURN(
      Layout all,
      Layout::Create(one.dtype(), {count, one.shape()[0], one.shape()[1]}, one.format()));
  std::vector<ExpertValues> loaders;
  TakeExperts(model, experts, loaders);
  stack.name = std::move(name);
  stack.SetLayout(std::move(all));
  stack.load = [loaders]() -> absl::StatusOr<Tensor> {
    std::vector<Tensor> parts;
    for (const ExpertValues& expert : loaders) {
      TFMT_ASSIGN_OR_RETURN(const Tensor matrix, expert.Load());
      TFMT_ASSIGN_OR_RETURN(Tensor part, Unsqueeze(matrix, 0));
      parts.push_back(std::move(part));
    }
    absl::StatusOr<Tensor> joined = Concatenate(parts);
    for (const ExpertValues& expert : loaders) expert.Release();
    return joined;
  };
  first = std::move(stack);
  return absl::OkStatus();
}

absl::Status UnstackExperts(const FolderModel& model, const Decision& stack, std::string_view owner,
                            std::string_view layer, std::vector<Decision>& lone) {
  return AddLoneExperts(model, stack, owner, layer, stack.layout().shape().subspan(1), 0, false,
                        lone);
}

}  // namespace tfmt
