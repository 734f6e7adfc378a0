#include "opencl/sweep_code.h"

#include <set>

#include "base/arithmetic.h"
#include "base/text.h"

namespace tfmt::opencl {
namespace {

Position Moved(Position position, const Position& by) {
  for (size_t axis = 0; axis < by.size(); ++axis) position[axis] = position[axis] + by[axis];
  return position;
}

// Splits the items of a sweep into cases in which every lane is known to be an element, known to
// be padding, or known to be outside. For 67 channels in nChw16c and 4 lanes, the cases start at
// channels 0, 64 and 68.
class CaseWriter {
 public:
  CaseWriter(const TileVisitor& sweep, KernelBody& body,
             absl::FunctionRef<void(const Lanes&)> visit, Position in_tile)
      : sweep_(sweep), body_(body), visit_(visit), in_tile_(std::move(in_tile)) {}

  // `first` is the position of the item's first lane. Its case is known for the axes before `axis`.
  void Write(Position first, int axis) {
    if (axis == std::ssize(first)) return VisitLanes(first);
    int64_t box = 1;
    for (const TileLoop& loop : sweep_.walk.lanes) box *= loop.axis == axis ? loop.size : 1;
    std::set<int64_t> ends;
    for (const int64_t edge : {sweep_.shape[axis], sweep_.extents[axis]})
      ends.insert({edge / box * box, RoundUp(edge, box)});
    ends.erase(0);
    const Index own = first[axis];
    if (own.Highest() < *ends.begin()) return Write(first, axis + 1);
    const std::string boxes = NameOf(body_, Divide(body_, own, box).quotient);
    int64_t start = 0;
    for (const int64_t end : ends) {
      body_.Open(Cat(start == 0 ? "" : "else ", "if (", boxes, " < ", end / box, ")"));
      const std::string further = body_.Let("Index", Cat(boxes, " - ", start / box));
      first[axis] = Index::Variable(further, (end - start) / box - 1) * box + start;
      Write(first, axis + 1);
      body_.Close();
      start = end;
    }
  }

 private:
  void VisitLanes(const Position& first) {
    Lanes lanes;
    for (int64_t lane = 0; lane < StepsOf(sweep_.walk.lanes); ++lane) {
      const Position step = PositionAfter(body_, sweep_.walk.lanes, first.size(), lane);
      const Position position = Moved(first, step);
      if (IsBelow(body_, position, sweep_.extents) == kNever) continue;
      lanes.push_back(
          {Moved(in_tile_, step), position, IsBelow(body_, position, sweep_.shape) == kAlways});
    }
    visit_(lanes);
  }

  const TileVisitor& sweep_;
  KernelBody& body_;
  absl::FunctionRef<void(const Lanes&)> visit_;
  Position in_tile_;
};

}  // namespace

Position PositionAfter(KernelBody& body, const TileLoops& loops, size_t rank, Index step) {
  Position position(rank);
  for (const TileLoop& loop : loops) {
    const auto [left, own] = Divide(body, step, loop.size);
    position[loop.axis] = position[loop.axis] + own * loop.place;
    step = left;
  }
  return position;
}

void TileVisitor::Write(KernelBody& body, absl::FunctionRef<void(const Lanes&)> visit) const {
  const int64_t items = StepsOf(walk.items);
  body.OpenItemLoop(items);
  const Position in_tile =
      PositionAfter(body, walk.items, shape.size(), Index::Variable("item", items - 1));
  CaseWriter(*this, body, visit, in_tile).Write(Moved(origin, in_tile), 0);
  body.Close();
}

}  // namespace tfmt::opencl
