// A mobile GPU, whose kernels read images.

#include <algorithm>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "tfmt/image2d.h"

namespace tfmt::graph {
namespace {

// Costs count bytes of an image. A buffer misses the texture cache, and a kernel that reads each
// element many times feels that most.
constexpr double kBufferCost = 1.5;
constexpr double kBufferCostWithReuse = 8;
constexpr double kBytesPerLaunch = 4096;

class MobileGpu final : public Target {
 public:
  struct Formats {
    Format activation;
    Format dense;
    Format depthwise;  // Those of a graph have an axis for their groups.
    Format grouped;
  };

  MobileGpu(const ImageLimits& limits, const Formats& formats)
      : limits_(limits), formats_(formats) {}

  std::vector<Choice> Choices(const Graph& graph, const Node& node) const override {
    const bool reuses = node.op == "Conv" || node.op.ends_with("Pool");
    const double bytes = BytesTouched(graph, node, Format());
    const Choice buffers = {{node.inputs.size(), Format()},
                            Format(),
                            bytes * (reuses ? kBufferCostWithReuse : kBufferCost)};
    for (const std::string_view op : {"MatMul", "Softmax", "ConvTranspose", "LayerNormalization"}) {
      if (node.op == op) return {buffers};
    }
    Choice images =
        Uniform(graph, node, formats_.activation, BytesTouched(graph, node, formats_.activation));
    if (Is(graph, node, OpInfo::Kind::kPrimitive)) images.inputs[0] = formats_.activation;
    if (node.op == "Conv") {
      const DimSpan weights = graph.value(node.inputs[1]).layout->shape();
      images.inputs[1] = weights.size() == 4                  ? formats_.dense
                         : weights[1] == 1 && weights[2] == 1 ? formats_.depthwise
                                                              : formats_.grouped;
    }
    const auto fits = [&](ValueId id, std::optional<Format> format) {
      return !format || Fits(*graph.value(id).layout, *format);
    };
    if (fits(node.outputs[0], images.output) &&
        std::equal(node.inputs.begin(), node.inputs.end(), images.inputs.begin(), fits)) {
      return {images, buffers};
    }
    return {buffers};
  }

  double ReorderCost(const Layout& from, const Layout& to) const override {
    return kBytesPerLaunch + static_cast<double>(from.size_bytes() + to.size_bytes());
  }

  // A kernel can do any arithmetic on a pixel before it writes it.
  bool CanFuse(const Graph& /*graph*/, const Node& fused) const override {
    return fused.op != "Softmax";
  }

 private:
  bool Fits(const Layout& layout, Format format) const {
    const absl::StatusOr<Layout> image = InFormat(layout, format);
    if (!image.ok() || BitWidth(layout.dtype()) > 32) return false;
    const ImageGeometry geometry = *GetImageGeometry(*image);
    return geometry.width <= limits_.width && geometry.height <= limits_.height;
  }

  ImageLimits limits_;
  Formats formats_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> Image2DTarget(const ImageLimits& limits) {
  const auto image = [&](std::string_view params) {
    return ParseFormat(Cat("image2d(", params, ",pitch_pixels=", limits.pitch_pixels, ")"));
  };
  TFMT_ASSIGN_OR_RETURN(const Format activation, image("layout=activation"));
  return std::make_unique<MobileGpu>(
      limits, MobileGpu::Formats{activation, *image("layout=conv_weights"),
                                 *image("axis=1,tag=Abcde4a"), *image("axis=4,tag=aBdec4b")});
}

}  // namespace tfmt::graph
