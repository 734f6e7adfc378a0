// tfmt diff.

#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "core/status.h"
#include "tfmt/tfmt.h"

namespace tfmt::cli {
namespace {

struct Difference {
  std::string reason;
  std::string text;
  Json::Members details = {};
  double error = 0;
};

// Infinite where just one side is NaN. Unequal values never give 0, even if f64 cannot tell them
// apart.
absl::StatusOr<double> LargestError(const Tensor& first, const Tensor& second) {
  const Expr a = first;
  const Expr b = second;
  const Expr gap = Abs(Cast(a, DType::kF64) - Cast(b, DType::kF64));
  const Expr same = Where(NotEqual(a, a), NotEqual(b, b), Equal(a, b));
  const Expr error =
      Where(same, 0.0, Where(Equal(gap, gap), Where(Equal(gap, 0), 1.0, gap), double{INFINITY}));
  TFMT_ASSIGN_OR_RETURN(const Tensor largest, Max(error));
  return GetElement<double>(largest, {});
}

// The first index at which the error is `largest`, found by halving, which takes no memory.
absl::StatusOr<Dims> IndexOfError(Tensor a, Tensor b, double largest) {
  Dims index(a.rank());
  for (int axis = 0; axis < a.rank(); ++axis) {
    while (a.shape()[axis] > 1) {
      const int64_t half = a.shape()[axis] / 2;
      TFMT_ASSIGN_OR_RETURN(const double error,
                            LargestError(*Slice(a, axis, 0, half), *Slice(b, axis, 0, half)));
      const bool lower = error == largest;
      if (!lower) index[axis] += half;
      for (Tensor* side : {&a, &b}) {
        *side = *(lower ? Slice(*side, axis, 0, half) : Slice(*side, axis, half, {}));
      }
    }
  }
  return index;
}

absl::StatusOr<std::optional<Difference>> Compare(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) {
    return Difference{"shape", Cat("shape ", a.shape(), " against ", b.shape())};
  }
  const std::string dtypes =
      a.dtype() == b.dtype() ? "" : Cat("dtype ", a.dtype(), " against ", b.dtype(), "; ");
  TFMT_ASSIGN_OR_RETURN(const bool equal, AllEqual(a, b, true));
  if (equal && dtypes.empty()) return std::nullopt;
  if (equal) return Difference{"dtype", dtypes + "the values are equal"};
  TFMT_ASSIGN_OR_RETURN(const double error, LargestError(a, b));
  TFMT_ASSIGN_OR_RETURN(const Dims index, IndexOfError(a, b, error));
  const Json first = *GetElement<double>(a, index);
  const Json second = *GetElement<double>(b, index);
  return Difference{
      "values",
      absl::StrFormat("%slargest error %g at %s: %.9g against %.9g", dtypes, error, Cat(index),
                      *GetElement<double>(a, index), *GetElement<double>(b, index)),
      {{"max_error", error}, {"index", index}, {"a", first}, {"b", second}},
      error};
}

absl::StatusOr<std::optional<Difference>> CompareSets(const Archive& a, const Archive& b,
                                                      const std::string& name) {
  TFMT_ASSIGN_OR_RETURN(const auto ours, a.GetSet(name));
  TFMT_ASSIGN_OR_RETURN(const auto theirs, b.GetSet(name));
  if (ours.first.grid() != theirs.first.grid())
    return Difference{"structure", "the sets' grids differ"};
  const Layout grid = *Layout::Create(DType::kU8, ours.first.grid());
  for (int64_t cell = 0; cell < grid.element_count(); ++cell) {
    const Dims index = *grid.IndexOfFlat(cell);
    const bool present = ours.first.layouts()[cell].has_value();
    if (present != theirs.first.layouts()[cell].has_value()) {
      return Difference{"structure", Cat("only one set has member ", index)};
    }
    if (!present) continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor first, ours.first.Get(ours.second, index));
    TFMT_ASSIGN_OR_RETURN(const Tensor second, theirs.first.Get(theirs.second, index));
    TFMT_ASSIGN_OR_RETURN(std::optional<Difference> difference, Compare(first, second));
    if (!difference) continue;
    difference->text = Cat("member ", index, ": ", difference->text);
    return difference;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<Difference>> CompareEntries(const Archive& a, const std::string& name,
                                                         const Archive& b,
                                                         const std::string& other) {
  const StoredTensor::Kind kind = a.Describe(name)->kind;
  if (kind != b.Describe(other)->kind) {
    return Difference{"structure", "one is a set or a batch of sequences, and the other is not"};
  }
  if (kind == StoredTensor::Kind::kSet) return CompareSets(a, b, name);
  if (kind == StoredTensor::Kind::kSequences) {
    TFMT_ASSIGN_OR_RETURN(const SequenceBatch x, a.GetSequences(name));
    TFMT_ASSIGN_OR_RETURN(const SequenceBatch y, b.GetSequences(other));
    if (std::tie(x.order, x.lengths, x.beams) != std::tie(y.order, y.lengths, y.beams)) {
      return Difference{"structure", "the sequences differ in order, lengths or beams"};
    }
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor ours, a.Get(name));
  TFMT_ASSIGN_OR_RETURN(const Tensor theirs, b.Get(other));
  return Compare(ours, theirs);
}

using Differences = std::vector<std::pair<std::string, Difference>>;

absl::StatusOr<Differences> CompareFiles(const Archive& a, const Archive& b,
                                         const Arguments& arguments) {
  Differences differences;
  // An npy file's tensor has no name of its own.
  const bool nameless = (a.type() == FileType::kNpy || b.type() == FileType::kNpy) &&
                        a.names().size() == 1 && b.names().size() == 1;
  Progress progress("comparing", TotalBytes(a));
  for (const std::string& name : a.names()) {
    progress.Advance(a.Describe(name)->total_bytes);
    if (!nameless && !b.Contains(name)) {
      differences.push_back({name, {"only_in_a", "only in " + Quoted(arguments.input)}});
      continue;
    }
    TFMT_ASSIGN_OR_RETURN(std::optional<Difference> difference,
                          CompareEntries(a, name, b, nameless ? b.names()[0] : name));
    if (difference) differences.emplace_back(name, *std::move(difference));
  }
  for (const std::string& name : b.names()) {
    if (nameless || a.Contains(name)) continue;
    differences.push_back({name, {"only_in_b", "only in " + Quoted(arguments.output)}});
  }
  return differences;
}

}  // namespace

absl::Status Diff(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive a, OpenInput(arguments.input, arguments));
  TFMT_ASSIGN_OR_RETURN(const Archive b, OpenInput(arguments.output, arguments));
  TFMT_ASSIGN_OR_RETURN(Differences differences, CompareFiles(a, b, arguments));
  const bool same_metadata = a.metadata() == b.metadata();
  if (arguments.json) {
    std::vector<Json> list;
    for (auto& [name, difference] : differences) {
      Json::Members& members = difference.details;
      members.insert(members.begin(), {{"name", name}, {"reason", difference.reason}});
      list.push_back(Json::Object(members));
    }
    PrintJson({{"equal", differences.empty()},
               {"metadata_equal", same_metadata},
               {"differences", Json::List(list)}});
  } else {
    for (const auto& [name, difference] : differences) {
      PrintLine(Cat(Printable(name), ": ", difference.text));
    }
    if (differences.empty()) PrintLine(Cat("equal: ", CountText(std::ssize(a.names()), "tensor")));
    if (!same_metadata) PrintLine("the metadata differs, which does not count");
  }
  if (differences.empty()) return absl::OkStatus();
  const auto& [name, worst] = *std::ranges::max_element(
      differences, {}, [](const auto& each) { return each.second.error; });
  return Invalid("the files differ in ", CountText(std::ssize(differences), "tensor"),
                 worst.error == 0 ? ""
                                  : absl::StrFormat("; the largest error is %g, in %s", worst.error,
                                                    Quoted(name)));
}

}  // namespace tfmt::cli
