// A runtime's start-up, both ways:  start_up PLAIN.safetensors PACKED.tfmt
//
// It brings every layer's weights into the layout that oneDNN's kernel reads, first by reordering
// plain ones and then by mapping packed ones. Then it runs each layer on the mapped bytes, and
// compares the result with that on the plain weights.

#include <chrono>
#include <cstdio>
#include <fstream>
#include <random>
#include <stdexcept>

#include "tfmt/onednn.h"
#include "tfmt/tfmt.h"

namespace {

using tfmt::onednn::Memory;
using tfmt::onednn::Problem;

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

struct Layer {
  std::string name;
  Problem problem;
  dnnl::primitive_desc primitive;
};

// A runtime knows its layers from the model's graph. Here they are guessed from the shapes.
std::vector<Layer> MakeLayers(const tfmt::Archive& packed, const dnnl::engine& engine) {
  std::vector<Layer> layers;
  for (const std::string& name : packed.names()) {
    const tfmt::Layout layout = Must(packed.Describe(name)).layout;
    if (layout.dtype() != tfmt::DType::kF32 || layout.element_count() == 0) continue;
    Problem problem = {.kind = Problem::Kind::kInnerProduct, .batch = 2};
    if (layout.rank() == 4) {
      problem = {.size = {layout.shape()[2] + 6, layout.shape()[3] + 6}};
    } else if (layout.rank() != 2) {
      continue;
    }
    layers.push_back({name, problem, Must(tfmt::onednn::PrimitiveFor(problem, layout, engine))});
  }
  if (layers.empty()) throw std::runtime_error("the model has no f32 weights of rank 2 or 4");
  return layers;
}

double PrivateMegabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:") status >> kilobytes;
  }
  return kilobytes * 1024 / 1e6;
}

// Opens `path`, calls `load` for each layer, and prints what that cost.
template <typename Load>
std::vector<Memory> StartUp(const char* label, const std::string& path,
                            const std::vector<Layer>& layers, Load load) {
  const double memory_before = PrivateMegabytes();
  const auto start = std::chrono::steady_clock::now();
  const tfmt::Archive file = Must(tfmt::Archive::Open(path));
  std::vector<Memory> weights;
  weights.reserve(layers.size());
  for (const Layer& layer : layers) weights.push_back(load(file, layer));
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::printf("  %-42s %8.1f ms %8.1f MB private\n", label, time.count(),
              PrivateMegabytes() - memory_before);
  return weights;
}

tfmt::Tensor Run(const dnnl::primitive_desc& primitive, const dnnl::memory& weights) {
  const dnnl::engine engine = weights.get_engine();
  const dnnl::memory source(primitive.src_desc(0), engine);
  const dnnl::memory result(primitive.dst_desc(0), engine);
  // The same values each time, in whatever layout this primitive reads.
  const tfmt::Tensor input = Must(tfmt::onednn::FromMemory(source));
  const tfmt::Tensor values =
      Must(tfmt::Tensor::Empty(Must(tfmt::Layout::Create(input.dtype(), input.shape()))));
  std::mt19937 random(1);
  std::generate_n(static_cast<float*>(values.data()), values.layout().element_count(),
                  [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  Must(tfmt::Reorder(values, input));
  dnnl::stream stream(engine);
  dnnl::primitive(primitive).execute(
      stream, {{DNNL_ARG_SRC, source}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DST, result}});
  stream.wait();
  return Must(tfmt::onednn::FromMemory(result));
}

double Largest(const tfmt::Expr& x) {
  return Must(tfmt::GetElement<double>(Must(tfmt::Max(tfmt::Abs(x))), {}));
}

bool Compare(const std::string& plain_path, const std::string& packed_path) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const std::vector<Layer> layers = MakeLayers(Must(tfmt::Archive::Open(packed_path)), engine);
  std::printf("Start-up of %zu layers with %s:\n", layers.size(), tfmt::onednn::Platform().c_str());
  const auto reordered = [&](const tfmt::Archive& file, const Layer& layer) {
    Memory plain = Must(tfmt::onednn::ToMemory(Must(file.Get(layer.name)), engine));
    if (plain.memory.get_desc() == layer.primitive.weights_desc(0)) return plain;
    dnnl::memory packed(layer.primitive.weights_desc(0), engine);
    dnnl::stream stream(engine);
    dnnl::reorder(plain.memory, packed).execute(stream, plain.memory, packed);
    stream.wait();
    return Memory{packed, {}, true};
  };
  const auto mapped = [&](const tfmt::Archive& file, const Layer& layer) {
    return Must(tfmt::onednn::GetWeights(file, layer.name, layer.primitive.weights_desc(0), engine,
                                         tfmt::Copying::kNever));
  };
  const std::vector<Memory> copies =
      StartUp("plain weights, reordered by oneDNN", plain_path, layers, reordered);
  const std::vector<Memory> weights =
      StartUp("packed weights, mapped and checksummed", packed_path, layers, mapped);

  const tfmt::Archive plain = Must(tfmt::Archive::Open(plain_path));
  double worst = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const tfmt::Tensor original = Must(plain.Get(layers[i].name));
    const tfmt::Tensor expected =
        Run(Must(tfmt::onednn::PrimitiveFor(layers[i].problem, original.layout(), engine)),
            Must(tfmt::onednn::ToMemory(original, engine)).memory);
    const tfmt::Tensor actual = Run(layers[i].primitive, weights[i].memory);
    const double error = Largest(actual - expected) / std::max(Largest(expected), 1e-30);
    if (!(error <= worst)) worst = error;
  }
  const bool agree = worst < 1e-4;
  std::printf(
      "Every layer ran on the mapped bytes (the first with %s).\n"
      "The results %s those on the plain weights: largest relative error %.1e.\n",
      layers[0].primitive.impl_info_str(), agree ? "match" : "DIFFER from", worst);
  return agree;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3) return Compare(argv[1], argv[2]) ? 0 : 1;
  std::fputs("usage: start_up PLAIN.safetensors PACKED.tfmt\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "start_up: %s\n", error.what());
  return 1;
}
