// Layouts whose values come from running MegEngine and oneDNN.

#include <simdjson.h>

#include "support/testing.h"

namespace tfmt {
namespace {

using simdjson::dom::element;

Dims NumbersIn(element list) {
  Dims numbers;
  for (const element number : simdjson::dom::array(list)) numbers.push_back(int64_t{number});
  return numbers;
}

bool Has(element object, std::string_view key) { return object[key].error() == simdjson::SUCCESS; }

absl::StatusOr<Layout> LayoutOfVector(element line) {
  const absl::StatusOr<Format> format = ParseFormat(std::string_view(line["format"]));
  if (!format.ok()) return format.status();
  const DType dtype = Must(ParseDType(std::string_view(line["dtype"])));
  const Dims shape = NumbersIn(line["shape"]);
  return Has(line, "strides") ? Layout::Create(dtype, shape, *format, NumbersIn(line["strides"]))
                              : Layout::Create(dtype, shape, *format);
}

void CheckKey(element line, const Layout& layout, std::string_view key, element value) {
  const auto number = [&](const char* name) { return int64_t{value[name]}; };
  if (key == "strides") {
    EXPECT_EQ(layout.strides(), NumbersIn(value));
  } else if (key == "padded_shape") {
    EXPECT_EQ(layout.padded_shape(), NumbersIn(value));
  } else if (key == "size_bytes") {
    EXPECT_EQ(layout.size_bytes(), int64_t{value});
  } else if (key == "contiguous") {
    EXPECT_EQ(layout.is_contiguous(), bool{value});
  } else if (key == "span") {
    EXPECT_EQ(layout.span(), (Span{number("low_elem"), number("high_elem"), number("low_byte"),
                                   number("high_byte")}));
  } else if (key == "collapsed") {
    EXPECT_EQ(layout.Collapse().map().shape, NumbersIn(value["shape"]));
    if (Has(value, "strides")) {
      EXPECT_EQ(layout.Collapse().strides(), NumbersIn(value["strides"]));
    }
    if (Has(value, "axis")) {
      EXPECT_EQ(Must(GetImageGeometry(layout.Collapse())).axis, number("axis"));
    }
  } else if (key == "image") {
    const ImageGeometry image = Must(GetImageGeometry(layout));
    EXPECT_EQ(image,
              (ImageGeometry{image.axis, number("width"), number("height"), number("row_pitch")}));
  } else {
    ASSERT_EQ(key, "offsets");
    Dims offsets;
    for (const element index : simdjson::dom::array(line["at"])) {
      offsets.push_back(Must(layout.OffsetOf(NumbersIn(index))));
    }
    EXPECT_EQ(offsets, NumbersIn(value));
  }
}

TEST(Vectors, AllHold) {
  const std::string file = ReadFile(TFMT_TEST_DATA "/layouts.jsonl");
  const std::vector<std::string_view> lines = SplitText(Trim(file), '\n');
  ASSERT_EQ(lines.size(), 291U);
  simdjson::dom::parser parser;
  for (const std::string_view text : lines) {
    SCOPED_TRACE(text);
    const element line = parser.parse(std::string(text));
    const absl::StatusOr<Layout> layout = LayoutOfVector(line);
    EXPECT_EQ(layout.ok(), !Has(line["expect"], "error")) << layout.status();
    if (!layout.ok()) continue;
    for (const auto [key, value] : simdjson::dom::object(line["expect"])) {
      CheckKey(line, *layout, key, value);
    }
  }
}

}  // namespace
}  // namespace tfmt
