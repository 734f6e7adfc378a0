// Times reorders on an OpenCL device beside clEnqueueCopyBuffer. See docs/performance.md.

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "tfmt/opencl.h"
#include "tfmt/tfmt.h"

namespace tfmt::opencl {
namespace {

struct Case {
  const char* from;  // A format, or an image's parameters.
  const char* to;
  DType to_dtype = DType::kF32;
};

constexpr Case kCases[] = {{"nchw", "nchw"},
                           {"nchw", "nhwc"},
                           {"nhwc", "nchw"},
                           {"nchw", "nChw16c"},
                           {"nChw16c", "nChw4c"},
                           {"nchw", "layout=activation"},
                           {"nhwc", "layout=activation"},
                           {"nhwc", "layout=activation", DType::kF16},
                           {"layout=activation", "nchw"},
                           {"layout=activation", "nhwc"}};

absl::StatusOr<Format> FormatFor(const Queue& queue, std::string_view name) {
  return name.find('=') == std::string_view::npos ? ParseFormat(name) : queue.ImageFormat(name);
}

template <typename Work>
double SecondsOf(const Queue& queue, Work work) {
  constexpr int kRepeats = 3;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kRepeats; ++i) work();
  clFinish(queue.get());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kRepeats;
}

absl::Status Measure(const Queue& queue, const Tensor& host, const Case& own) {
  TFMT_ASSIGN_OR_RETURN(const Format from, FormatFor(queue, own.from));
  TFMT_ASSIGN_OR_RETURN(const Format to, FormatFor(queue, own.to));
  TFMT_ASSIGN_OR_RETURN(const Tensor source, queue.Upload(host, from));
  TFMT_ASSIGN_OR_RETURN(const Tensor destination,
                        queue.Allocate(*Layout::Create(own.to_dtype, host.shape(), to)));
  TFMT_RETURN_IF_ERROR(queue.Reorder(source, destination));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, queue.Download(destination));
  if (!AllEqual(result, *To(host, {}, own.to_dtype)).value_or(false))
    return absl::InternalError("wrong values");

  // The copy reads and writes as many bytes as the reorder.
  const int64_t bytes = host.layout().element_count() * (32 + BitWidth(own.to_dtype)) / 16;
  TFMT_ASSIGN_OR_RETURN(const Tensor a, queue.Upload(host, {}));
  TFMT_ASSIGN_OR_RETURN(const Tensor b, queue.Upload(host, {}));
  constexpr int kRounds = 9;
  std::vector<double> ours;
  std::vector<double> copies;
  for (int round = 0; round < kRounds; ++round) {
    ours.push_back(SecondsOf(queue, [&] { queue.Reorder(source, destination).IgnoreError(); }));
    copies.push_back(SecondsOf(queue, [&] {
      clEnqueueCopyBuffer(queue.get(), MemoryOf(a), MemoryOf(b), 0, 0, bytes, 0, nullptr, nullptr);
    }));
  }
  std::sort(ours.begin(), ours.end());
  std::sort(copies.begin(), copies.end());
  absl::PrintF("| %s | %s | %s %s | %.2f | %.2f |\n", Cat(host.shape()), own.from, own.to,
               Cat(own.to_dtype), ours[kRounds / 2] * 1e3, copies[kRounds / 2] / ours[kRounds / 2]);
  return absl::OkStatus();
}

absl::Status MeasureAll() {
  TFMT_ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, ListDevices());
  for (const DeviceInfo& device : devices) {
    TFMT_ASSIGN_OR_RETURN(const Queue queue, Queue::Open(device.id));
    absl::PrintF("%s, %s\n\n| shape | from f32 | to | ms | of a copy |\n|---|---|---|--:|--:|\n",
                 Printable(device.name), Printable(device.version));
    for (const Dims& shape : {Dims{16, 256, 56, 56}, Dims{1, 67, 113, 109}}) {
      TFMT_ASSIGN_OR_RETURN(const Tensor host, Tensor::Empty(*Layout::Create(DType::kF32, shape)));
      std::generate_n(static_cast<float*>(host.data()), host.layout().element_count(),
                      [n = 0]() mutable { return static_cast<float>(n++ % 2039); });
      for (const Case& each : kCases) TFMT_RETURN_IF_ERROR(Measure(queue, host, each));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tfmt::opencl

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main() {
  const absl::Status status = tfmt::opencl::MeasureAll();
  if (!status.ok()) absl::FPrintF(stderr, "tfmt_opencl_bench: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
