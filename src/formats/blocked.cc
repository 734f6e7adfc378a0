// Formats given by a tag: axes in some order, with blocks inside.

#include "base/status.h"
#include "formats/builtin.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

class BlockedFormat final : public TensorFormat {
 public:
  explicit BlockedFormat(Tag tag) : tag_(std::move(tag)) {}

  std::string kind() const override { return "blocked"; }
  FormatParams params() const override { return {{"tag", AbstractName(tag_)}}; }
  std::string Spelling() const override { return CommonName(tag_); }
  std::optional<int> rank() const override { return tag_.rank(); }

  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    return IndexMap::Dense(shape, tag_.order, tag_.blocks);
  }

  Format FormatOfView(const IndexMap& view) const override {
    std::optional<Tag> tag = TagOfDigits(view);
    return !tag || *tag == tag_ ? handle() : InternTag(*std::move(tag));
  }

 private:
  Tag tag_;
};

absl::StatusOr<std::unique_ptr<TensorFormat>> NewBlockedFormat(const FormatParams& params) {
  TFMT_RETURN_IF_ERROR(CheckParamNames("blocked", params, {"tag"}));
  if (params.empty()) return Invalid("blocked needs a tag; write just the tag, as in nChw16c");
  TFMT_ASSIGN_OR_RETURN(Tag tag, ParseTag(params.at("tag")));
  return std::make_unique<BlockedFormat>(std::move(tag));
}

}  // namespace

Format InternTag(Tag tag) { return InternFormat(std::make_unique<BlockedFormat>(std::move(tag))); }

FormatKind BlockedKind() {
  return {"blocked",
          "oneDNN's tags, TVM's layouts, and MegEngine's and MNN's names",
          {"nchw", "nhwc", "nChw8c", "nChw16c", "hwio", "OIhw16i16o", "OIhw8i16o2i", "BA16a64b2a",
           "NCHW16c", "NHWCD4", "NC4HW4"},
          NewBlockedFormat};
}

}  // namespace tfmt
