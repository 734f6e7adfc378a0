#include "convert/mixes/budget.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/arithmetic.h"
#include "base/status.h"
#include "convert/mixes/estimate.h"
#include "convert/mixes/knapsack.h"
#include "convert/output.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/gguf/gguf.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// Rows take the first of these lists that fits them. Each is in rising order of size, and leaves
// out the types that lose more than another of at most their size.
constexpr std::string_view kLadders[] = {"q2_k q3_k iq4_xs q4_k q5_k q6_k q8_0",
                                         "iq4_nl q4_1 q5_0 q5_1 q8_0"};

struct TypeOption {
  MixedType type;
  int64_t size;
};

// In rising order of size. The last is the weight's own type, which loses nothing.
std::vector<TypeOption> OptionsOf(const StoredTensor& stored) {
  const Layout& own = stored.layout;
  std::vector<TypeOption> options;
  for (const std::string_view ladder : kLadders) {
    for (const std::string_view name : SplitText(ladder, ' ')) {
      const absl::StatusOr<Layout> layout =
          Layout::Create(DType::kF32, own.shape(), *BuiltInEncoding(name));
      if (!layout.ok()) break;
      options.push_back({{.encoding = layout->format()}, layout->size_bytes()});
    }
    if (!options.empty()) break;
  }
  const bool can_stay = GgmlTypeNumber(own) && !stored.quantized && BitWidth(own.dtype()) <= 32;
  options.push_back({{.dtype = DType::kF16}, 2 * own.element_count()});
  if (!can_stay) return options;
  std::erase_if(options, [&](const TypeOption& option) { return option.size >= own.size_bytes(); });
  options.push_back({own.is_encoded() ? MixedType{.encoding = GgmlFormatOf(own.format())}
                                      : MixedType{.dtype = own.dtype()},
                     own.size_bytes()});
  return options;
}

// Some rows of each matrix, evenly spread, as f32.
absl::StatusOr<Tensor> SampleOfRows(const Tensor& values) {
  constexpr int64_t kLeastValues = 24 << 10;
  constexpr int64_t kLeastRows = 16;
  const int64_t wanted = std::max(kLeastValues, kLeastRows * values.shape().back());
  const int64_t rows = values.shape().end()[-2];
  // An odd step does not take the same row of every head.
  const int64_t step = std::min(values.layout().element_count() / wanted, rows) | 1;
  TFMT_ASSIGN_OR_RETURN(const Tensor some,
                        Slice(values, values.rank() - 2, (step - 1) / 2, {}, step));
  return CopyAsFloats(some);
}

class Budget {
 public:
  Budget(const InputModel& model, const Weighing& weighing, const Selection& selection)
      : input_(model.archive()), weighing_(weighing), estimator_(weighing), selection_(selection) {}

  // Estimates the loss of each option of the selected tensor of this number.
  absl::Status Add(size_t number) {
    const std::string& source = selection_.input_names[number];
    const std::string& name = selection_.output_names[number];
    const StoredTensor stored = *input_.Describe(source);
    TFMT_ASSIGN_OR_RETURN(const Tensor values, ValuesOrBytes(input_, source));
    TFMT_ASSIGN_OR_RETURN(const Tensor sample, SampleOfRows(values));
    ReleasePages(input_, source);
    TFMT_ASSIGN_OR_RETURN(const TensorLoss loss, estimator_.For(name, sample));
    numbers_.push_back(number);
    options_.push_back(OptionsOf(stored));
    std::vector<SizeAndLoss>& item = items_.emplace_back();
    for (const auto& [type, size] : options_.back()) {
      // Files align their tensors, and most GGUF files do so to this.
      constexpr int64_t kUsualAlignment = 32;
      item.push_back({RoundUp(size, kUsualAlignment), 0});
      if (&type == &options_.back().back().type) break;
      TFMT_ASSIGN_OR_RETURN(const Tensor after, Converted(sample, name, type));
      TFMT_ASSIGN_OR_RETURN(item.back().loss, loss.Of(after));
    }
    return absl::OkStatus();
  }

  // Gives the weights the best types that are at most `room` larger than their smallest.
  void Spend(int64_t room, Mix& mix) const {
    const std::vector<size_t> choices = ChooseWithin(items_, room);
    for (size_t i = 0; i < choices.size(); ++i)
      mix.types[numbers_[i]] = options_[i][choices[i]].type;
  }

 private:
  absl::StatusOr<Tensor> Converted(const Tensor& sample, std::string_view name,
                                   const MixedType& type) const {
    if (!type.encoding) return To(sample, Format(), type.dtype);
    TFMT_ASSIGN_OR_RETURN(const std::optional<Tensor> importance,
                          weighing_.ImportanceOf(name, sample.shape(), *type.encoding));
    return importance ? Quantize(sample, *type.encoding, *importance) : To(sample, *type.encoding);
  }

  const Archive& input_;
  const Weighing& weighing_;
  LossEstimator estimator_;
  const Selection& selection_;
  // These have an element for each weight.
  std::vector<size_t> numbers_;
  std::vector<std::vector<TypeOption>> options_;
  std::vector<std::vector<SizeAndLoss>> items_;
};

absl::Status TooSmall(int64_t size, int64_t least) {
  return Invalid("no mix of types meets the size of ", CountText(size, "byte"),
                 "; the least that can be met is ", least, " bytes (about ", SizeText(least), ")");
}

}  // namespace

absl::StatusOr<Mix> MixForSize(const Archive& input, const Rules& rules,
                               const ProgressCallback& progress,
                               absl::FunctionRef<absl::StatusOr<ConversionPlan>(const Mix&)> plan) {
  if (rules.mix)
    return AsUsageError(Invalid("a mix and a size would both choose every type; give one of them"));
  const InputModel model(input);
  TFMT_ASSIGN_OR_RETURN(const Selection selection, SelectTensors(input.names(), rules));
  std::vector<Weight> weights;
  TFMT_ASSIGN_OR_RETURN(Mix mix, Mix::Blank("the size budget", model, selection, weights));
  for (const Weight& weight : weights) {
    const StoredTensor stored = *input.Describe(selection.input_names[weight.number]);
    mix.types[weight.number] = OptionsOf(stored).front().type;
  }
  TFMT_ASSIGN_OR_RETURN(const ConversionPlan smallest, plan(mix));
  if (smallest.total_bytes > *rules.size) return TooSmall(*rules.size, smallest.total_bytes);

  // Rules with globs have settled the other weights.
  std::set<std::string_view> free;
  int64_t input_bytes = 0;
  for (const ConversionPlan::Tensor& tensor : smallest.tensors) {
    if (tensor.reason == mix.rule) free.insert(tensor.source);
    input_bytes += input.Describe(tensor.source)->total_bytes;
  }
  TFMT_ASSIGN_OR_RETURN(const Weighing weighing, Weighing::Create(model, rules.imatrix));
  const auto is_known = [&](const Weight& weight) {
    return weighing.EntryOf(selection.output_names[weight.number]) != nullptr;
  };
  if (weighing.file() && std::ranges::none_of(weights, is_known))
    return weighing.FitsNothing(selection.output_names[weights.back().number]);
  Budget budget(model, weighing, selection);
  for (const Weight& weight : weights) {
    const std::string& source = selection.input_names[weight.number];
    if (!free.contains(source)) continue;
    if (progress) TFMT_RETURN_IF_ERROR(progress({0, input_bytes}));
    TFMT_RETURN_IF_ERROR(Within("tensor " + Quoted(source), budget.Add(weight.number)));
  }

  // Headers, padding and variants may grow with the tensors, and then the room shrinks.
  Mix chosen = mix;
  for (int64_t room = *rules.size - smallest.total_bytes, cut = 1; room >= 0; cut *= 2) {
    budget.Spend(room, chosen);
    TFMT_ASSIGN_OR_RETURN(const ConversionPlan tried, plan(chosen));
    if (tried.total_bytes <= *rules.size) return chosen;
    room -= std::max(tried.total_bytes - *rules.size, cut);
  }
  return mix;
}

}  // namespace tfmt
