// One of oneDNN's kernels with its arguments, as an action of a schedule.

#ifndef TFMT_GRAPH_RUN_BOUND_KERNEL_H_
#define TFMT_GRAPH_RUN_BOUND_KERNEL_H_

#include <vector>

#include "interop/onednn/support.h"

namespace tfmt::graph {

class BoundKernel {
 public:
  BoundKernel(dnnl::primitive_desc desc, dnnl::primitive code, dnnl::stream stream)
      : desc_(std::move(desc)), code_(std::move(code)), stream_(std::move(stream)) {}

  // These bind memory that lies as the kernel describes the argument, and keep it alive.
  void Bind(int argument, const Tensor& tensor) {
    Bind(argument, DescOf(argument), tensor.data(), tensor.storage().owner);
  }
  void Bind(int argument, const Storage& bytes) {
    Bind(argument, DescOf(argument), bytes.data, bytes.owner);
  }

  // Binds a copy of a list of f32 or s32.
  template <typename Number>
  void BindList(int argument, const std::vector<Number>& numbers) {
    const auto copy = std::make_shared<std::vector<Number>>(numbers);
    constexpr auto kType =
        std::is_integral_v<Number> ? onednn::DataType::s32 : onednn::DataType::f32;
    const onednn::Desc list({std::ssize(numbers)}, kType, dnnl::memory::format_tag::a);
    Bind(argument, argument == DNNL_ARG_BIAS ? DescOf(argument) : list, copy->data(), copy);
  }

  // It calls the C function, since the C++ one builds a list each time.
  absl::Status operator()() const {
    const dnnl_status_t status = dnnl_primitive_execute(
        code_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
    if (status == dnnl_success && dnnl_stream_wait(stream_.get()) == dnnl_success)
      return absl::OkStatus();
    return absl::InternalError(Cat("oneDNN failed with status ", static_cast<int>(status)));
  }

 private:
  onednn::Desc DescOf(int argument) const {
    return desc_.query_md(dnnl::query::exec_arg_md, argument);
  }

  void Bind(int argument, const onednn::Desc& desc, void* data, std::shared_ptr<void> owner) {
    const dnnl::memory& memory = memories_.emplace_back(desc, onednn::CpuEngine(), data);
    arguments_.push_back({argument, memory.get()});
    kept_.push_back(std::move(owner));
  }

  dnnl::primitive_desc desc_;
  dnnl::primitive code_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_BOUND_KERNEL_H_
