// Runs ResNet's first convolution on weights that are mapped from a file, as oneDNN wants them.
//
//   tfmt pack model.safetensors model.tfmt --for onednn --op
//   'conv1.weight=conv(size=224,stride=2,padding=3)' packed_weights model.tfmt

#include <iostream>

#include "tfmt/onednn.h"
#include "tfmt/tfmt.h"

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: packed_weights MODEL.tfmt");
  const tfmt::Archive archive = tfmt::Archive::Open(argv[1]).value();
  const tfmt::Layout stored = archive.Describe("conv1.weight").value().layout;

  // Any primitive_desc of your own with format_tag::any serves too. This call makes one in the same
  // way on oneDNN 2 and 3.
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const tfmt::onednn::Problem problem = {.size = {224}, .stride = {2}, .padding = {3}};
  const dnnl::primitive_desc conv =
      tfmt::onednn::AskForWeights(problem, stored.dtype(), stored.shape(), engine).value();

  // This takes the place of the reorder at start-up. Keep the result while the weights are in use.
  const tfmt::onednn::Memory weights =
      tfmt::onednn::GetWeights(archive, "conv1.weight", conv.weights_desc(0), engine).value();

  const dnnl::memory in(conv.src_desc(0), engine);
  const dnnl::memory out(conv.dst_desc(0), engine);
  if (!tfmt::Fill(tfmt::onednn::FromMemory(in).value(), 1).ok()) return 1;
  dnnl::stream stream(engine);
  dnnl::primitive(conv).execute(
      stream, {{DNNL_ARG_SRC, in}, {DNNL_ARG_WEIGHTS, weights.memory}, {DNNL_ARG_DST, out}});
  stream.wait();

  const tfmt::Tensor result = tfmt::onednn::FromMemory(out).value();
  std::cout << (weights.copied ? "repacked" : "mapped") << " for " << conv.impl_info_str() << ": "
            << tfmt::GetElement<double>(result, {0, 0, 50, 50}).value() << "\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
