#include "learn/planes.h"

#include <algorithm>

#include "base/status.h"
#include "learn/digits.h"
#include "learn/tiling.h"
#include "quantize/dial.h"

namespace tfmt::learning {
namespace {

// The grid of each kind of tile, for a matrix of `shape` whose array starts at the place `first`.
std::vector<TileGrid> GridsOf(const Tiling& tiling, Extents shape, int64_t first) {
  const Axis along = tiling.along();
  int64_t line_bits = 0;
  std::vector<TileGrid> grids;
  for (const TileKind& kind : tiling.kinds) {
    grids.push_back({kind.size, kind.bits, first + line_bits, {kind.bits, kind.bits}});
    line_bits += CellCount(kind.size, shape).*along * kind.bits;
  }
  for (TileGrid& grid : grids) {
    grid.steps.*OtherAxis(along) = line_bits;
    if (tiling.order != Encoding::Order::kColumnMajor) continue;
    const int64_t lines = CellCount(grid.size, shape).rows;
    grid.element_bits = BitWidth(tiling.dtype);
    grid.element_step = grid.element_bits * lines;
    grid.steps = {grid.element_bits, grid.bits * lines};
  }
  return grids;
}

// The same for the rest of `tiling` in a matrix of `shape`, with tiles as `plane` has them.
std::vector<TileGrid> GridsOfRest(Tiling tiling, const Encoding::Plane& plane, Extents shape,
                                  int64_t start) {
  const int64_t rows = tiling.kinds[0].size.rows;
  const int64_t first_row = shape.rows / rows * rows;
  int64_t first = start + tiling.BitsFor({first_row, shape.columns});
  for (TileKind& kind : tiling.kinds) {
    kind.size.rows = plane.rest_rows;
    kind.bits = kind.bits * plane.rest_rows / rows;
  }
  shape.rows -= first_row;
  std::vector<TileGrid> grids = GridsOf(tiling, shape, first);
  for (TileGrid& grid : grids) {
    grid.first_row = first_row;
    if (!plane.rest_by_columns) continue;
    const Extents count = CellCount(grid.size, shape);
    grid.first = std::exchange(first, first + Area(count) * grid.bits);
    grid.steps = {grid.bits, count.rows * grid.bits};
  }
  return grids;
}

std::string PlaneName(const Encoding& encoding, const Tiling& tiling) {
  constexpr std::pair<TermIndex, const char*> kNames[] = {
      {kCode, "codes"}, {kScale, "scales"}, {kZero, "zeros"}, {kOffset, "offsets"}};
  std::vector<int> fields;
  for (const TileKind& kind : tiling.kinds)
    fields.insert(fields.end(), kind.fields.begin(), kind.fields.end());
  for (const auto& [term, name] : kNames) {
    for (const int field : fields) {
      if (Reads(encoding.terms[term], field)) return name;
    }
  }
  return fields.empty() ? "constants" : encoding.fields[fields[0]].name.substr(0, 32);
}

// Adds the plane of one array to an encoding.
class PlaneFitter {
 public:
  PlaneFitter(BlackBox& box, const Draft& draft, int array, Extents unit)
      : box_(box), draft_(draft), array_(array), unit_(unit) {}

  absl::StatusOr<Encoding> AddTo(const Encoding& encoding) {
    constexpr size_t kMostTried = 64;
    TFMT_ASSIGN_OR_RETURN(std::vector<Tiling> tilings, ProposeTilings(box_, draft_, array_, unit_));
    // The tiles are made longer for each order, so some of each order stay in the running.
    std::map<Encoding::Order, size_t> tried;
    std::optional<Encoding> without_rest;
    for (const Tiling& tiling : tilings) {
      if (++tried[tiling.order] > kMostTried) continue;
      const std::optional<Encoding> fitted = WithTiles(encoding, tiling);
      if (!fitted) continue;
      if (!without_rest) TFMT_RETURN_IF_ERROR(ProbeRest(tiling));
      if (!rest_) return *fitted;
      if (!without_rest) without_rest = fitted;
      if (std::optional<Encoding> whole = WithRest(*fitted, tiling)) return *std::move(whole);
    }
    // The check will show the bytes of a rest that has no description.
    if (without_rest) return *without_rest;
    return Misfit();
  }

 private:
  int64_t StartIn(const Draft& draft) const { return 8 * draft.constants.starts[array_]; }

  std::optional<Encoding> WithTiles(Encoding encoding, const Tiling& tiling) {
    const std::string name = draft_.constants.count() == 1 ? "data" : PlaneName(encoding, tiling);
    encoding.planes.push_back({UnusedName(encoding.planes, name), tiling.dtype, tiling.order});
    const std::vector<TileGrid> grids = GridsOf(tiling, draft_.shape, StartIn(draft_));
    for (size_t i = 0; i < grids.size(); ++i) {
      const auto tile = static_cast<int>(encoding.tiles.size());
      encoding.tiles.push_back({array_, grids[i].size, grids[i].bits / 8});
      for (const int field : tiling.kinds[i].fields) {
        const auto parts = FitParts(draft_, field, grids[i]);
        if (!parts && misfit_ < 0) misfit_ = field;
        if (!parts) return std::nullopt;
        encoding.fields[field].tile = tile;
        encoding.fields[field].parts = *parts;
      }
      for (Field& field : ConstantFields(draft_, grids[i], tiling.dtype)) {
        field.name = UnusedName(encoding.fields, "constant");
        field.tile = tile;
        encoding.fields.push_back(std::move(field));
      }
    }
    return encoding;
  }

  // If the packer does not pad the last rows of this array, probes a shape that has the most of
  // them.
  absl::Status ProbeRest(const Tiling& tiling) {
    const int64_t rows = tiling.kinds[0].size.rows;
    const int64_t step = box_.source.step.rows;
    if (tiling.order != Encoding::Order::kByRows || rows == kWholeAxis || step % rows == 0)
      return absl::OkStatus();
    Extents shape = {step, draft_.shape.columns};
    while (shape.rows % rows != rows - std::gcd(rows, step)) shape.rows += step;
    TFMT_ASSIGN_OR_RETURN(const int64_t size, box_.SizeOf(array_, shape));
    if (8 * size * rows != tiling.BitsFor({rows, shape.columns}) * shape.rows)
      return absl::OkStatus();
    TFMT_ASSIGN_OR_RETURN(const Trace trace, Trace::Of(box_, shape));
    TFMT_ASSIGN_OR_RETURN(std::vector<Stored> stored, FindStored(box_, trace, unit_));
    TFMT_ASSIGN_OR_RETURN(rest_, Draft::Of(box_.source, trace, std::move(stored)));
    return absl::OkStatus();
  }

  std::optional<Encoding> WithRest(Encoding encoding, const Tiling& tiling) const {
    Encoding::Plane& plane = encoding.planes.back();
    const int64_t rows = tiling.kinds[0].size.rows;
    if (!plane.by_rows() || rows == kWholeAxis || rest_->shape.rows % rows == 0)
      return std::nullopt;
    for (const int64_t rest_rows : DivisorsOf(std::gcd(rows, rest_->shape.rows))) {
      const auto is_made_of = [&](int bits) {
        return std::ranges::all_of(tiling.kinds, [&](const TileKind& kind) {
          return kind.bits * rest_rows % (rows * bits) == 0;
        });
      };
      if (!is_made_of(8)) continue;
      plane.dtype = is_made_of(BitWidth(tiling.dtype)) ? tiling.dtype : DType::kU8;
      plane.rest_rows = rest_rows;
      for (const bool by_columns : {false, true}) {
        plane.rest_by_columns = by_columns;
        if (SetRestParts(encoding, tiling)) return encoding;
      }
    }
    return std::nullopt;
  }

  bool SetRestParts(Encoding& encoding, const Tiling& tiling) const {
    const std::vector<TileGrid> grids =
        GridsOfRest(tiling, encoding.planes.back(), rest_->shape, StartIn(*rest_));
    for (size_t i = 0; i < grids.size(); ++i) {
      for (const int field : tiling.kinds[i].fields) {
        const int same = rest_->encoding.FindField(encoding.fields[field].name);
        if (same < 0 || rest_->stored[same].cell != draft_.stored[field].cell) return false;
        const auto parts = FitParts(*rest_, same, grids[i]);
        if (!parts) return false;
        encoding.fields[field].rest_parts = *parts;
      }
      const int64_t tile = std::ssize(encoding.tiles) - std::ssize(grids) + i;
      const std::vector<Field> constants = ConstantFields(*rest_, grids[i], tiling.dtype);
      auto constant = constants.begin();
      for (size_t field = draft_.stored.size(); field < encoding.fields.size(); ++field) {
        if (encoding.fields[field].tile != tile) continue;
        if (constant == constants.end()) return false;
        encoding.fields[field].rest_parts = constant++->parts;
      }
    }
    return true;
  }

  absl::Status Misfit() const {
    const Packed& packed = draft_.constants;
    const auto in_array = [&](int64_t byte) { return packed.ArrayOf(byte) == array_; };
    const std::string bytes =
        misfit_ < 0 ? packed.BytesText(in_array)
                    : Cat(BytesOf(draft_.stored[misfit_], packed), ", which hold field ",
                          draft_.encoding.fields[misfit_].name);
    return Invalid("for the shape ", ShapeText(draft_.shape), ", it cannot explain ", bytes,
                   ". Their order is not digits of the row and the column in tiles that repeat. If "
                   "that array has a header, or parts that follow each other, return each part as "
                   "an array of its own");
  }

  BlackBox& box_;
  const Draft& draft_;
  int array_;
  Extents unit_;
  std::optional<Draft> rest_;  // Of a shape that has a rest, if the array has one.
  int misfit_ = -1;            // The first field that did not fit a tiling.
};

}  // namespace

absl::StatusOr<Encoding> WithPlanes(BlackBox& box, const Draft& draft, Extents unit) {
  Encoding encoding = draft.encoding;
  for (int array = 0; array < draft.constants.count(); ++array) {
    TFMT_ASSIGN_OR_RETURN(encoding, PlaneFitter(box, draft, array, unit).AddTo(encoding));
  }
  TFMT_RETURN_IF_ERROR(
      Within("its layout is more than a description can say", CompleteEncoding(encoding)));
  if (!Dials::For(encoding)) encoding.fit = {};
  return encoding;
}

}  // namespace tfmt::learning
