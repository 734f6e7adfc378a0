#include "learn/tiling.h"

#include <algorithm>

#include "base/status.h"

namespace tfmt::learning {
namespace {

using enum Encoding::Order;

// Adds `tiling` with each kind of tile from `kind` on made longer in all ways that divide `unit`.
void AddLonger(Tiling tiling, size_t kind, Extents unit, std::vector<Tiling>& all) {
  constexpr size_t kMostTilings = 4096;
  if (kind == tiling.kinds.size()) return all.push_back(std::move(tiling));
  const TileKind least = tiling.kinds[kind];
  const int64_t length = least.size.*tiling.along();
  const int64_t most = length == kWholeAxis ? 1 : std::lcm(length, unit.*tiling.along()) / length;
  for (const int64_t factor : DivisorsOf(most)) {
    if (factor > 1 && (least.bits * factor > 8 * kMaxTileBytes || all.size() >= kMostTilings))
      break;
    tiling.kinds[kind].size.*tiling.along() = length * factor;
    tiling.kinds[kind].bits = least.bits * factor;
    AddLonger(tiling, kind + 1, unit, all);
  }
}

// Whether an array of constants is `lines` equal lines of equal tiles, which are transposed in
// elements of `element` bytes.
bool RepeatsTransposed(absl::Span<const uint8_t> bytes, int64_t lines, int64_t tile, int element) {
  if (tile % element != 0) return false;
  for (int64_t i = 0; i < std::ssize(bytes); ++i) {
    const int64_t in_tile = i / (lines * element) % (tile / element);
    if (bytes[i] != bytes[in_tile * lines * element + i % element]) return false;
  }
  return true;
}

// The tilings of an array that holds only constants: any tile with which they repeat.
std::vector<Tiling> TilingsOfConstants(const Draft& draft, int array, Extents unit,
                                       Extents growth) {
  const int64_t size = draft.constants.SizeOf(array);
  const absl::Span<const uint8_t> bytes(&draft.constants.bytes[draft.constants.starts[array]],
                                        size);
  const auto extents = [&](Axis axis) {
    return growth.*axis == 0 ? std::vector{kWholeAxis} : DivisorsOf(unit.*axis);
  };
  std::vector<Tiling> tilings;
  for (const int64_t rows : extents(&Extents::rows)) {
    for (const int64_t columns : extents(&Extents::columns)) {
      const Extents count = CellCount({rows, columns}, draft.shape);
      if (size % Area(count) != 0) continue;
      const int64_t tile = size / Area(count);
      const TileKind kind = {{rows, columns}, 8 * tile};
      if (std::equal(bytes.begin() + tile, bytes.end(), bytes.begin())) {
        tilings.push_back({kByRows, {kind}});
        continue;
      }
      for (const DType dtype : {DType::kU8, DType::kU16, DType::kU32, DType::kU64}) {
        if (RepeatsTransposed(bytes, count.rows, tile, BitWidth(dtype) / 8))
          tilings.push_back({kColumnMajor, {kind}, dtype});
      }
    }
  }
  return tilings;
}

std::vector<Tiling> TilingsOfFields(const Draft& draft, int array, Extents unit, Extents growth) {
  std::vector<Tiling> tilings;
  for (const Tiling& least : LeastTilings(draft, array, unit, growth))
    AddLonger(least, 0, unit, tilings);
  for (Tiling& tiling : tilings) {
    const bool is_one_column =
        tiling.kinds.size() == 1 && tiling.kinds[0].size.columns == kWholeAxis;
    if (is_one_column && tiling.order == kByColumns) tiling.order = kByRows;
  }
  return tilings;
}

// Shapes that the packer takes, and that fill a unit along one axis only.
std::vector<Extents> RaggedShapes(Extents step, Extents unit) {
  std::vector<Extents> shapes;
  for (const Axis axis : kBothAxes) {
    for (int64_t steps = 0; (steps + 1) * step.*axis < unit.*axis;
         steps += std::max<int64_t>(steps, 1))
      shapes.emplace_back(unit).*axis = (steps + 1) * step.*axis;
  }
  return shapes;
}

}  // namespace

int64_t Tiling::BitsFor(Extents shape) const {
  int64_t bits = 0;
  for (const TileKind& kind : kinds) bits += Area(CellCount(kind.size, shape)) * kind.bits;
  return bits;
}

absl::StatusOr<std::vector<Tiling>> ProposeTilings(BlackBox& box, const Draft& draft, int array,
                                                   Extents unit) {
  std::vector<std::pair<Extents, int64_t>> sizes;
  Extents growth;
  for (const Axis axis : kBothAxes) {
    Extents shorter = draft.shape;
    shorter.*axis -= unit.*axis;
    TFMT_ASSIGN_OR_RETURN(const int64_t size, box.SizeOf(array, shorter));
    sizes.emplace_back(shorter, size);
    growth.*axis = 8 * (draft.constants.SizeOf(array) - size);
  }
  std::vector<Tiling> tilings = std::ranges::count(draft.stored, array, &Stored::array) == 0
                                    ? TilingsOfConstants(draft, array, unit, growth)
                                    : TilingsOfFields(draft, array, unit, growth);
  for (const Extents shape : RaggedShapes(box.source.step, unit)) {
    TFMT_ASSIGN_OR_RETURN(const int64_t size, box.SizeOf(array, shape));
    sizes.emplace_back(shape, size);
  }
  const DType own = draft.constants.dtypes[array];
  for (Tiling& tiling : tilings) {
    const auto is_whole = [&](const TileKind& kind) { return kind.bits % BitWidth(own) == 0; };
    const bool suits = tiling.order == kColumnMajor ? BitWidth(own) == BitWidth(tiling.dtype)
                                                    : std::ranges::all_of(tiling.kinds, is_whole);
    if (suits && BitWidth(own) >= 8 && own != DType::kBool) tiling.dtype = own;
  }
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) {
    const auto differs = [&](const auto& size) {
      return tiling.BitsFor(size.first) != 8 * size.second;
    };
    return std::tuple(std::ranges::count_if(sizes, differs), tiling.order == kColumnMajor,
                      tiling.dtype != own);
  });
  return tilings;
}

}  // namespace tfmt::learning
