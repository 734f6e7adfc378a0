// An int8 convolution.
//
// The model is as a quantizer writes it: a convolution on floats, between Dequantize and Quantize.
// The runtime says that it has an integer kernel, so tfmt folds those two into the convolution. It
// then packs the weights, their scales, their sums and the bias into the runtime's panels.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime.h"

namespace {

constexpr int64_t kInputs = 6;
constexpr int64_t kOutputs = 12;
constexpr int64_t kSize = 5;  // Of the image and of the result, which a padding of 1 keeps equal.
constexpr int64_t kKernel = 3;
constexpr int64_t kDepth = kKernel * kKernel * kInputs;
constexpr int64_t kValues = kSize * kSize * kOutputs;

using Bytes = std::vector<uint8_t>;

// ---- The runtime. Its activations are u8, with their channels last.

// A panel has 8 output channels. After this head come their codes for 4 inputs at a time.
struct PanelHead {
  int32_t bias[8];
  int32_t negated_sums[8];
  float scales[8];
};

constexpr int64_t kPanelBytes = sizeof(PanelHead) + (kDepth + 3) / 4 * 32;

Bytes Quantize(const Floats& image, const graph::Scaling& to) {
  Bytes codes(image.size());
  for (int64_t i = 0; i < std::ssize(image); ++i) {
    const float code = std::nearbyint(image[i] / to.scale) + static_cast<float>(to.zero_point);
    codes[i % (kSize * kSize) * kInputs + i / (kSize * kSize)] =
        static_cast<uint8_t>(std::clamp(code, 0.0F, 255.0F));
  }
  return codes;
}

// The pixel that tap number `tap` reads for the result's `pixel`, or -1 in the padding.
int64_t Neighbour(int64_t pixel, int64_t tap) {
  const int64_t row = pixel / kSize + tap / kKernel - 1;
  const int64_t column = pixel % kSize + tap % kKernel - 1;
  return row >= 0 && row < kSize && column >= 0 && column < kSize ? row * kSize + column : -1;
}

Bytes Convolve(const Bytes& x, const std::byte* panels, const graph::Scaling& from,
               const graph::Scaling& to) {
  Bytes y(kValues);
  for (int64_t i = 0; i < kValues; ++i) {
    const std::byte* panel = panels + i % kOutputs / 8 * kPanelBytes;
    const int64_t n = i % kOutputs % 8;
    PanelHead head;
    std::memcpy(&head, panel, sizeof head);
    const auto* codes = reinterpret_cast<const int8_t*>(panel + sizeof head);
    int32_t sum = head.bias[n] + from.zero_point * head.negated_sums[n];
    for (int64_t k = 0; k < kDepth; ++k) {
      const int64_t pixel = Neighbour(i / kOutputs, k / kInputs);
      sum += codes[k / 4 * 32 + n * 4 + k % 4] *
             (pixel < 0 ? from.zero_point : x[pixel * kInputs + k % kInputs]);
    }
    const float steps =
        std::nearbyint(static_cast<float>(sum) * (from.scale * head.scales[n] / to.scale));
    y[i] =
        static_cast<uint8_t>(std::clamp(steps + static_cast<float>(to.zero_point), 0.0F, 255.0F));
  }
  return y;
}

// ---- What it tells tfmt.

constexpr char kConvolutionPanels[] = R"(
  matrix n(0) k(2 3 1)
  tile 8x* 96
  field bias s32 @0 n(8:32)
  field sums s32 @256 n(8:32) = -sum q
  field s f32 @512 n(8:32)
  tile 8x4 32
  field q s8 @0 n(8:32) k(4:8)
  code q; scale s; pad)";

class IntegerRuntime : public graph::Target {
 public:
  bool HasIntegerKernel(const graph::Graph& model, const graph::Node& node) const override {
    return node.op == "Conv" && node.post_ops.empty() && model.value(node.outputs[0]).scaling;
  }

  std::vector<graph::Choice> Choices(const graph::Graph& /*model*/,
                                     const graph::Node& node) const override {
    if (node.op == "Quantize") return {{.inputs = {Format()}, .output = channels_last_}};
    if (node.op == "Dequantize") return {{.inputs = {channels_last_}}};
    return {{.inputs = {channels_last_, panels_, std::nullopt},
             .output = channels_last_,
             .fields = {{"bias", 2}}}};
  }

 private:
  Format channels_last_ = Must(tfmt::ParseFormat("nhwc"));
  Format panels_ = Must(tfmt::ParseFormat("my_int8_panels"));
};

// ---- A model, and a check.

constexpr graph::Scaling kImage = {DType::kU8, 0.005F, 120};
constexpr graph::Scaling kResult = {DType::kU8, 0.008F, 131};

graph::ValueId ThroughIntegers(graph::Graph& model, graph::ValueId x,
                               const graph::Scaling& scaling) {
  const graph::Attributes attributes = {{"scale", std::vector<double>{scaling.scale}},
                                        {"zero_point", tfmt::Dims{scaling.zero_point}}};
  return Must(model.Add("Dequantize", {Must(model.Add("Quantize", {x}, attributes))}));
}

graph::Graph QuantizedModel(const Tensor& weights, const Tensor& bias) {
  graph::Graph model;
  const graph::ValueId image =
      Must(model.AddInput("image", Must(Layout::Create(DType::kF32, {1, kInputs, kSize, kSize}))));
  const std::vector inputs = {ThroughIntegers(model, image, kImage),
                              Must(model.AddConstant("w", weights)),
                              Must(model.AddConstant("b", bias))};
  const graph::ValueId y = Must(model.Add("Conv", inputs, {{"pads", tfmt::Dims{1, 1, 1, 1}}}));
  Must(model.AddOutput("y", ThroughIntegers(model, y, kResult)));
  return model;
}

// A quantizer rounds the bias to whole units of the sums.
Tensor RandomBias(const Tensor& weights) {
  const Tensor scales = Must(tfmt::Reshape(weights.quantization()->scales, {kOutputs}));
  const tfmt::Expr units = scales * tfmt::Expr(kImage.scale);
  return Must(tfmt::Evaluate(
      Cast(Cast(RandomTensor({kOutputs}) / units, DType::kS32), DType::kF32) * units));
}

// The real value of element `i` of the result, before it is quantized.
double ExpectedAt(int64_t i, const Bytes& x, const Tensor& weights, const Tensor& bias) {
  double sum = Must(tfmt::GetFlat<double>(bias, i % kOutputs));
  for (int64_t k = 0; k < kDepth; ++k) {
    const int64_t tap = k / kInputs;
    const int64_t pixel = Neighbour(i / kOutputs, tap);
    if (pixel < 0) continue;
    const double weight = Must(tfmt::GetElement<double>(
        weights, {i % kOutputs, k % kInputs, tap / kKernel, tap % kKernel}));
    sum += weight * kImage.scale * (x[pixel * kInputs + k % kInputs] - kImage.zero_point);
  }
  return sum;
}

}  // namespace

bool RunConvolution() {
  Must(tfmt::RegisterFormatKind(
      tfmt::EncodedKind("my_int8_panels", "the weights of our convolution", kConvolutionPanels)));
  const Tensor weights = Must(tfmt::Quantize(RandomTensor({kOutputs, kInputs, kKernel, kKernel}),
                                             Format(), DType::kS8, {.axis = 0}));
  const Tensor bias = RandomBias(weights);
  const IntegerRuntime runtime;
  const graph::Graph model = Must(graph::Optimize(QuantizedModel(weights, bias), runtime));
  Must(graph::Verify(model, runtime));
  std::cout << model.ToString();

  // The nodes are now Quantize, Conv and Dequantize.
  const graph::Node& convolution = model.nodes()[1];
  const graph::Scaling from = *model.value(convolution.inputs[0]).scaling;
  const graph::Scaling to = *model.value(convolution.outputs[0]).scaling;
  const Bytes x = Quantize(Noise(kInputs * kSize * kSize), from);
  const Bytes y = Convolve(x, model.value(convolution.inputs[1]).data->storage().data, from, to);
  double error = 0;
  for (int64_t i = 0; i < kValues; ++i) {
    const double expected =
        std::clamp(ExpectedAt(i, x, weights, bias) / to.scale + to.zero_point, 0.0, 255.0);
    error = std::max(error, std::abs(y[i] - expected));
  }
  std::cout << "largest error of the int8 convolution: " << error << " steps\n";
  return error < 0.501;
}
