// tfmt formats, and tfmt layout.

#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "layout/drawing.h"
#include "tfmt/encoding.h"
#include "tfmt/image2d.h"

namespace tfmt::cli {
namespace {

struct Explanation {
  Layout layout;
  std::vector<Dims> indices = {};
  Dims offsets = {};
};

Explanation Explain(const Arguments& arguments) {
  const Format format = Unwrap(ParseFormat(arguments.format), "FORMAT");
  const DType dtype = Unwrap(ParseDType(arguments.dtype), "--dtype");
  if (!arguments.shape && !format.is_encoded())
    BadUsage("--shape", "it is required for ", Printable(format.name()));
  const Dims shape = arguments.shape ? Unwrap(ParseDims(*arguments.shape), "--shape")
                                     : DescribeEncoding(format)->block_shape;
  Layout layout = Unwrap(Layout::Create(dtype, shape, format));
  if (arguments.strides) {
    const Dims strides = Unwrap(ParseDims(*arguments.strides), "--strides");
    layout = Unwrap(Layout::Create(dtype, shape, format, strides));
  }
  Explanation result = {std::move(layout)};
  for (const std::string& text : arguments.at) {
    const Dims index = Unwrap(ParseDims(text), "--at");
    result.offsets.emplace_back() = Unwrap(result.layout.OffsetOf(index));
    result.indices.push_back(index);
  }
  return result;
}

Json::Members AsJson(const Explanation& explanation) {
  const Layout& layout = explanation.layout;
  const Span span = layout.span();
  const Layout collapsed = layout.Collapse();
  Json::Members few = {{"shape", collapsed.shape()},
                       {"strides", collapsed.strides()},
                       {"format", collapsed.format().name()}};
  if (const auto image = GetImageGeometry(collapsed); image.ok()) {
    few.emplace_back("axis", image->axis);
  }
  Json::Members members = {{"format", layout.format().name()},
                           {"dtype", layout.dtype()},
                           {"shape", layout.shape()},
                           {"strides", layout.strides()},
                           {"padded_shape", layout.padded_shape()},
                           {"size_bytes", layout.size_bytes()},
                           {"contiguous", layout.is_contiguous()},
                           {"span", Json::Object({{"low_elem", span.low_elem},
                                                  {"high_elem", span.high_elem},
                                                  {"low_byte", span.low_byte},
                                                  {"high_byte", span.high_byte}})},
                           {"collapsed", Json::Object(few)},
                           {"offsets", explanation.offsets}};
  if (const auto image = GetImageGeometry(layout); image.ok()) {
    members.emplace_back("image", Json::Object({{"width", image->width},
                                                {"height", image->height},
                                                {"row_pitch", image->row_pitch}}));
  }
  if (const auto encoding = DescribeEncoding(layout.format()); encoding.ok()) {
    members.emplace_back(
        "encoding",
        Json::Object({{"description", encoding->description},
                      {"planes", Json::List({encoding->planes.begin(), encoding->planes.end()})},
                      {"fields", Json::List({encoding->fields.begin(), encoding->fields.end()})},
                      {"block_shape", encoding->block_shape}}));
  }
  return members;
}

void PrintEncoded(const Layout& layout) {
  constexpr size_t kLongestLine = 100;  // A table may have thousands of values.
  const double bits =
      8 * static_cast<double>(layout.size_bytes()) / static_cast<double>(layout.element_count());
  std::vector<std::vector<std::string>> rows = {
      {"format", Printable(layout.format().name())},
      {"shape", Cat(layout.shape())},
      {"size",
       Cat(layout.size_bytes(), " bytes",
           layout.element_count() > 0 ? absl::StrFormat(", %.4g bits per weight", bits) : "")}};
  std::istringstream description(DescribeEncoding(layout.format())->description);
  for (std::string line; std::getline(description, line);) {
    if (line.starts_with("table") && line.size() > kLongestLine)
      line = line.substr(0, line.rfind(' ', kLongestLine)) + " ...";
    rows.push_back({rows.size() == 3 ? "encoding" : "", line});
  }
  PrintTable(rows);
}

void PrintText(const Explanation& explanation) {
  const Layout& layout = explanation.layout;
  if (layout.is_encoded()) return PrintEncoded(layout);
  const Span span = layout.span();
  const Layout collapsed = layout.Collapse();
  std::vector<std::vector<std::string>> rows = {
      {"format", Printable(layout.format().name())},
      {"dtype", Cat(layout.dtype())},
      {"shape", Cat(layout.shape())},
      {"padded shape", Cat(layout.padded_shape())},
      {"strides", Cat(layout.strides())},
      {"digits", Cat(layout.map().ToString(), "  as (axis,size,stride)")},
      {"size", Cat(layout.size_bytes(), " bytes")},
      {"contiguous", layout.is_contiguous() ? "yes" : "no"},
      {"span", Cat("elements ", span.low_elem, " to ", span.high_elem, ", bytes ", span.low_byte,
                   " to ", span.high_byte)},
      {"collapsed", Cat(Printable(collapsed.format().name()), " ", collapsed.shape(), ", strides ",
                        collapsed.strides())}};
  if (const auto image = GetImageGeometry(layout); image.ok()) {
    rows.push_back({"image", Cat(image->width, " pixels wide, ", image->height, " high, row pitch ",
                                 image->row_pitch, " bytes")});
  }
  for (size_t i = 0; i < explanation.indices.size(); ++i) {
    rows.push_back({Cat("at ", explanation.indices[i]), Cat("offset ", explanation.offsets[i])});
  }
  PrintTable(rows);
}

}  // namespace

void ListFormats(const Arguments& arguments) {
  std::vector<Json> kinds;
  for (const FormatKind& kind : FormatKinds()) {
    kinds.push_back(
        Json::Object({{"name", kind.name},
                      {"summary", kind.summary},
                      {"examples", Json::List({kind.examples.begin(), kind.examples.end()})}}));
    if (arguments.json) continue;
    PrintLine(Printable(Cat(kind.name, ": ", kind.summary)));
    if (!kind.examples.empty()) PrintLine(Printable("    " + absl::StrJoin(kind.examples, "  ")));
  }
  if (arguments.json) PrintJson({{"kinds", Json::List(kinds)}});
}

void ExplainLayout(const Arguments& arguments) {
  const Explanation explanation = Explain(arguments);
  std::vector<std::string> drawing;
  if (arguments.draw) drawing = DrawLayout(explanation.layout);
  if (arguments.json) {
    Json::Members members = AsJson(explanation);
    if (arguments.draw)
      members.emplace_back("drawing", Json::List({drawing.begin(), drawing.end()}));
    PrintJson(members);
    return;
  }
  PrintText(explanation);
  if (arguments.draw) PrintLine("\n" + absl::StrJoin(drawing, "\n"));
}

}  // namespace tfmt::cli
