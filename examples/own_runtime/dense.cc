// Dense layers on 4-bit weights.
//
// The runtime has its own list of instructions and two kernels for a dense layer. The fast one
// reads 4-bit weights in panels, and activations with 4 rows interleaved. The slow one reads plain
// floats. It tells tfmt what each kernel takes and costs. tfmt then picks a kernel for each layer,
// repacks the weights without changing a value, and says where activations must be rearranged.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime.h"

namespace {

constexpr int64_t kRows = 8;

// ---- The runtime.

// The weights of 8 outputs for 32 inputs. Byte codes[n][j] has inputs 2j and 2j + 1.
struct Panel {
  float scales[8];
  uint8_t codes[8][16];
};

struct Instruction {
  enum class Kind { kPanelDense, kPlainDense, kInterleave, kDeinterleave };

  Kind kind;
  int64_t inputs;
  int64_t outputs;
  const std::byte* weights = nullptr;
  bool relu = false;
};

int64_t Interleaved(int64_t row, int64_t column, int64_t columns) {
  return (row / 4 * columns + column) * 4 + row % 4;
}

float PanelProduct(const Instruction& step, const Floats& x, int64_t row, int64_t n) {
  const auto* panel = reinterpret_cast<const Panel*>(step.weights) + n / 8 * (step.inputs / 32);
  float sum = 0;
  for (int64_t k = 0; k < step.inputs; ++k) {
    const Panel& own = panel[k / 32];
    const int code = own.codes[n % 8][k % 32 / 2] >> (k % 2 * 4) & 15;
    sum += own.scales[n % 8] * static_cast<float>(code - 8) * x[Interleaved(row, k, step.inputs)];
  }
  return sum;
}

float PlainProduct(const Instruction& step, const Floats& x, int64_t row, int64_t n) {
  const auto* weights = reinterpret_cast<const float*>(step.weights) + n * step.inputs;
  return std::inner_product(weights, weights + step.inputs, &x[row * step.inputs], 0.0F);
}

Floats Execute(const std::vector<Instruction>& program, Floats x) {
  using enum Instruction::Kind;
  for (const Instruction& step : program) {
    Floats y(kRows * step.outputs);
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t row = i / step.outputs;
      const int64_t n = i % step.outputs;
      const int64_t mixed = Interleaved(row, n, step.outputs);
      if (step.kind == kPanelDense) y[mixed] = PanelProduct(step, x, row, n);
      if (step.kind == kPlainDense) y[i] = PlainProduct(step, x, row, n);
      if (step.kind == kInterleave) y[mixed] = x[i];
      if (step.kind == kDeinterleave) y[i] = x[mixed];
    }
    for (float& value : y) value = step.relu ? std::max(value, 0.0F) : value;
    x = std::move(y);
  }
  return x;
}

// ---- What it tells tfmt.

constexpr char kPanelDescription[] = R"(
  tile 8x32 160
  field scale f32 @0 n(8:32)
  field code u4 @256 n(8:128) k(32:4)
  code code; zero 8; scale scale)";

class Runtime : public graph::Target {
 public:
  std::vector<std::string> Operators() const override { return {"Dense"}; }

  absl::StatusOr<std::vector<Layout>> InferResults(const graph::Graph& model,
                                                   const graph::Node& node) const override {
    const int64_t rows = model.value(node.inputs[0]).layout->shape()[0];
    const int64_t outputs = model.value(node.inputs[1]).layout->shape()[0];
    return std::vector{Must(Layout::Create(DType::kF32, {rows, outputs}))};
  }

  // Costs are in nanoseconds. tfmt skips the panel kernel if the weights do not fit it exactly.
  std::vector<graph::Choice> Choices(const graph::Graph& model,
                                     const graph::Node& node) const override {
    if (node.op != "Dense") return {};
    const auto products =
        static_cast<double>(kRows * model.value(node.inputs[1]).layout->element_count());
    return {{.inputs = {interleaved_, panels_}, .output = interleaved_, .cost = 0.05 * products},
            {.inputs = {Format(), Format()}, .output = Format(), .cost = 0.2 * products}};
  }

  double ReorderCost(const Layout& from, const Layout& /*to*/) const override {
    return 0.5 * static_cast<double>(from.element_count());
  }

  bool CanFuse(const graph::Graph& /*model*/, const graph::Node& fused) const override {
    return fused.op == "Dense" && fused.post_ops.size() == 1 && fused.post_ops[0].op == "Relu";
  }

 private:
  Format interleaved_ = Must(tfmt::ParseFormat("Ab4a"));
  Format panels_ = Must(tfmt::ParseFormat("my_panels"));
};

graph::Graph GraphOf(const std::vector<Tensor>& layers) {
  graph::Graph model;
  graph::ValueId x =
      Must(model.AddInput("x", Must(Layout::Create(DType::kF32, {kRows, layers[0].shape()[1]}))));
  for (const Tensor& weights : layers)
    x = Must(
        model.Add("Relu", {Must(model.Add("Dense", {x, Must(model.AddConstant("w", weights))}))}));
  Must(model.AddOutput("y", x));
  return model;
}

// The instructions point into the graph's constants.
std::vector<Instruction> ProgramOf(const graph::Graph& model) {
  using enum Instruction::Kind;
  std::vector<Instruction> program;
  for (const graph::Node& node : model.nodes()) {
    const Layout& result = *model.value(node.outputs[0]).layout;
    const bool plain = result.format() == Format();
    Instruction& step = program.emplace_back(
        Instruction{plain ? kDeinterleave : kInterleave,
                    model.value(node.inputs[0]).layout->shape()[1], result.shape()[1]});
    if (node.op != "Dense") continue;
    step.kind = plain ? kPlainDense : kPanelDense;
    step.weights = model.value(node.inputs[1]).data->storage().data;
    step.relu = !node.post_ops.empty();
  }
  return program;
}

// ---- A model, and a check.

Tensor WeightsIn(const char* format, int64_t outputs, int64_t inputs) {
  return Must(tfmt::To(RandomTensor({outputs, inputs}), Must(tfmt::ParseFormat(format))));
}

Floats Expected(const std::vector<Tensor>& layers, Floats x) {
  for (const Tensor& weights : layers) {
    const Tensor plain = Must(tfmt::To(weights, Format()));
    x = Execute({{Instruction::Kind::kPlainDense, plain.shape()[1], plain.shape()[0],
                  plain.storage().data, true}},
                x);
  }
  return x;
}

}  // namespace

bool RunDenseLayers() {
  Must(tfmt::RegisterFormatKind(
      tfmt::EncodedKind("my_panels", "the weights of our 4-bit kernel", kPanelDescription)));
  // Weights as people ship them. The 8-bit layer cannot go into 4-bit panels.
  const std::vector<Tensor> layers = {WeightsIn("q4_0", 128, 64),
                                      WeightsIn("gptq(bits=4,group_size=128)", 64, 128),
                                      WeightsIn("q8_0", 16, 64)};
  const Runtime runtime;
  const graph::Graph model = Must(graph::Optimize(GraphOf(layers), runtime));
  Must(graph::Verify(model, runtime));
  std::cout << model.ToString();

  const Floats x = Noise(kRows * 64);
  const Floats y = Execute(ProgramOf(model), x);
  const Floats expected = Expected(layers, x);
  float error = 0;
  for (size_t i = 0; i < y.size(); ++i) error = std::max(error, std::abs(y[i] - expected[i]));
  const float largest = *std::max_element(expected.begin(), expected.end());
  std::cout << "largest result " << largest << ", largest error " << error << "\n";
  return error < 1e-5F * largest;
}
