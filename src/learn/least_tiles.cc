// The smallest tiles that suit the periods of the fields in an array.

#include <algorithm>

#include "base/text.h"
#include "learn/tiling.h"
#include "learn/unit.h"

namespace tfmt::learning {
namespace {

// How one field repeats in its array.
struct Rhythm {
  int field;
  Extents period;    // In values. It is kWholeAxis along an axis that one cell spans.
  Extents distance;  // In bits, from one period to the next.
};

std::optional<Rhythm> RhythmOf(const Draft& draft, int field) {
  const Stored& stored = draft.stored[field];
  const Extents count = CellCount(stored.cell, draft.shape);
  Rhythm rhythm = {field, {kWholeAxis, kWholeAxis}, {0, 0}};
  for (const Axis axis : kBothAxes) {
    if (stored.cell.*axis == kWholeAxis) continue;
    const int64_t stride = axis == &Extents::rows ? count.columns : 1;
    int64_t cells = 1;
    for (const Stored::Run& run : stored.runs)
      cells = std::lcm(cells, PeriodOf(run.places.data(), count.*axis, stride));
    if (cells == 0 || cells >= count.*axis) return std::nullopt;
    rhythm.period.*axis = cells * stored.cell.*axis;
    rhythm.distance.*axis = stored.runs[0].places[cells * stride] - stored.runs[0].places[0];
    if (rhythm.distance.*axis <= 0) return std::nullopt;
  }
  return rhythm;
}

// The bits of a line over which a kind of tile has its fields.
struct Section {
  TileKind kind;
  int64_t first;
  int64_t end;
};

class TilingProposer {
 public:
  TilingProposer(const Draft& draft, int array, std::vector<Rhythm> rhythms)
      : draft_(draft),
        rhythms_(std::move(rhythms)),
        start_(8 * draft.constants.starts[array]),
        bits_(8 * draft.constants.SizeOf(array)) {}

  // The smallest tiles for an order in which whole tiles follow each other. The array gains
  // `growth` bits if the matrix gains a `unit` along the lines.
  std::optional<Tiling> InLines(Encoding::Order order, Extents unit, Extents growth) const {
    const Axis along = Tiling{order}.along();
    Extents whole_line = {kWholeAxis, kWholeAxis};
    whole_line.*OtherAxis(along) = CommonPeriod(OtherAxis(along));
    const int64_t lines = Area(CellCount(whole_line, draft_.shape));
    if (!Divides(whole_line) || bits_ % (8 * lines) != 0) return std::nullopt;
    const std::vector<Section> sections = SectionsOf(whole_line, along);
    const Line line = {order, whole_line, bits_ / lines};

    // What the fields do not account for is a kind of tile that has only constants.
    TileKind constants = {whole_line, growth.*along / lines};
    constants.size.*along = unit.*along;
    for (const Section& section : sections) {
      const int64_t length = section.kind.size.*along;
      if (length != kWholeAxis) constants.bits -= section.kind.bits * unit.*along / length;
    }
    if (constants.bits <= 0 || constants.bits % 8 != 0) return Fill(line, sections);
    return FillWithConstants(line, sections, constants);
  }

  // The smallest tile for an array that is transposed element by element.
  std::optional<Tiling> Transposed() const {
    TileKind kind = {{CommonPeriod(&Extents::rows), CommonPeriod(&Extents::columns)}};
    const Rhythm& first = rhythms_[0];
    if (kind.size.rows == kWholeAxis) return std::nullopt;
    int64_t element = first.distance.rows * (kind.size.rows / first.period.rows);
    for (; element < 8; element *= 2) kind.size.rows *= 2;
    const absl::StatusOr<DType> dtype = ParseDType(Cat("u", element));
    if (!dtype.ok() || !Divides(kind.size)) return std::nullopt;
    kind.bits = bits_ / Area(CellCount(kind.size, draft_.shape));
    for (const Rhythm& rhythm : rhythms_) kind.fields.push_back(rhythm.field);
    if (kind.bits % element != 0) return std::nullopt;
    return Tiling{Encoding::Order::kColumnMajor, {kind}, *dtype};
  }

 private:
  struct Line {
    Encoding::Order order;
    Extents size;
    int64_t bits;
  };

  // From the end of the line, each section gets its tiles, and what lies between two is one tile.
  std::optional<Tiling> Fill(const Line& line, const std::vector<Section>& sections) const {
    Tiling tiling = {line.order};
    const Axis along = tiling.along();
    TileKind between = {line.size};
    int64_t end = line.bits;
    int64_t free_end = end;
    const auto add_between = [&](int64_t first) {
      between.bits = end - first;
      if (between.bits > 0 || !between.fields.empty()) tiling.kinds.push_back(between);
      between.fields.clear();
    };
    for (auto section = sections.rbegin(); section != sections.rend(); ++section) {
      const TileKind& kind = section->kind;
      if (kind.size.*along == kWholeAxis) {
        between.fields.insert(between.fields.begin(), kind.fields[0]);
        free_end = std::min(free_end, section->first / 8 * 8);
        continue;
      }
      if (!Divides(kind.size) || section->end > free_end) return std::nullopt;
      const int64_t length = draft_.shape.*along / kind.size.*along * kind.bits;
      const int64_t first = StartOf(*section, length, free_end);
      if (first < 0 || first + length < section->end) return std::nullopt;
      add_between(first + length);
      tiling.kinds.push_back(kind);
      free_end = end = first;
    }
    add_between(0);
    std::ranges::reverse(tiling.kinds);
    return tiling;
  }

  // The same with one more section, of the shortest tiles into which `constants` can be cut.
  std::optional<Tiling> FillWithConstants(const Line& line, const std::vector<Section>& sections,
                                          const TileKind& constants) const {
    const Axis along = Tiling{line.order}.along();
    const int64_t length = draft_.shape.*along / constants.size.*along * constants.bits;
    for (int64_t first = 0; first + length <= line.bits; first += 8) {
      const auto overlaps = [&](const Section& section) {
        return section.first < first + length && first < section.end;
      };
      if (std::ranges::any_of(sections, overlaps) || !Repeats(first, length, constants.bits))
        continue;
      Section own = {constants, first, first + length};
      for (const int64_t cuts : DivisorsOf(std::gcd(constants.size.*along, constants.bits / 8))) {
        if (!Repeats(first, length, constants.bits / cuts)) continue;
        own.kind.size.*along = constants.size.*along / cuts;
        own.kind.bits = constants.bits / cuts;
      }
      std::vector<Section> all = sections;
      all.insert(std::ranges::upper_bound(all, first, {}, &Section::first), own);
      if (std::optional<Tiling> tiling = Fill(line, all)) return tiling;
    }
    return std::nullopt;
  }

  // Whether the constants in `length` bits of the first line repeat after `period` bits.
  bool Repeats(int64_t first, int64_t length, int64_t period) const {
    const uint8_t* bytes = &draft_.constants.bytes[(start_ + first) / 8];
    return std::equal(bytes + period / 8, bytes + length / 8, bytes);
  }

  int64_t CommonPeriod(Axis axis) const {
    int64_t common = 1;
    for (const Rhythm& rhythm : rhythms_) common = std::lcm(common, rhythm.period.*axis);
    return common;
  }

  bool Divides(Extents size) const {
    return std::ranges::all_of(kBothAxes, [&](Axis axis) {
      return size.*axis == kWholeAxis || draft_.shape.*axis % size.*axis == 0;
    });
  }

  Section SectionOf(const Rhythm& rhythm, Extents whole_line, Axis along) const {
    const Stored& stored = draft_.stored[rhythm.field];
    Section section = {{whole_line, rhythm.distance.*along, {rhythm.field}}, INT64_MAX, 0};
    section.kind.size.*along = rhythm.period.*along;
    Extents line = draft_.shape;
    if (const Axis across = OtherAxis(along); whole_line.*across != kWholeAxis)
      line.*across = whole_line.*across;
    const Extents cells = CellCount(stored.cell, line);
    const int64_t pitch = CellCount(stored.cell, draft_.shape).columns;
    for (const Stored::Run& run : stored.runs) {
      for (int64_t i = 0; i < Area(cells); ++i) {
        const int64_t place = run.places[i / cells.columns * pitch + i % cells.columns] - start_;
        section.first = std::min(section.first, place);
        section.end = std::max(section.end, place + run.bits);
      }
    }
    return section;
  }

  // The sections of the first line, in order. Fields that take turns share one, and each field that
  // spans the line has its own.
  std::vector<Section> SectionsOf(Extents whole_line, Axis along) const {
    std::vector<Section> own;
    for (const Rhythm& rhythm : rhythms_) own.push_back(SectionOf(rhythm, whole_line, along));
    std::ranges::sort(own, {}, &Section::first);
    std::vector<Section> sections;
    for (const Section& next : own) {
      const int64_t period = next.kind.size.*along;
      if (sections.empty() || next.first >= sections.back().end || period == kWholeAxis ||
          sections.back().kind.size.*along == kWholeAxis) {
        sections.push_back(next);
        continue;
      }
      TileKind& kind = sections.back().kind;
      const int64_t factor = period / std::gcd(period, kind.size.*along);
      kind.size.*along *= factor;
      kind.bits *= factor;
      kind.fields.push_back(next.kind.fields[0]);
      sections.back().end = std::max(sections.back().end, next.end);
    }
    for (Section& section : sections) {
      const int64_t factor = 8 / std::gcd(section.kind.bits, 8);
      section.kind.size.*along *= factor;
      section.kind.bits *= factor;
    }
    return sections;
  }

  // The last bit at which the tiles of `section` can start, or -1. They take `length` bits and stop
  // by `end`. A start with which all of them have the same constants goes first.
  int64_t StartOf(const Section& section, int64_t length, int64_t end) const {
    const int64_t last = std::min(section.first / 8 * 8, end - length);
    for (int64_t first = last; first >= 0 && first + length >= section.end; first -= 8) {
      if (Repeats(first, length, section.kind.bits)) return first;
    }
    return std::max<int64_t>(last, -1);
  }

  const Draft& draft_;
  std::vector<Rhythm> rhythms_;
  int64_t start_;
  int64_t bits_;
};

}  // namespace

std::vector<Tiling> LeastTilings(const Draft& draft, int array, Extents unit, Extents growth) {
  std::vector<Rhythm> rhythms;
  for (int field = 0; field < std::ssize(draft.stored); ++field) {
    if (draft.stored[field].array != array) continue;
    const std::optional<Rhythm> rhythm = RhythmOf(draft, field);
    if (!rhythm) return {};
    rhythms.push_back(*rhythm);
  }
  const TilingProposer proposer(draft, array, std::move(rhythms));
  std::vector<Tiling> tilings;
  for (const std::optional<Tiling>& tiling :
       {proposer.InLines(Encoding::Order::kByRows, unit, growth),
        proposer.InLines(Encoding::Order::kByColumns, unit, growth), proposer.Transposed()}) {
    if (tiling) tilings.push_back(*tiling);
  }
  return tilings;
}

}  // namespace tfmt::learning
