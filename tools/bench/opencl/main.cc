// Times kernels on each OpenCL device beside clEnqueueCopyBuffer.
// See tools/bench/README.md.
// With an argument, it runs only the cases whose row has that text.

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "tfmt/opencl.h"
#include "tfmt/tfmt.h"

namespace tfmt::opencl {
namespace {

struct Case {
  const char* from;  // A format, or an image's layout.
  const char* to;
  DType to_dtype = DType::kF32;
  const char* plus = nullptr;  // The format of a second input, which is added.
};

constexpr Case kActivations[] = {{"nchw", "nchw"},
                                 {"nchw", "nhwc"},
                                 {"nhwc", "nchw"},
                                 {"nchw", "nChw16c"},
                                 {"nChw16c", "nChw4c"},
                                 {"nchw", "nhwc", DType::kF32, "nhwc"},
                                 {"nchw", "layout=activation"},
                                 {"nhwc", "layout=activation"},
                                 {"nhwc", "layout=activation", DType::kF16},
                                 {"layout=activation", "nchw"},
                                 {"layout=activation", "nhwc"}};

constexpr Case kWeights[] = {{"q8_0", "ab"},      {"q4_0", "ab"},   {"q4_0", "ab", DType::kF16},
                             {"q4_k", "ab"},      {"iq4_nl", "ab"}, {"gptq", "ab"},
                             {"q4_0", "q4_0_8x8"}};

absl::StatusOr<Format> FormatFor(const Queue& queue, std::string_view name) {
  return name.starts_with("layout=") ? queue.ImageFormat(name) : ParseFormat(name);
}

template <typename Work>
double SecondsOf(const Queue& queue, Work work) {
  constexpr int kRepeats = 3;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kRepeats; ++i) work();
  clFinish(queue.get());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kRepeats;
}

// Without the padding of a plain tensor.
int64_t BytesOf(const Tensor& tensor) {
  const Layout& layout = tensor.layout();
  return layout.is_encoded() ? layout.size_bytes()
                             : layout.element_count() * BitWidth(layout.dtype()) / 8;
}

absl::Status Measure(const Queue& queue, const Tensor& values, const Case& own,
                     std::string_view wanted) {
  const std::string row =
      Cat("| ", values.shape(), " | ", own.from, own.plus != nullptr ? Cat(" + ", own.plus) : "",
          " | ", own.to, " ", own.to_dtype, " |");
  if (row.find(wanted) == std::string::npos) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Format from, FormatFor(queue, own.from));
  TFMT_ASSIGN_OR_RETURN(const Format to, FormatFor(queue, own.to));
  TFMT_ASSIGN_OR_RETURN(const Tensor host, To(values, from));
  TFMT_ASSIGN_OR_RETURN(const Tensor source, queue.Upload(host, from));
  TFMT_ASSIGN_OR_RETURN(const Tensor destination,
                        queue.Allocate(*Layout::Create(own.to_dtype, host.shape(), to)));
  Expr expression = source;
  int64_t traffic = BytesOf(source) + BytesOf(destination);
  if (own.plus != nullptr) {
    TFMT_ASSIGN_OR_RETURN(const Tensor second, queue.Upload(host, *ParseFormat(own.plus)));
    expression = source + second;
    traffic += BytesOf(second);
  }
  TFMT_RETURN_IF_ERROR(queue.Evaluate(expression, destination));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, queue.Download(destination));
  TFMT_ASSIGN_OR_RETURN(const Tensor expected,
                        Evaluate(Cast(host * (own.plus != nullptr ? 2 : 1), own.to_dtype)));
  if (!AllEqual(result, expected).value_or(false))
    return absl::InternalError(Cat("wrong values in ", row));

  // The copy reads and writes as many bytes as the kernel.
  TFMT_ASSIGN_OR_RETURN(const Tensor bytes,
                        Tensor::Empty(*Layout::Create(DType::kU8, {traffic / 2})));
  TFMT_RETURN_IF_ERROR(Fill(bytes, 1));
  TFMT_ASSIGN_OR_RETURN(const Tensor a, queue.Upload(bytes, {}));
  TFMT_ASSIGN_OR_RETURN(const Tensor b, queue.Upload(bytes, {}));
  constexpr int kRounds = 9;
  std::vector<double> ours;
  std::vector<double> copies;
  for (int round = 0; round < kRounds; ++round) {
    ours.push_back(
        SecondsOf(queue, [&] { queue.Evaluate(expression, destination).IgnoreError(); }));
    copies.push_back(SecondsOf(queue, [&] {
      clEnqueueCopyBuffer(queue.get(), MemoryOf(a), MemoryOf(b), 0, 0, traffic / 2, 0, nullptr,
                          nullptr);
    }));
  }
  std::sort(ours.begin(), ours.end());
  std::sort(copies.begin(), copies.end());
  absl::PrintF("%s %.2f | %.2f | %.2f |\n", row, ours[kRounds / 2] * 1e3, copies[kRounds / 2] * 1e3,
               copies[kRounds / 2] / ours[kRounds / 2]);
  return absl::OkStatus();
}

absl::Status MeasureShape(const Queue& queue, DimSpan shape, absl::Span<const Case> cases,
                          std::string_view wanted) {
  TFMT_ASSIGN_OR_RETURN(const Tensor host, Tensor::Empty(*Layout::Create(DType::kF32, shape)));
  std::generate_n(static_cast<float*>(host.data()), host.layout().element_count(),
                  [n = 0]() mutable { return static_cast<float>(n++ % 2039); });
  for (const Case& each : cases) TFMT_RETURN_IF_ERROR(Measure(queue, host, each, wanted));
  return absl::OkStatus();
}

absl::Status MeasureAll(std::string_view wanted) {
  TFMT_ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, ListDevices());
  for (const DeviceInfo& device : devices) {
    TFMT_ASSIGN_OR_RETURN(const Queue queue, Queue::Open(device.id));
    absl::PrintF(
        "%s, %s\n\n| shape | from | to | ms | ms of a copy | of a copy |\n"
        "|---|---|---|--:|--:|--:|\n",
        Printable(device.name), Printable(device.version));
    TFMT_RETURN_IF_ERROR(MeasureShape(queue, {16, 256, 56, 56}, kActivations, wanted));
    TFMT_RETURN_IF_ERROR(MeasureShape(queue, {1, 67, 113, 109}, kActivations, wanted));
    TFMT_RETURN_IF_ERROR(MeasureShape(queue, {4096, 4096}, kWeights, wanted));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tfmt::opencl

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main(int argc, char** argv) {
  const absl::Status status = tfmt::opencl::MeasureAll(argc > 1 ? argv[1] : "");
  if (!status.ok()) absl::FPrintF(stderr, "tfmt_opencl_bench: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
