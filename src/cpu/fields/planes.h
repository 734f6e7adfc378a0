// The memory of an encoded tensor, and how a view's row-major indices fall into its matrices.
#ifndef TFMT_CPU_FIELDS_PLANES_H_
#define TFMT_CPU_FIELDS_PLANES_H_

#include "absl/functional/function_ref.h"
#include "cpu/fields/field_plan.h"
#include "cpu/plan/field_port.h"
#include "encoding/placement.h"
#include "tfmt/layout.h"

namespace tfmt {

// The whole tensor that an encoded layout is a view of. The plan and the layout must outlive it.
struct Planes {
  Planes(const FieldPlan& plan, const Layout& layout, void* buffer);

  const Encoding& encoding() const { return plan->encoding; }
  // The panels in which it is best read.
  FieldGrid Grid() const;
  // The rectangle of `count` values whose first has the row-major `index`.
  Rect RectAt(int64_t index, Extents count) const;
  // How many rows apart the rows of such a rectangle are, if their indices are `pitch` apart.
  int64_t RowStep(Extents count, int64_t pitch) const {
    return count.rows > 1 ? pitch / size.columns : 1;
  }

  const FieldPlan* plan;
  const PlanePlacement* placement;
  uint8_t* buffer;
  Extents size;  // Of a matrix. A batch counts as one tall matrix if its tiles lie in the same way.
  int64_t matrices;
  bool rows_are_apart;  // No tile has several rows, so a rectangle may skip rows.
};

// Cuts `runs` into parts that are rectangles of `size` on each side that has planes. `first` and
// `pitch` have the offsets of a part's first value, and from one of its rows to the next.
void ForEachRect(const ValueRuns& runs, const Planes* from, const Planes* to,
                 absl::FunctionRef<void(Offsets first, Extents size, Offsets pitch)> visit);

// How a view covers the blocks of its tensor.
struct Coverage {
  static Coverage Of(const Layout& view, const Planes& planes);

  // It has all of each row, or of each column, that it touches, and in rising order.
  bool whole_rows = false;
  bool whole_columns = false;
  bool whole_tiles = false;  // But for those that span all rows.
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_PLANES_H_
