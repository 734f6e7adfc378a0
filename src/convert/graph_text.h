// Keeping the text of a stored graph true while its constants change.
//
// An archive with a graph has the tensor "tfmt.graph", whose text declares each constant. Take
// --dtype f16. The line
//
//   constant %w: f32[8,3] Ohwi8o
//
// becomes the two lines below, and the graph's nodes then read %w.restored. So the text says what
// is stored, and the nodes get what they were planned for.
//
//   constant %w: f16[8,3] Ohwi8o
//   %w.restored: f32[8,3] Ohwi8o = Reorder(%w) {to="f32"}

#ifndef TFMT_CONVERT_GRAPH_TEXT_H_
#define TFMT_CONVERT_GRAPH_TEXT_H_

#include <vector>

#include "convert/decision.h"
#include "tfmt/archive.h"

namespace tfmt {

// Rules other than renames and selections never apply to it.
inline constexpr char kGraphTextTensor[] = "tfmt.graph";

// Gives the graph's tensor a new text, if the output has that tensor and a constant changes.
// Refuses to leave out a constant.
absl::Status UpdateGraphText(const Archive& input, std::vector<Decision>& decisions,
                             const AllowedLosses& allow);

}  // namespace tfmt

#endif  // TFMT_CONVERT_GRAPH_TEXT_H_
