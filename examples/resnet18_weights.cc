// Writes random weights with the names and shapes of ResNet-18's:  resnet18_weights OUT

#include <iostream>
#include <random>
#include <string>

#include "tfmt/tfmt.h"

namespace {

std::vector<std::pair<std::string, tfmt::Dims>> Shapes() {
  std::vector<std::pair<std::string, tfmt::Dims>> shapes = {{"conv1.weight", {64, 3, 7, 7}}};
  int64_t in = 64;
  for (int stage = 1; stage <= 4; ++stage) {
    const int64_t out = int64_t{32} << stage;
    const std::string layer = "layer" + std::to_string(stage);
    if (in != out) shapes.push_back({layer + ".0.downsample.0.weight", {out, in, 1, 1}});
    for (const char* conv : {".0.conv1", ".0.conv2", ".1.conv1", ".1.conv2"}) {
      shapes.push_back({layer + conv + ".weight", {out, std::exchange(in, out), 3, 3}});
    }
  }
  shapes.push_back({"fc.weight", {1000, 512}});
  shapes.push_back({"fc.bias", {1000}});
  return shapes;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: resnet18_weights OUT.safetensors\n";
    return 2;
  }
  std::mt19937 random(18);
  std::uniform_real_distribution<float> weight(-0.1F, 0.1F);
  tfmt::NamedTensors tensors;
  for (const auto& [name, shape] : Shapes()) {
    const tfmt::Layout layout = tfmt::Layout::Create(tfmt::DType::kF32, shape).value();
    const tfmt::Tensor tensor = tfmt::Tensor::Empty(layout).value();
    std::generate_n(static_cast<float*>(tensor.data()), layout.element_count(),
                    [&] { return weight(random); });
    tensors.emplace_back(name, tensor);
  }
  const absl::Status status = tfmt::Save(argv[1], tensors);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
