// The rules for ONNX's operations that reshape, cut, pad or repeat.

#include <algorithm>
#include <cmath>

#include "graph/onnx/lowering.h"

namespace tfmt::graph {
namespace {

ValueId LowerIdentity(Lowering& l) { return l.In(0); }

ValueId LowerSize(Lowering& l) {
  const ValueId flat = l.Part("Reshape", {l.In(0), l.List({-1})});
  return l.Last("Squeeze", {l.Part("Shape", {flat})});
}

ValueId LowerWithAxes(Lowering& l) {
  const Dims axes = l.Ints(1, "axes");
  return l.Last(l.node().op, {l.In(0)}, axes.empty() ? Attributes() : Attributes{{"axes", axes}});
}

ValueId LowerConstantOfShape(Lowering& l) {
  const ValueId value = l.Has(1) ? l.Part("Squeeze", {l.In(1)}) : l.Scalar(0, DType::kF32);
  return l.Last("Expand", {value, l.In(0)});
}

ValueId LowerSlice(Lowering& l) {
  std::vector<ValueId> inputs = l.node().inputs;
  for (const char* key : {"starts", "ends", "axes"}) {
    if (l.call().Has(key)) inputs.push_back(l.List(l.call().Ints(key)));
  }
  if (l.Has(1) && l.Has(4) && !l.Has(3))
    inputs[3] = l.List(NumbersFrom(0, std::min<int64_t>(l.CountOf(1), kMaxRank + 1)));
  return l.Last("Slice", inputs);
}

ValueId LowerSplit(Lowering& l) {
  std::vector<ValueId> inputs = {l.In(0)};
  if (l.call().Has("split")) inputs.push_back(l.List(l.call().Ints("split")));
  if (l.Has(1) && l.CountOf(1) > 0) inputs.push_back(l.In(1));
  const auto part = [&](size_t index) {
    return l.Last("Chunk", inputs,
                  {{"axis", Dims{l.call().Int("axis", 0)}},
                   {"count", l.call().Ints("num_outputs")},
                   {"index", Dims{static_cast<int64_t>(index)}}},
                  index);
  };
  const ValueId first = part(0);
  for (size_t index = 1; l.Wants(index); ++index) l.Set(index, part(index));
  return first;
}

ValueId LowerPad(Lowering& l) {
  const int rank = l.RankOf(0);
  const Dims axes = l.Has(3) ? l.Ints(3, "axes") : NumbersFrom(0, rank);
  const int64_t count = l.Has(1) ? l.CountOf(1) : std::ssize(l.call().Ints("pads"));
  if (count != 2 * std::ssize(axes))
    return l.Checked<ValueId>(Invalid("Pad has ", count, " pads for ", axes.size(), " axes"),
                              kNoValue);
  // For each end of each axis, its place among the given pads, or that of a 0 after them.
  Dims places(2 * static_cast<size_t>(rank), count);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int axis = l.Checked(l.call().Axis("", axes[i], rank), -1);
    if (axis < 0) return kNoValue;
    places[axis] = i;
    places[rank + axis] = std::ssize(axes) + i;
  }
  Attributes attributes = l.Kept("Pad");
  std::vector<ValueId> inputs = {l.In(0)};
  const bool fixed_pads = !l.Has(1) || l.IsFixed(1);
  if (l.Has(2) && l.CountOf(2) > 0) {
    // An attribute would round a large integer.
    const bool exact = l.IsFixed(2) && (IsFloat(l.TypeOf(2)) || std::abs(l.Number(2)) < 0x1p53);
    if (exact && fixed_pads) attributes["value"] = std::vector{l.Number(2)};
    if (!exact || !fixed_pads) inputs.push_back(l.In(2));
  }
  if (fixed_pads) {
    Dims given = l.Ints(1, "pads");
    given.resize(count + 1);
    for (int64_t& place : places) place = given[place];
    attributes["pads"] = places;
  } else {
    if (inputs.size() == 1) inputs.push_back(l.Scalar(0, l.TypeOf(0)));
    inputs.push_back(l.Part("Gather", {l.Part("Concat", {l.In(1), l.List({0})}), l.List(places)}));
  }
  return l.Last("Pad", inputs, attributes);
}

// An axis of extent 1 goes before each axis, is expanded to the repeats, and merges with it.
ValueId LowerTile(Lowering& l) {
  Dims added;
  Dims places;
  for (int64_t axis = 0; axis < l.RankOf(0); ++axis) {
    added.push_back(2 * axis);
    places.insert(places.end(), {axis, l.RankOf(0)});
  }
  const ValueId repeats =
      l.Part("Gather", {l.Part("Concat", {l.In(1), l.List({1})}), l.List(places)});
  const ValueId spread =
      l.Part("Expand", {l.Part("Unsqueeze", {l.In(0)}, {{"axes", added}}), repeats});
  return l.Last("Reshape", {spread, l.Part("Mul", {l.Part("Shape", {l.In(0)}), l.In(1)})},
                {{"allowzero", Dims{1}}});
}

ValueId LowerDepthToSpace(Lowering& l) {
  const int64_t b = l.call().Int("blocksize", 1);
  const std::string mode = l.call().Text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") return l.Reject(Cat("it has no mode ", Quoted(mode)));
  const bool depth_first = mode == "DCR";
  const ValueId size = l.Part("Shape", {l.In(0)}, {{"start", Dims{2}}});
  const ValueId front = l.List(depth_first ? Dims{0, b, b, -1} : Dims{0, -1, b, b});
  const ValueId split = l.Part("Reshape", {l.In(0), l.Part("Concat", {front, size})});
  const Dims order = depth_first ? Dims{0, 3, 4, 1, 5, 2} : Dims{0, 1, 4, 2, 5, 3};
  const ValueId shape = l.Part("Concat", {l.List({0, 0}), l.Part("Mul", {size, l.List({b})})});
  return l.Last("Reshape", {l.Part("Transpose", {split}, {{"perm", order}}), shape});
}

ValueId LowerResize(Lowering& l) {
  Attributes attributes = l.Kept("Resize");
  if (l.opset() >= 11 && l.node().op == "Resize") {
    const bool by_size = l.Has(3) && l.CountOf(3) > 0;
    if (by_size == (l.Has(2) && l.CountOf(2) > 0))
      return l.Reject("it needs either scales as its third input or sizes as its fourth");
    if (IsFloat(l.TypeOf(by_size ? 3 : 2)) == by_size)
      return l.Reject("its scales must be floats, and its sizes integers");
    std::vector<ValueId> inputs = {l.In(0), l.In(by_size ? 3 : 2)};
    const bool crops = l.call().Text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
    if (crops && l.Has(1)) inputs.push_back(l.In(1));
    return l.Last("Resize", inputs, attributes);
  }
  if (l.node().inputs.size() > 2 || l.Has(1) == l.call().Has("scales") ||
      (l.Has(1) && !IsFloat(l.TypeOf(1))))
    return l.Reject("in this opset it takes only its input and floats for its scales");
  if (attributes.size() > (l.call().Has("mode") ? 1U : 0U))
    return l.Reject("in this opset its only setting is 'mode'");
  ValueId scales = l.In(1);
  if (l.call().Has("scales")) {
    const auto* given = std::get_if<std::vector<double>>(&l.node().attributes.at("scales"));
    if (given != nullptr) scales = l.Constant(TensorOf(*given, {std::ssize(*given)}, DType::kF32));
  }
  // Before opset 11, a shrinking Resize takes the next element and a growing one the element
  // before.
  bool shrinks = false;
  for (const double scale :
       l.Has(1) ? l.Checked(OpCall{attributes, {*l.ValueOf(1).data}}.RealParameter(0), {})
                : std::vector<double>()) {
    shrinks = shrinks || scale < 1;
  }
  attributes["coordinate_transformation_mode"] = "asymmetric";
  attributes["nearest_mode"] = shrinks ? "ceil" : "floor";
  return l.Last("Resize", {l.In(0), scales}, attributes);
}

constexpr LoweringRule kShapeRules[] = {
    {"Identity", LowerIdentity},
    {"Size", LowerSize},
    {"Reshape", LowerDirectly, 2, 2, "allowzero:n", "1"},
    {"Expand", LowerDirectly, 2, 2, "", "1"},
    {"Range", LowerDirectly, 3, 3, "stash_type:n", "012"},
    {"Squeeze", LowerWithAxes, 1, 2, "axes:i", "1"},
    {"Unsqueeze", LowerWithAxes, 1, 2, "axes:i", "1"},
    {"ConstantOfShape", LowerConstantOfShape, 1, 2, "", "0"},
    {"Slice", LowerSlice, 1, 5, "starts:i,ends:i,axes:i", "1234"},
    {"Split", LowerSplit, 1, 2, "axis:n,num_outputs:n,split:i", "1"},
    {"Pad", LowerPad, 1, 4, "mode:s,pads:i,value:f", "13"},
    {"Tile", LowerTile, 2, 2, "", "1"},
    {"DepthToSpace", LowerDepthToSpace, 1, 1, "blocksize:n,mode:s"},
    {"Resize", LowerResize, 1, 4,
     "mode:s,nearest_mode:s,coordinate_transformation_mode:s,keep_aspect_ratio_policy:s,axes:i,"
     "antialias:n,exclude_outside:n,cubic_coeff_a:f,extrapolation_value:f",
     "123"},
    {"Upsample", LowerResize, 1, 2, "mode:s,scales:r", "1"},
};

}  // namespace

absl::Span<const LoweringRule> ShapeRules() { return kShapeRules; }

}  // namespace tfmt::graph
