#include "convert/mixes/weighing.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "convert/decide.h"
#include "convert/mixes/weight_names.h"
#include "encoding/encoding.h"
#include "quantize/importance.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// The rows of an entry that belong to a tensor of `shape`, which may be one `expert` of a stack.
absl::StatusOr<Tensor> RowsFor(const Tensor& entry, DimSpan shape, std::optional<int64_t> expert) {
  const int64_t columns = shape.back();
  int64_t matrices = 1;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) matrices *= shape[axis];
  const int64_t count = entry.layout().element_count();
  const bool has_columns =
      count % columns == 0 && (entry.rank() == 1 || entry.shape().back() == columns);
  if (!has_columns || (expert ? *expert >= count / columns : count / columns != matrices)) {
    return Invalid("it has ", CountText(count, "number"), ", but the tensor has ",
                   CountText(columns, "column"),
                   matrices > 1 ? Cat(" in each of ", matrices, " matrices") : "",
                   expert ? Cat(" and is expert ", *expert) : "",
                   "; use a matrix that was made for this model");
  }
  TFMT_ASSIGN_OR_RETURN(Tensor rows, Reshape(entry, {count / columns, columns}));
  if (expert) {
    TFMT_ASSIGN_OR_RETURN(rows, Slice(rows, 0, *expert, *expert + 1));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor floats, CopyAsFloats(rows));
  TFMT_RETURN_IF_ERROR(CheckImportance(NumbersOf(floats)));
  return rows;
}

}  // namespace

absl::StatusOr<Tensor> CopyAsFloats(const Tensor& values) {
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kF32, values.shape()));
  TFMT_ASSIGN_OR_RETURN(Tensor copy, Tensor::Empty(plain));
  TFMT_RETURN_IF_ERROR(Reorder(values, copy));
  return copy;
}

absl::Span<float> NumbersOf(const Tensor& floats) {
  return {static_cast<float*>(floats.data()), static_cast<size_t>(floats.layout().element_count())};
}

absl::StatusOr<Weighing> Weighing::Create(const InputModel& model,
                                          const std::optional<std::string>& imatrix) {
  Weighing weighing(model);
  if (imatrix) {
    TFMT_ASSIGN_OR_RETURN(weighing.file_, ImatrixFile::Read(*imatrix));
  }
  return weighing;
}

const ImatrixFile::Entry* Weighing::EntryOf(std::string_view name) const {
  if (!file_) return nullptr;
  const auto& entries = file_->entries;
  auto entry = entries.find(name);
  if (entry == entries.end()) entry = entries.find(WeightName::Of(name).text);
  if (entry == entries.end() && IsOutputLayer(name)) entry = entries.find(kGgufOutput);
  return entry == entries.end() ? nullptr : &entry->second;
}

absl::StatusOr<std::optional<Tensor>> Weighing::Measured(std::string_view name,
                                                         DimSpan shape) const {
  const ImatrixFile::Entry* entry = EntryOf(name);
  if (entry == nullptr || shape.empty() || std::ranges::count(shape, 0) > 0) return std::nullopt;
  const std::optional<int64_t> expert =
      file_->entries.contains(name) ? std::nullopt : WeightName::Of(name).expert;
  return Within(
      Cat("the importance matrix ", Quoted(file_->path), ", in its entry for ", Quoted(name)),
      RowsFor(entry->sums, shape, expert));
}

bool Weighing::IsOutputLayer(std::string_view name) const {
  const std::string known = WeightName::Of(name).text;
  return known == kGgufOutput || (known == kGgufEmbedding && model_->IsTiedEmbedding(name));
}

std::optional<Tensor> Weighing::Inferred(std::string_view name, DimSpan shape) const {
  if (shape.size() != 2 || !IsOutputLayer(name)) return std::nullopt;
  const Archive& archive = model_->archive();
  // Only llama.cpp's name is taken, since some folders store each gain minus 1.
  const absl::StatusOr<StoredTensor> norm = archive.Describe(kGgufOutputNorm);
  if (!norm.ok() || norm->layout.shape() != shape.last(1)) return std::nullopt;
  absl::StatusOr<Tensor> gains = archive.Get(kGgufOutputNorm);
  if (gains.ok()) gains = CopyAsFloats(*gains);
  if (!gains.ok()) return std::nullopt;
  // The norm multiplies values whose mean square is 1 by its gains. Models have their largest gains
  // where those values are largest, so the values are taken to be in proportion to the gains.
  double mean = 0;
  for (const double gain : NumbersOf(*gains))
    mean += gain * gain / static_cast<double>(shape.back());
  for (float& gain : NumbersOf(*gains)) gain = static_cast<float>(std::pow(gain, 4) / mean);
  if (!CheckImportance(NumbersOf(*gains)).ok()) return std::nullopt;
  return *Reshape(*gains, {1, shape.back()});
}

absl::StatusOr<std::optional<Tensor>> Weighing::ImportanceOf(std::string_view name, DimSpan shape,
                                                             Format encoding) const {
  if (EntryOf(name) != nullptr) return Measured(name, shape);
  // Without a matrix, an encoding that has a fixed rule keeps the bytes of that rule.
  if (!file_ && EncodingOf(encoding)->fit.rule != Encoding::Rule::kSearch) return std::nullopt;
  return Inferred(name, shape);
}

absl::Status Weighing::FitsNothing(std::string_view example) const {
  return Invalid("the importance matrix ", Quoted(file_->path),
                 " fits no tensor: it has names such as ", Quoted(file_->entries.begin()->first),
                 ", and none for a tensor such as ", Quoted(example),
                 "; use a matrix that was made for this model");
}

absl::StatusOr<bool> Weighing::Apply(const Rules& rules, std::vector<Decision>& decisions,
                                     Warnings& notes) const {
  int64_t measured = 0;
  std::vector<std::string_view> lacking;
  for (Decision& decision : decisions) {
    if (decision.is_left_out() || !decision.layout().is_encoded() ||
        IsReversible(decision, *model_->archive().Describe(decision.source), rules.requantize))
      continue;
    const Layout& layout = decision.layout();
    TFMT_ASSIGN_OR_RETURN(std::optional<Tensor> importance,
                          ImportanceOf(decision.name, layout.shape(), layout.format()));
    if (EntryOf(decision.name) != nullptr) {
      ++measured;
    } else {
      lacking.push_back(decision.name);
    }
    if (importance) decision.importance = std::make_shared<Tensor>(*std::move(importance));
  }
  if (!file_ || (measured > 0 && lacking.empty())) return file_.has_value();
  // A size may leave room for the tensors as they are.
  if (rules.size && measured == 0) return false;
  if (lacking.empty()) {
    return Invalid("the importance matrix has no effect, since no tensor is quantized to an ",
                   "encoding; give a mix, a size or a format such as q4_k, and for an input that ",
                   "is quantized already, --requantize");
  }
  if (measured == 0) return FitsNothing(lacking.back());
  notes.push_back(Cat("the importance matrix lacks ", lacking.size(), " of the ",
                      measured + std::ssize(lacking), " tensors that are quantized",
                      lacking.size() > 1 ? ", such as " : ": ", Quoted(lacking[0])));
  return true;
}

}  // namespace tfmt
