#include "tfmt/image2d.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/status.h"
#include "formats/builtin.h"
#include "layout/intern.h"
#include "layout/map_edit.h"

namespace tfmt {
namespace {

constexpr int64_t kPixel = 4;

// The first `axis` digits of the lowering make the height, and the others the width.
class Image2DFormat final : public TensorFormat {
 public:
  struct Options {
    int axis;
    std::string pitch_key;  // "pitch_bytes" or "pitch_pixels".
    int64_t pitch;
    std::optional<Tag> tag;
  };

  explicit Image2DFormat(Options options) : options_(std::move(options)) {}

  std::string kind() const override { return "image2d"; }

  FormatParams params() const override {
    FormatParams params = {{"axis", Cat(options_.axis)}, {options_.pitch_key, Cat(options_.pitch)}};
    if (options_.tag) params["tag"] = CommonName(*options_.tag);
    return params;
  }

  std::optional<int> rank() const override {
    return options_.tag ? std::optional(options_.tag->rank()) : std::nullopt;
  }

  absl::StatusOr<IndexMap> Lower(DType dtype, DimSpan shape) const override {
    TFMT_ASSIGN_OR_RETURN(IndexMap map, Packed(shape));
    SetPitch(map, RoundUp(std::max(Width(map), kPixel), Alignment(dtype)));
    return map;
  }

  absl::Status CheckStrides(DType dtype, const IndexMap& map) const override {
    const auto refuse = [&](const auto&... why) {
      return Invalid("strides ", map.Strides(), " do not fit ", Spelling(), ": ", why...);
    };
    for (const Digit& digit : map.digits) {
      if (digit.stride < 0) return refuse("an image has no negative strides");
    }
    if (std::count(map.shape.begin(), map.shape.end(), 0) > 0) return absl::OkStatus();
    if (map.digits.back().stride != 1) return refuse("the lanes of a pixel need stride 1");
    const int64_t pitch = Pitch(dtype, map);
    if (pitch % Alignment(dtype) != 0) {
      return refuse("the row pitch of ", pitch, " elements is not a multiple of ",
                    Alignment(dtype));
    }
    if (pitch < Width(map)) {
      return refuse("a row of ", Width(map), " elements is longer than the pitch of ", pitch);
    }
    for (int i = 0; i + 1 < std::ssize(map.digits); ++i) {
      const bool height = i < options_.axis;
      if (map.digits[i].size > 1 && map.digits[i].stride % (height ? pitch : kPixel) != 0) {
        return refuse("axis ", map.digits[i].axis, " must step by whole ",
                      height ? "rows" : "pixels");
      }
    }
    return absl::OkStatus();
  }

  bool IsContiguous(DType dtype, const IndexMap& map) const override {
    absl::StatusOr<IndexMap> own = Packed(map.shape);
    if (!own.ok()) return false;
    SetPitch(*own, Pitch(dtype, map));
    return std::equal(own->digits.begin(), own->digits.end(), map.digits.begin(),
                      [](const Digit& a, const Digit& b) { return a.size == 1 || a == b; });
  }

  int64_t SpanEnd(DType dtype, const IndexMap& map, int64_t /*touched_end*/) const override {
    return Height(dtype, map) * Pitch(dtype, map);
  }

  Layout Collapse(const Layout& layout) const override {
    if (options_.tag) return layout;
    IndexMap map = layout.map();
    CollapseAxes(map, options_.axis, map.rank());
    Options options = options_;
    options.axis = CollapseAxes(map, 0, options_.axis);
    if (map.shape[0] == 1) map.digits[0].stride = Pitch(layout.dtype(), layout.map());
    const Format format = InternFormat(std::make_unique<Image2DFormat>(std::move(options)));
    return Layout::FromMap(layout.dtype(), map, format, layout.owns_padding()).value_or(layout);
  }

  Format FormatOfView(const IndexMap& view) const override {
    if (!options_.tag) return handle();
    std::optional<Tag> tag = TagOfDigits(view);
    return !tag || tag == options_.tag ? handle() : InternTag(*std::move(tag));
  }

  ImageGeometry Geometry(const Layout& layout) const {
    const IndexMap& map = layout.map();
    return {options_.axis, Width(map) / kPixel, Height(layout.dtype(), map),
            FloorBytes(Pitch(layout.dtype(), map), BitWidth(layout.dtype()))};
  }

 private:
  // The lowering with no gap between rows.
  absl::StatusOr<IndexMap> Packed(DimSpan shape) const {
    if (options_.tag) return IndexMap::Dense(shape, options_.tag->order, options_.tag->blocks);
    if (std::ssize(shape) <= options_.axis) {
      return Invalid(Spelling(), " needs rank ", options_.axis + 1, " or more, but shape ", shape,
                     " has rank ", shape.size());
    }
    Dims padded(shape.begin(), shape.end());
    padded.back() = RoundUp(padded.back(), kPixel);
    TFMT_ASSIGN_OR_RETURN(IndexMap map, RowMajorMap(padded));
    map.shape.back() = shape.back();
    return map;
  }

  void SetPitch(IndexMap& map, int64_t pitch) const {
    for (int i = options_.axis - 1; i >= 0; --i) {
      map.digits[i].stride = pitch;
      pitch = CappedProduct(pitch, std::max<int64_t>(map.digits[i].size, 1));
    }
  }

  // These count elements.
  int64_t Alignment(DType dtype) const {
    if (options_.pitch_key == "pitch_pixels") return options_.pitch * kPixel;
    return std::max(options_.pitch * 8 / BitWidth(dtype), kPixel);
  }

  int64_t Width(const IndexMap& map) const {
    return Reach(absl::MakeConstSpan(map.digits).subspan(options_.axis), 1);
  }

  int64_t Pitch(DType dtype, const IndexMap& map) const {
    for (int i = options_.axis - 1; i >= 0; --i) {
      if (map.digits[i].size > 1 && map.digits[i].stride != 0) return map.digits[i].stride;
    }
    return RoundUp(std::max(Width(map), kPixel), Alignment(dtype));
  }

  int64_t Height(DType dtype, const IndexMap& map) const {
    return Reach(absl::MakeConstSpan(map.digits).first(options_.axis), Pitch(dtype, map));
  }

  // How many steps of `unit` the digits cover, from the first to the last.
  static int64_t Reach(absl::Span<const Digit> digits, int64_t unit) {
    int64_t last = 0;
    for (const Digit& digit : digits) {
      if (digit.size == 0) return 0;
      last += (digit.size - 1) * digit.stride;
    }
    return last / unit + 1;
  }

  Options options_;
};

// Replaces `layout=NAME` with the axis and the tag that it stands for.
absl::Status ExpandNamedLayout(FormatParams& params) {
  static const auto& named = *new std::map<std::string, FormatParams>{
      {"activation", {{"axis", "2"}, {"tag", "nhCw4c"}}},
      {"conv_weights", {{"axis", "3"}, {"tag", "Ohwi4o"}}},
      {"depthwise_weights", {{"axis", "1"}, {"tag", "Oihw4o"}}}};
  const auto name = params.extract("layout");
  if (name.empty()) return absl::OkStatus();
  const auto found = named.find(LowerCase(name.mapped()));
  if (found == named.end()) {
    return Invalid("image2d's layout must be activation, conv_weights or depthwise_weights, not ",
                   Quoted(name.mapped()));
  }
  for (const auto& param : found->second) {
    if (!params.insert(param).second)
      return Invalid("image2d's layout sets ", param.first, " itself");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<TensorFormat>> NewImage2DFormat(FormatParams params) {
  TFMT_RETURN_IF_ERROR(
      CheckParamNames("image2d", params, {"axis", "layout", "pitch_bytes", "pitch_pixels", "tag"}));
  TFMT_RETURN_IF_ERROR(ExpandNamedLayout(params));
  if (params.contains("pitch_bytes") == params.contains("pitch_pixels")) {
    return Invalid("image2d needs one of pitch_bytes and pitch_pixels, as in ",
                   "image2d(axis=2,pitch_bytes=64)");
  }
  std::optional<Tag> tag;
  if (params.contains("tag")) {
    TFMT_ASSIGN_OR_RETURN(tag, ParseTag(params.at("tag")));
    if (tag->blocks.empty() || tag->blocks.back().size != kPixel) {
      return Invalid("image2d needs a tag whose last block is 4, such as nhCw4c, not ",
                     Quoted(params.at("tag")));
    }
  }
  TFMT_ASSIGN_OR_RETURN(const int64_t axis, IntegerParam("image2d", params, "axis", 1,
                                                         tag ? tag->rank() : kMaxRank - 1));
  const std::string key = params.contains("pitch_bytes") ? "pitch_bytes" : "pitch_pixels";
  TFMT_ASSIGN_OR_RETURN(const int64_t pitch, IntegerParam("image2d", params, key, 1, 1 << 30));
  if (!std::has_single_bit(static_cast<uint64_t>(pitch))) {
    return Invalid("image2d needs ", key, " to be a power of two, not ", pitch);
  }
  return std::make_unique<Image2DFormat>(
      Image2DFormat::Options{static_cast<int>(axis), key, pitch, std::move(tag)});
}

}  // namespace

absl::StatusOr<ImageGeometry> GetImageGeometry(const Layout& layout) {
  const auto* image = layout.format().As<Image2DFormat>();
  if (image == nullptr) return Invalid(layout.ToString(), " is not an image");
  return image->Geometry(layout);
}

FormatKind Image2DKind() {
  return {
      "image2d",
      "a 2-D image of 4-element pixels with aligned rows",
      {"image2d(axis=1,pitch_bytes=64)", "image2d(axis=2,pitch_pixels=16)",
       "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)", "image2d(layout=conv_weights,pitch_pixels=16)"},
      NewImage2DFormat};
}

}  // namespace tfmt
