// Running an expression on the device.

#include <set>

#include "core/axis_map.h"
#include "core/map_edit.h"
#include "interop/opencl/kernel_writer.h"
#include "interop/opencl/operations.h"

namespace tfmt::opencl {
namespace {

constexpr size_t kOrigin[3] = {};

void CollectTensors(const ExprNode& node, std::set<const ExprNode*>& seen,
                    std::vector<const ExprNode*>& tensors) {
  if (!seen.insert(&node).second) return;
  if (node.kind == ExprNode::Kind::kTensor) tensors.push_back(&node);
  for (const Expr& argument : node.arguments) CollectTensors(ExprNode::Of(argument), seen, tensors);
}

class Evaluation {
 public:
  Evaluation(QueueState& state, const Tensor& out, Commands& commands)
      : state_(state), out_(out), commands_(commands), walk_(out.layout()) {}

  absl::Status Run(const ExprNode& root) && {
    TFMT_ASSIGN_OR_RETURN(destination_, Usable(out_));
    TFMT_RETURN_IF_ERROR(CheckDestination());
    operands_ = {{nullptr, out_.dtype(), out_.layout().map(), destination_->addressing}};
    memories_ = {destination_->handle.get()};
    std::set<const ExprNode*> seen;
    std::vector<const ExprNode*> tensors;
    CollectTensors(root, seen, tensors);
    for (const ExprNode* node : tensors) TFMT_RETURN_IF_ERROR(AddInput(*node));
    if (out_.layout().element_count() == 0) return absl::OkStatus();

    // A kernel writes whole pixels, so a view that has only part of some is changed in a buffer.
    const bool staged = destination_->is_image() && !walk_.has_whole_pixels();
    if (staged) TFMT_RETURN_IF_ERROR(ReplaceWithCopy(0, *destination_));
    const KernelSource source = WriteKernel(root, walk_, operands_);
    if (source.needs_doubles && !state_.device().doubles) {
      return absl::UnimplementedError(
          Cat(Printable(state_.device().name), " has no f64; cast the operands to f32"));
    }
    if (!destination_->is_image() && HasGaps()) TFMT_RETURN_IF_ERROR(ClearDestination());
    std::vector<Argument> arguments;
    for (cl_mem memory : memories_)
      arguments.push_back({reinterpret_cast<uintptr_t>(memory), sizeof(uintptr_t)});
    arguments.insert(arguments.end(), source.numbers.begin(), source.numbers.end());
    TFMT_RETURN_IF_ERROR(state_.Launch(source.text, arguments, walk_.items(), commands_));
    if (!staged) return absl::OkStatus();
    return commands_.Add("copy into an image", [&](cl_command_queue queue, auto... events) {
      return clEnqueueCopyBufferToImage(queue, memories_[0], destination_->handle.get(), 0, kOrigin,
                                        destination_->Region().data(), events...);
    });
  }

 private:
  absl::StatusOr<const Memory*> Usable(const Tensor& tensor) const {
    const Layout& layout = tensor.layout();
    if (layout.map().swizzle != nullptr)
      return absl::UnimplementedError(
          Cat(layout.ToString(), " has an offset function, which only the host can run"));
    if (layout.is_encoded()) {
      return absl::UnimplementedError(
          Cat(layout.ToString(), " is encoded, and only the host can decode it"));
    }
    if (tensor.quantization() != nullptr) {
      return absl::UnimplementedError(
          Cat(layout.ToString(),
              " is quantized; on the device, compute with WithoutQuantization() and its scales"));
    }
    return MemoryIn(state_, tensor);
  }

  absl::Status CheckDestination() const {
    const Layout& layout = out_.layout();
    if (!out_.storage().writable)
      return absl::FailedPreconditionError(
          Cat("the destination ", layout.ToString(), " is read-only"));
    if (layout.element_count() > 0 &&
        SelfOverlap(layout.map(), layout.owns_padding() ? layout.padded_shape()
                                                        : layout.map().shape) != Overlap::kNo) {
      return Invalid("the destination ", layout.ToString(), " has several elements at one address");
    }
    if (BitWidth(layout.dtype()) < 8 &&
        (layout.byte_range().second + 3) / 4 * 4 > destination_->size_bytes) {
      return Invalid("a buffer of 4-bit elements must have a multiple of 4 bytes, not ",
                     destination_->size_bytes);
    }
    return absl::OkStatus();
  }

  // Slots that the destination owns and no work-item has, as at the end of a row.
  bool HasGaps() const {
    const Layout& layout = out_.layout();
    return layout.owns_padding() && layout.is_contiguous() &&
           layout.span().high_elem - layout.span().low_elem > layout.padded_element_count();
  }

  absl::Status ClearDestination() {
    const std::pair<int64_t, int64_t> range = out_.layout().byte_range();
    const uint8_t zero = 0;
    return commands_.Add("clear a buffer", [&](cl_command_queue queue, auto... events) {
      return clEnqueueFillBuffer(queue, memories_[0], &zero, 1, range.first,
                                 range.second - range.first, events...);
    });
  }

  absl::Status AddInput(const ExprNode& node) {
    const Tensor& tensor = *node.tensor;
    TFMT_ASSIGN_OR_RETURN(const Memory* memory, Usable(tensor));
    const std::optional<IndexMap> map = BroadcastMap(tensor.layout().map(), out_.shape());
    if (!map)
      return Invalid("an operand of shape ", tensor.shape(),
                     " does not broadcast to the destination's ", out_.shape());
    operands_.push_back({&node, tensor.dtype(), *map, memory->addressing});
    memories_.push_back(memory->handle.get());
    const bool in_place = memories_.back() == memories_[0] && !memory->is_image() &&
                          tensor.layout() == out_.layout() && !HasGaps() &&
                          BitWidth(tensor.dtype()) >= 8;
    if (memory->root != destination_->root || in_place || out_.layout().element_count() == 0)
      return absl::OkStatus();
    return ReplaceWithCopy(operands_.size() - 1, *memory);
  }

  absl::Status ReplaceWithCopy(size_t operand, const Memory& memory) {
    const int64_t bytes = memory.is_image() ? memory.addressing.row * memory.height *
                                                  BitWidth(operands_[operand].dtype) / 8
                                            : memory.size_bytes;
    TFMT_ASSIGN_OR_RETURN(copies_.emplace_back(), NewBuffer(state_, bytes));
    cl_mem copy = memories_[operand] = copies_.back().get();
    operands_[operand].addressing.channel = 0;
    return commands_.Add("copy an operand", [&](cl_command_queue queue, auto... events) {
      return memory.is_image()
                 ? clEnqueueCopyImageToBuffer(queue, memory.handle.get(), copy, kOrigin,
                                              memory.Region().data(), 0, events...)
                 : clEnqueueCopyBuffer(queue, memory.handle.get(), copy, 0, 0, bytes, events...);
    });
  }

  QueueState& state_;
  const Tensor& out_;
  Commands& commands_;
  Walk walk_;
  const Memory* destination_ = nullptr;
  std::vector<KernelOperand> operands_;
  std::vector<cl_mem> memories_;      // One per operand.
  std::vector<MemoryHandle> copies_;  // OpenCL keeps them until their commands have run.
};

}  // namespace

absl::Status EvaluateOnDevice(QueueState& state, const Expr& expression, const Tensor& out,
                              Commands& commands) {
  TFMT_RETURN_IF_ERROR(expression.dtype().status());
  return Evaluation(state, out, commands).Run(ExprNode::Of(expression));
}

}  // namespace tfmt::opencl
