#include "opencl/queue_state.h"

#include <algorithm>

namespace tfmt::opencl {

PendingWork::~PendingWork() {
  for (const EventHandle& event : events_) {
    cl_event own = event.get();
    clWaitForEvents(1, &own);
  }
}

void PendingWork::Add(EventHandle event) {
  const std::lock_guard lock(mutex_);
  if (events_.size() >= prune_at_) {
    std::erase_if(events_, [](const EventHandle& own) { return HasEnded(own.get()); });
    prune_at_ = 2 * events_.size();
  }
  events_.push_back(std::move(event));
}

Commands::~Commands() {
  if (pending_ != nullptr && last_ && !HasEnded(last_.get())) pending_->Add(std::move(last_));
}

EventHandle Commands::LastEvent() const {
  clRetainEvent(last_.get());
  return EventHandle(last_.get());
}

absl::Status Commands::Add(std::string_view action, Enqueue enqueue) {
  cl_event before = last_.get();
  const absl::Span<const cl_event> wait = last_ ? absl::MakeConstSpan(&before, 1) : events_.wait;
  cl_event done = nullptr;
  TFMT_RETURN_IF_ERROR(
      Check(enqueue(queue_, wait.size(), wait.empty() ? nullptr : wait.data(), &done), action));
  last_.reset(done);
  return absl::OkStatus();
}

absl::Status Commands::Wait() {
  cl_event last = last_.get();
  return last == nullptr ? absl::OkStatus() : Check(clWaitForEvents(1, &last), "finish a command");
}

absl::Status Commands::Keep(const Storage& memory) {
  if (events_.done == nullptr || !last_) return Wait();
  auto* kept = new Storage(memory);
  const auto drop = [](cl_event /*event*/, cl_int /*status*/, void* storage) {
    delete static_cast<Storage*>(storage);
  };
  if (clSetEventCallback(last_.get(), CL_COMPLETE, drop, kept) == CL_SUCCESS)
    return absl::OkStatus();
  delete kept;
  return Wait();
}

absl::Status Commands::Finish() {
  if (events_.done == nullptr) return absl::OkStatus();
  if (!last_) TFMT_RETURN_IF_ERROR(Add("enqueue a marker", clEnqueueMarkerWithWaitList));
  TFMT_RETURN_IF_ERROR(Check(clFlush(queue_), "flush the queue"));
  *events_.done = LastEvent().release();
  return absl::OkStatus();
}

absl::StatusOr<KernelHandle> QueueState::Build(const std::string& source) const {
  cl_int code = CL_SUCCESS;
  const char* text = source.c_str();
  const ProgramHandle program(clCreateProgramWithSource(context(), 1, &text, nullptr, &code));
  TFMT_RETURN_IF_ERROR(Check(code, "take a kernel"));
  const auto floats =
      InfoOf<cl_device_fp_config>(clGetDeviceInfo, device_.id, CL_DEVICE_SINGLE_FP_CONFIG);
  const char* options = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0
                            ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-w";
  if (code = clBuildProgram(program.get(), 1, &device_.id, options, nullptr, nullptr);
      code != CL_SUCCESS) {
    size_t size = 0;
    clGetProgramBuildInfo(program.get(), device_.id, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::vector<char> log(size + 1);
    clGetProgramBuildInfo(program.get(), device_.id, CL_PROGRAM_BUILD_LOG, size, log.data(),
                          nullptr);
    return Check(code, Cat("build a kernel (", Printable(Trim(log.data())), ")"));
  }
  KernelHandle kernel(clCreateKernel(program.get(), "run", &code));
  TFMT_RETURN_IF_ERROR(Check(code, "make a kernel"));
  return kernel;
}

absl::StatusOr<QueueState::Kernel> QueueState::Prepare(KernelSource source) const {
  TFMT_ASSIGN_OR_RETURN(KernelHandle kernel, Build(source.text));
  MemoryHandle constants;
  if (!source.constants.empty()) {
    cl_int code = CL_SUCCESS;
    constants.reset(clCreateBuffer(context(), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                   source.constants.size() * sizeof(uint32_t),
                                   source.constants.data(), &code));
    TFMT_RETURN_IF_ERROR(Check(code, "upload a kernel's tables"));
  }
  size_t most_items = 1;
  clGetKernelWorkGroupInfo(kernel.get(), device_.id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most_items,
                           &most_items, nullptr);
  return Kernel{std::move(kernel), std::move(constants), static_cast<size_t>(source.groups),
                std::min<size_t>(source.items, most_items)};
}

absl::Status QueueState::Launch(const std::string& key, absl::FunctionRef<KernelSource()> write,
                                std::vector<Argument> arguments, Commands& commands) {
  constexpr size_t kMostKernels = 1024;
  const std::lock_guard lock(mutex_);
  if (!kernels_.contains(key)) {
    if (kernels_.size() == kMostKernels) kernels_.clear();
    TFMT_ASSIGN_OR_RETURN(kernels_[key], Prepare(write()));
  }
  const Kernel& kernel = kernels_[key];
  if (kernel.constants) arguments.push_back(Argument::Of(kernel.constants.get()));
  for (cl_uint i = 0; i < arguments.size(); ++i) {
    TFMT_RETURN_IF_ERROR(
        Check(clSetKernelArg(kernel.handle.get(), i, arguments[i].size, &arguments[i].bits),
              "pass an argument"));
  }
  const size_t all = kernel.groups * kernel.items;
  return commands.Add("run a kernel", [&](cl_command_queue queue, auto... events) {
    return clEnqueueNDRangeKernel(queue, kernel.handle.get(), 1, nullptr, &all, &kernel.items,
                                  events...);
  });
}

}  // namespace tfmt::opencl
