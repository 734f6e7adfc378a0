#include "tfmt/diff.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <unordered_set>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "convert/compare.h"
#include "convert/diff_keys.h"
#include "convert/mixes/ranking.h"
#include "convert/output.h"
#include "convert/progress_meter.h"
#include "convert/selection.h"
#include "encoding/encoding.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"
#include "io/draft/lanes.h"
#include "layout/swizzle.h"
#include "tfmt/encoding.h"

namespace tfmt {
namespace {

using Found = std::optional<Difference>;

// One side of a comparison.
struct Side {
  const Archive& archive;
  const std::string& name;
  StoredTensor stored = *archive.Describe(name);
};

Difference Because(std::string reason, std::string text) {
  return {"", std::move(reason), std::move(text)};
}

std::string NumberText(const ValueDifference::Number& number, const Tensor& tensor) {
  const double* real = std::get_if<double>(&number);
  if (real == nullptr) return std::visit([](auto whole) { return Cat(whole); }, number);
  return absl::StrFormat("%.*g", tensor.dtype() == DType::kF64 ? 17 : 9, *real);
}

absl::StatusOr<Found> CompareElements(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape())
    return Because("shape", Cat("shape ", a.shape(), " against ", b.shape()));
  const auto form = [](const Tensor& tensor) {
    return tensor.layout().is_encoded() ? Printable(tensor.format().name()) : Cat(tensor.dtype());
  };
  const std::string dtypes =
      a.dtype() == b.dtype() ? "" : Cat("dtype ", form(a), " against ", form(b), "; ");
  TFMT_ASSIGN_OR_RETURN(const std::optional<ValueDifference> values, CompareValues(a, b));
  if (!values) return dtypes.empty() ? Found() : Because("dtype", dtypes + "the values are equal");
  Difference difference =
      Because("values", Cat(dtypes, "largest error ", values->max_error, " at ", values->index,
                            ": ", NumberText(values->a, a), " against ", NumberText(values->b, b)));
  difference.values = values;
  return difference;
}

// The relative RMS error, which is infinite where there is none to measure.
double Severity(const Difference& difference) {
  if (difference.values) return difference.values->relative_rms;
  return difference.reason == "dtype" ? 0 : INFINITY;
}

void KeepWorse(Found& worst, Found found, std::string_view where) {
  if (!found || (worst && Severity(*worst) >= Severity(*found))) return;
  worst = std::move(found);
  worst->text.insert(0, where);
}

// The fields of an encoded tensor that its values do not depend on, such as a bias.
absl::StatusOr<std::map<std::string, Tensor>> CarriedFieldsOf(const Tensor& tensor) {
  std::map<std::string, Tensor> fields;
  if (!tensor.layout().is_encoded()) return fields;
  for (const Encoding::Field& field : EncodingOf(tensor.format())->fields) {
    if (!field.carried) continue;
    TFMT_ASSIGN_OR_RETURN(Tensor numbers, GetField(tensor, field.name));
    fields.emplace(field.name, std::move(numbers));
  }
  return fields;
}

// A carried field that one side lacks counts as zeros there.
absl::StatusOr<Found> CompareTensors(const Tensor& a, const Tensor& b) {
  TFMT_ASSIGN_OR_RETURN(Found worst, CompareElements(a, b));
  TFMT_ASSIGN_OR_RETURN(auto ours, CarriedFieldsOf(a));
  TFMT_ASSIGN_OR_RETURN(auto theirs, CarriedFieldsOf(b));
  for (const auto& [from, to] : {std::pair(&ours, &theirs), {&theirs, &ours}}) {
    for (const auto& [name, numbers] : *from) {
      if (to->contains(name)) continue;
      TFMT_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(numbers.layout()));
      to->emplace(name, std::move(zeros));
    }
  }
  for (const auto& [name, numbers] : ours) {
    TFMT_ASSIGN_OR_RETURN(Found found, CompareElements(numbers, theirs.at(name)));
    KeepWorse(worst, std::move(found), Cat("field ", name, ": "));
  }
  return worst;
}

absl::StatusOr<Found> CompareSets(const Side& a, const Side& b) {
  TFMT_ASSIGN_OR_RETURN(const auto ours, a.archive.GetSet(a.name));
  TFMT_ASSIGN_OR_RETURN(const auto theirs, b.archive.GetSet(b.name));
  if (ours.first.grid() != theirs.first.grid())
    return Because("structure", "the sets' grids differ");
  const Layout grid = *Layout::Create(DType::kU8, ours.first.grid());
  Found worst;
  for (int64_t cell = 0; cell < grid.element_count(); ++cell) {
    const Dims index = *grid.IndexOfFlat(cell);
    const bool present = ours.first.layouts()[cell].has_value();
    if (present != theirs.first.layouts()[cell].has_value()) {
      return Because("structure", Cat("only one set has member ", index));
    }
    if (!present) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor first, ours.first.Get(ours.second, index));
    TFMT_ASSIGN_OR_RETURN(const Tensor second, theirs.first.Get(theirs.second, index));
    TFMT_ASSIGN_OR_RETURN(Found found, CompareTensors(first, second));
    KeepWorse(worst, std::move(found), Cat("member ", index, ": "));
  }
  return worst;
}

absl::StatusOr<Found> CompareUnknown(const Side& a, const Side& b) {
  const auto dtype_of = [](const StoredTensor& stored) {
    if (!stored.unknown) return Cat(stored.layout.dtype());
    return stored.unknown->dtype == "<c8" ? "C64" : Printable(stored.unknown->dtype);
  };
  if (!a.stored.unknown || !b.stored.unknown || dtype_of(a.stored) != dtype_of(b.stored)) {
    return Because("structure", Cat("dtype ", dtype_of(a.stored), " against ", dtype_of(b.stored),
                                    ", which tfmt cannot compare"));
  }
  if (a.stored.unknown->shape != b.stored.unknown->shape) {
    return Because("shape",
                   Cat("shape ", a.stored.unknown->shape, " against ", b.stored.unknown->shape));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor ours, ValuesOrBytes(a.archive, a.name));
  TFMT_ASSIGN_OR_RETURN(const Tensor theirs, ValuesOrBytes(b.archive, b.name));
  if (SameBytes(ours, theirs) && a.stored.unknown->column_major == b.stored.unknown->column_major)
    return std::nullopt;
  return Because("structure",
                 Cat("the bytes differ; tfmt cannot read the dtype ", dtype_of(a.stored)));
}

// Each variant meets the one with its layout on the other side, or else the one that Get gives
// there. A variant that needs a missing plug-in can only meet its like.
absl::StatusOr<Found> CompareVariants(const Side& a, const Side& b) {
  using Variant = std::optional<size_t>;
  const std::vector<Layout> ours = LayoutsOf(a.stored);
  const std::vector<Layout> theirs = LayoutsOf(b.stored);
  const auto usable = [](const Layout& layout) {
    return layout.map().swizzle == nullptr || layout.map().swizzle->CheckUsable().ok();
  };
  const auto twin = [](const Layout& layout, const std::vector<Layout>& others) {
    const size_t place = std::find(others.begin(), others.end(), layout) - others.begin();
    return place < others.size() ? Variant(place) : std::nullopt;
  };
  std::vector<std::pair<Variant, Variant>> pairs;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (twin(ours[i], theirs) || usable(ours[i])) pairs.emplace_back(i, twin(ours[i], theirs));
  }
  const bool met_default =
      std::any_of(pairs.begin(), pairs.end(), [](const auto& pair) { return !pair.second; });
  const size_t their_default = std::find_if(theirs.begin(), theirs.end(), usable) - theirs.begin();
  for (size_t i = 0; i < theirs.size(); ++i) {
    if (!twin(theirs[i], ours) && usable(theirs[i]) && !(met_default && i == their_default))
      pairs.emplace_back(Variant(), i);
  }
  if (pairs.empty()) pairs.emplace_back();
  Found worst;
  for (const auto& [i, j] : pairs) {
    TFMT_ASSIGN_OR_RETURN(const Tensor first, ArchiveInternals::Peek(a.archive, a.name, i));
    TFMT_ASSIGN_OR_RETURN(const Tensor second, ArchiveInternals::Peek(b.archive, b.name, j));
    TFMT_ASSIGN_OR_RETURN(Found found,
                          Within(Cat("tensor ", Quoted(a.name)), CompareTensors(first, second)));
    const bool later = i.value_or(0) > 0 || j.value_or(0) > 0;
    KeepWorse(worst, std::move(found),
              later ? Printable(Cat("variant ",
                                    (i.value_or(0) > 0 ? first : second).format().name(), ": "))
                    : "");
  }
  return worst;
}

absl::StatusOr<Found> CompareOpaqueForms(const Side& a, const Side& b) {
  for (const std::string& key : a.stored.opaque_keys) {
    if (std::count(b.stored.opaque_keys.begin(), b.stored.opaque_keys.end(), key) == 0) continue;
    TFMT_ASSIGN_OR_RETURN(const Storage ours, a.archive.GetOpaque(a.name, key));
    TFMT_ASSIGN_OR_RETURN(const Storage theirs, b.archive.GetOpaque(b.name, key));
    if (TextOf(ours) != TextOf(theirs))
      return Because("structure", Cat("the opaque forms for ", Quoted(key), " differ"));
  }
  return std::nullopt;
}

absl::StatusOr<Found> CompareEntries(const Side& a, const Side& b) {
  if (a.stored.unknown || b.stored.unknown) return CompareUnknown(a, b);
  if (a.stored.kind != b.stored.kind) {
    return Because("structure", "one is a set or a batch of sequences, and the other is not");
  }
  if (a.stored.kind == StoredTensor::Kind::kSet) return CompareSets(a, b);
  if (a.stored.kind == StoredTensor::Kind::kSequences) {
    const Catalog::Sequences& x =
        *ArchiveInternals::EntryOf(a.archive, a.name).attributes().sequences;
    const Catalog::Sequences& y =
        *ArchiveInternals::EntryOf(b.archive, b.name).attributes().sequences;
    if (std::tie(x.order, x.lengths, x.beams) != std::tie(y.order, y.lengths, y.beams)) {
      return Because("structure", "the sequences differ in order, lengths or beams");
    }
  }
  TFMT_ASSIGN_OR_RETURN(const Found found, CompareVariants(a, b));
  return found ? found : CompareOpaqueForms(a, b);
}

// Whether the array belongs to a quantization of `own` that `other` does not have, so that a
// conversion from one to the other leaves it out.
bool BelongsToOtherQuantization(const std::string& name, const Archive& own, const Archive& other) {
  const auto& owners = ArchiveInternals::CatalogOf(own).quantization_arrays;
  const auto owner = owners.find(name);
  if (owner == owners.end()) return false;
  const auto is_recoded = [&](const std::string& layer) {
    const auto format_in = [&](const Archive& archive) {
      return ArchiveInternals::EntryOf(archive, layer).variants[0].layout->format();
    };
    return other.Contains(layer) && format_in(own) != format_in(other);
  };
  if (!owner->second.empty()) return is_recoded(owner->second);
  return std::any_of(own.names().begin(), own.names().end(), is_recoded);
}

absl::StatusOr<DiffReport> CompareArchives(const Archive& a, const Archive& b,
                                           const DiffOptions& options) {
  if (!(options.tolerance.value_or(0) >= 0 && std::isfinite(options.tolerance.value_or(0)))) {
    return AsUsageError(Invalid("the tolerance must be a relative RMS error of 0 or more, not ",
                                *options.tolerance));
  }
  // An npy file's tensor has no name of its own.
  const bool nameless = (a.type() == FileType::kNpy || b.type() == FileType::kNpy) &&
                        a.names().size() == 1 && b.names().size() == 1;
  const Rules rules = {
      .renames = options.renames, .only = options.only, .exclude = options.exclude};
  TFMT_ASSIGN_OR_RETURN(const Selection selection, SelectTensors(a.names(), rules));
  const InputModel model(a);
  TFMT_ASSIGN_OR_RETURN(const Weighing weighing, Weighing::Create(model, options.imatrix));
  TFMT_ASSIGN_OR_RETURN(const LossRanking ranking,
                        LossRanking::Create(weighing, selection.output_names));
  const auto name_in_b = [&](size_t i) -> const std::string& {
    return nameless ? b.names()[0] : selection.output_names[i];
  };
  std::vector<Found> all(selection.input_names.size());
  std::vector<Job> jobs;
  int64_t total_bytes = 0;
  std::atomic<int64_t> done_bytes = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string& name = selection.input_names[i];
    if (!b.Contains(name_in_b(i))) continue;
    const auto compare = [&, i](JobOutput& /*output*/) -> absl::Status {
      const Side ours = {a, selection.input_names[i]};
      TFMT_ASSIGN_OR_RETURN(all[i], CompareEntries(ours, {b, name_in_b(i)}));
      if (all[i]) {
        all[i]->name = selection.output_names[i];
        TFMT_RETURN_IF_ERROR(ranking.Estimate(ours.name, b, name_in_b(i), *all[i]));
      }
      if (!ours.stored.other_variants.empty()) ReleasePages(a, ours.name);
      if (ArchiveInternals::EntryOf(b, name_in_b(i)).variants.size() > 1)
        ReleasePages(b, name_in_b(i));
      done_bytes += ours.stored.total_bytes;
      return absl::OkStatus();
    };
    const int64_t bytes = a.Describe(name)->total_bytes;
    total_bytes += bytes;
    Job& job = jobs.emplace_back(Job{std::max(bytes, b.Describe(name_in_b(i))->total_bytes), 0,
                                     ArchiveInternals::ReadsOf(a, name, {}), compare});
    for (const InputRange& range : ArchiveInternals::ReadsOf(b, name_in_b(i), {}))
      job.reads.push_back(range);
  }
  ProgressMeter meter(options.progress, total_bytes);
  TFMT_RETURN_IF_ERROR(meter.Report(0));
  TFMT_RETURN_IF_ERROR(ReadInLanes(std::move(jobs), [&] { return meter.Report(done_bytes); }));
  DiffReport report;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!b.Contains(name_in_b(i))) {
      if (!BelongsToOtherQuantization(selection.input_names[i], a, b))
        report.differences.push_back({name_in_b(i), "only_in_a", "only in the first file"});
      continue;
    }
    Found& found = all[i];
    report.equal_count += found ? 0 : 1;
    if (!found) continue;
    const bool tolerated = options.tolerance && Severity(*found) <= *options.tolerance;
    (tolerated ? report.tolerated : report.differences).push_back(*std::move(found));
  }
  // B may have the tensors that the rules leave out.
  std::unordered_set<std::string_view> expected(a.names().begin(), a.names().end());
  for (const std::string& name : selection.input_names) expected.erase(name);
  expected.insert(selection.output_names.begin(), selection.output_names.end());
  for (const std::string& name : b.names()) {
    if (!nameless && !expected.contains(name) && !BelongsToOtherQuantization(name, b, a))
      report.differences.push_back({name, "only_in_b", "only in the second file"});
  }
  ranking.Sort(report.differences);
  ranking.Sort(report.tolerated);
  std::vector<Difference> ignored;
  report.metadata_equal = DiffMetadata(a, b, options.tensors_only ? ignored : report.differences);
  if (!options.tensors_only) DiffConfigs(a, b, report.differences);
  TFMT_RETURN_IF_ERROR(meter.Finish());
  return report;
}

}  // namespace

absl::StatusOr<DiffReport> Diff(const Archive& a, const Archive& b, const DiffOptions& options) {
  return WithWatchedInputs({&a, &b}, [&] { return CompareArchives(a, b, options); });
}

}  // namespace tfmt
