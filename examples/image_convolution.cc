// Packs weights as an image, loads them onto an OpenCL device, runs a 1x1 convolution over images
// with a kernel of its own, and compares the result with oneDNN's.
//
//   image_convolution WEIGHTS.tfmt    (it writes that file)

#include <algorithm>
#include <iostream>
#include <random>

#include "tfmt/onednn.h"
#include "tfmt/opencl.h"
#include "tfmt/tfmt.h"

namespace {

using namespace tfmt;

constexpr int kInputs = 19;
constexpr int kOutputs = 30;
constexpr int kWidth = 7;

// An activation's pixel (c / 4 * width + w, n * height + h) holds 4 channels. The weights' pixel
// (i, o / 4) holds 4 outputs.
constexpr char kSource[] = R"(
constant sampler_t kSampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
kernel void convolve(read_only image2d_t in, read_only image2d_t weights, write_only image2d_t out, int width) {
  const int x = get_global_id(0), y = get_global_id(1), block = x / width;
  float4 sum = 0;
  for (int i = 0; i < get_image_width(weights); i += 4) {
    const float4 value = read_imagef(in, kSampler, (int2)(i / 4 * width + x % width, y));
    sum += value.x * read_imagef(weights, kSampler, (int2)(i, block));
    sum += value.y * read_imagef(weights, kSampler, (int2)(i + 1, block));
    sum += value.z * read_imagef(weights, kSampler, (int2)(i + 2, block));
    sum += value.w * read_imagef(weights, kSampler, (int2)(i + 3, block));
  }
  write_imagef(out, (int2)(x, y), sum);
})";

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

void Require(cl_int code) {
  if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

Tensor Noise(DimSpan shape) {
  static std::mt19937 random(1);
  Tensor tensor = Tensor::Empty(Layout::Create(DType::kF32, shape).value()).value();
  std::generate_n(static_cast<float*>(tensor.data()), tensor.layout().element_count(),
                  [] { return std::normal_distribution<float>()(random); });
  return tensor;
}

Tensor OnDevice(const opencl::Queue& queue, const Tensor& x, const Tensor& weights) {
  const Format format = queue.ImageFormat("layout=activation").value();
  const Tensor in = queue.Upload(x, format).value();
  const Tensor out =
      queue
          .Allocate(
              Layout::Create(DType::kF32, {x.shape()[0], kOutputs, x.shape()[2], kWidth}, format)
                  .value())
          .value();

  const char* source = kSource;
  cl_program program = clCreateProgramWithSource(queue.context(), 1, &source, nullptr, nullptr);
  Require(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
  cl_kernel kernel = clCreateKernel(program, "convolve", nullptr);
  const cl_mem images[] = {opencl::MemoryOf(in), opencl::MemoryOf(weights), opencl::MemoryOf(out)};
  for (cl_uint i = 0; i < 3; ++i) Require(clSetKernelArg(kernel, i, sizeof(cl_mem), &images[i]));
  Require(clSetKernelArg(kernel, 3, sizeof kWidth, &kWidth));
  const ImageGeometry image = GetImageGeometry(out.layout()).value();
  const size_t pixels[] = {static_cast<size_t>(image.width), static_cast<size_t>(image.height)};
  Require(clEnqueueNDRangeKernel(queue.get(), kernel, 2, nullptr, pixels, nullptr, 0, nullptr,
                                 nullptr));
  clReleaseKernel(kernel);
  clReleaseProgram(program);
  return queue.Download(out).value();
}

Tensor WithOneDnn(const Tensor& x, const Archive& archive) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const onednn::Problem problem = {.batch = x.shape()[0], .size = {x.shape()[2], kWidth}};
  const dnnl::primitive_desc conv =
      onednn::AskForWeights(problem, DType::kF32, {kOutputs, kInputs, 1, 1}, engine).value();
  const onednn::Memory weights =
      onednn::GetWeights(archive, "weights", conv.weights_desc(0), engine).value();
  const dnnl::memory in(conv.src_desc(0), engine);
  const dnnl::memory out(conv.dst_desc(0), engine);
  Require(Reorder(x, onednn::FromMemory(in).value()));
  dnnl::stream stream(engine);
  dnnl::primitive(conv).execute(
      stream, {{DNNL_ARG_SRC, in}, {DNNL_ARG_WEIGHTS, weights.memory}, {DNNL_ARG_DST, out}});
  stream.wait();
  return onednn::FromMemory(out).value();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: image_convolution WEIGHTS.tfmt");
  const Format packed = ParseFormat("image2d(layout=conv_weights,pitch_bytes=64)").value();
  Require(Save(argv[1], {{"weights", To(Noise({kOutputs, kInputs, 1, 1}), packed).value()}}));

  const Archive archive = Archive::Open(argv[1]).value();
  const opencl::Queue queue = opencl::Queue::Open().value();
  const LoadedTensor weights = queue.Load(archive, "weights").value();
  const Tensor x = Noise({2, kInputs, 5, kWidth});
  const Tensor difference =
      Max(Abs(OnDevice(queue, x, weights.tensor) - WithOneDnn(x, archive))).value();
  const double largest = GetElement<double>(difference, {}).value();
  std::cout << "on " << queue.device().name << ", weights "
            << (weights.copied ? "retargeted" : "as stored") << ": largest difference from oneDNN "
            << largest << "\n";
  return largest < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "image_convolution: " << error.what() << "\n";
  return 1;
}
