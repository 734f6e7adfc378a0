// Pictures of which element lies where.

#ifndef TFMT_LAYOUT_DRAWING_H_
#define TFMT_LAYOUT_DRAWING_H_

#include <string>
#include <vector>

#include "tfmt/layout.h"

namespace tfmt {

// The lines of a grid that shows which element lies in each slot of the span. It is cut short if
// the span is large. For an encoded layout they show the bytes of a block.
std::vector<std::string> DrawLayout(const Layout& layout);
// The same grid as an SVG image, coloured by channel.
std::string DrawLayoutAsSvg(const Layout& layout);

}  // namespace tfmt

#endif  // TFMT_LAYOUT_DRAWING_H_
