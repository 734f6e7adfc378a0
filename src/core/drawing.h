// A picture of which element lies where.

#ifndef TFMT_CORE_DRAWING_H_
#define TFMT_CORE_DRAWING_H_

#include <string>
#include <vector>

#include "tfmt/layout.h"

namespace tfmt {

// The lines of a grid with one cell per slot of the span, cut short if that is large.
std::vector<std::string> DrawLayout(const Layout& layout);

// The same grid as an SVG image, coloured by channel.
std::string DrawLayoutAsSvg(const Layout& layout);

}  // namespace tfmt

#endif  // TFMT_CORE_DRAWING_H_
