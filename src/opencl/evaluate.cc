// Running an expression on the device.

#include <bit>
#include <set>

#include "layout/axis_map.h"
#include "layout/map_edit.h"
#include "layout/swizzle.h"
#include "opencl/kernel_writer.h"
#include "opencl/operations.h"
#include "program/compile.h"
#include "program/promotion.h"
#include "tensor/quantization.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::opencl {
namespace {

void CollectTensors(const ExprNode& node, std::set<const ExprNode*>& seen,
                    std::vector<const ExprNode*>& tensors) {
  if (!seen.insert(&node).second) return;
  if (node.kind == ExprNode::Kind::kTensor) tensors.push_back(&node);
  for (const Expr& argument : node.arguments) CollectTensors(ExprNode::Of(argument), seen, tensors);
}

// A number of a program, in the type that a kernel holds it in.
Argument NumberArgument(const Program::Value& value) {
  const Literal& literal = value.literal;
  const Expr number = literal.dtype == DType::kF64   ? Expr(std::bit_cast<double>(literal.bits))
                      : literal.dtype == DType::kS64 ? Expr(static_cast<int64_t>(literal.bits))
                                                     : Expr(literal.bits);
  const DType held = ComputeType(value.dtype);
  uint64_t bits = 0;
  Fill(*Tensor::Wrap(*Layout::Create(held, {}), Storage::Borrow(&bits, sizeof bits)),
       Cast(number, literal.through))
      .IgnoreError();
  return {bits, static_cast<size_t>(BitWidth(held) / 8)};
}

absl::Status CheckNoOffsetFunction(const Layout& layout) {
  if (!HasOffsetFunction(layout.map())) return absl::OkStatus();
  return absl::UnimplementedError(
      Cat(layout.ToString(), " has an offset function, which only the host can run"));
}

// Scales or zero points, copied to the device unless they are there.
absl::StatusOr<Tensor> ParametersOnDevice(const QueueState& state, const Tensor& parameters) {
  if (parameters.storage().device != nullptr) return parameters;
  TFMT_ASSIGN_OR_RETURN(const Layout layout,
                        Layout::Create(parameters.dtype(), parameters.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor dense, To(parameters, layout));
  cl_int code = CL_SUCCESS;
  MemoryHandle handle(clCreateBuffer(state.context(), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                     layout.size_bytes(), dense.data(), &code));
  TFMT_RETURN_IF_ERROR(Check(code, "upload scales or zero points"));
  return AdoptMemory(state, std::move(handle), layout);
}

class Evaluation {
 public:
  Evaluation(QueueState& state, const Tensor& out, Commands& commands)
      : state_(state), out_(out), commands_(commands) {}

  absl::Status Run(const ExprNode& root) && {
    const Layout& layout = out_.layout();
    pass_.extents = layout.owns_padding() ? layout.padded_shape() : layout.map().shape;
    TFMT_ASSIGN_OR_RETURN(destination_, DestinationMemory(state_, out_));
    TFMT_RETURN_IF_ERROR(CheckDestination());
    std::set<const ExprNode*> seen;
    std::vector<const ExprNode*> tensors;
    CollectTensors(root, seen, tensors);
    for (const ExprNode* node : tensors) TFMT_RETURN_IF_ERROR(CheckInput(*node->tensor));
    if (layout.element_count() == 0) return absl::OkStatus();
    pass_.program = Compile(root, tensors, StoredType::Of(out_));
    TFMT_RETURN_IF_ERROR(CheckDoubles());

    TFMT_RETURN_IF_ERROR(AddOperand(out_, *destination_));
    for (const ExprNode* node : tensors) {
      TFMT_RETURN_IF_ERROR(AddInput(*node->tensor));
      TFMT_RETURN_IF_ERROR(AddParameters(*node->tensor));
    }
    TFMT_RETURN_IF_ERROR(AddParameters(out_));
    const bool in_copy = NeedsReadableBuffer();
    if (in_copy) TFMT_RETURN_IF_ERROR(ReplaceWithCopy(0, *destination_));
    if (!destination_->is_image() && HasGaps())
      TFMT_RETURN_IF_ERROR(ClearBytes(memories_[0], layout.byte_range(), commands_));
    TFMT_RETURN_IF_ERROR(Launch());
    if (in_copy) TFMT_RETURN_IF_ERROR(CopyFromBuffer(memories_[0], *destination_, commands_));
    return GiveToHost(*destination_, commands_);
  }

 private:
  absl::Status CheckDestination() const {
    const Layout& layout = out_.layout();
    TFMT_RETURN_IF_ERROR(CheckNoOffsetFunction(layout));
    if (layout.element_count() > 0 && SelfOverlap(layout.map(), pass_.extents) != Overlap::kNo)
      return Invalid("the destination ", layout.ToString(), " has several elements at one address");
    if (BitWidth(layout.dtype()) < 8 &&
        (layout.byte_range().second + 3) / 4 * 4 > destination_->size_bytes) {
      return Invalid("a buffer of 4-bit elements must have a multiple of 4 bytes, not ",
                     destination_->size_bytes);
    }
    return absl::OkStatus();
  }

  absl::Status CheckInput(const Tensor& tensor) const {
    TFMT_RETURN_IF_ERROR(CheckNoOffsetFunction(tensor.layout()));
    TFMT_RETURN_IF_ERROR(InputMemory(state_, tensor).status());
    if (BroadcastMap(tensor.layout().map(), out_.shape())) return absl::OkStatus();
    return Invalid("an operand of shape ", tensor.shape(),
                   " does not broadcast to the destination's ", out_.shape());
  }

  absl::Status CheckDoubles() const {
    // A reorder without a cast only moves bits.
    if (state_.device().doubles || pass_.OnlyMoves() ||
        std::ranges::count(pass_.program.values(), DType::kF64, &Program::Value::dtype) == 0) {
      return absl::OkStatus();
    }
    return absl::UnimplementedError(
        Cat(Printable(state_.device().name), " has no f64; cast the operands to f32"));
  }

  // A kernel writes an image in whole pixels, and reads the words in which it sets 4-bit elements.
  bool NeedsReadableBuffer() const {
    if (destination_->is_image()) return !PixelAxis(out_.layout().map(), pass_.extents);
    return BitWidth(out_.dtype()) < 8 && (destination_->flags & CL_MEM_WRITE_ONLY) != 0;
  }

  // Slots that the destination owns and no work-item has, as at the end of a row.
  bool HasGaps() const {
    const Layout& layout = out_.layout();
    return layout.owns_padding() && layout.is_contiguous() &&
           layout.span().high_elem - layout.span().low_elem > layout.padded_element_count();
  }

  absl::Status AddOperand(const Tensor& tensor, const Memory& memory) {
    const IndexMap& map = tensor.layout().map();
    pass_.operands.push_back(
        {tensor.dtype(), tensor.shape() == out_.shape() ? map : *BroadcastMap(map, out_.shape()),
         memory.addressing});
    memories_.push_back(memory.handle.get());
    return TakeFromHost(memory, commands_);
  }

  absl::Status AddInput(const Tensor& tensor) {
    TFMT_ASSIGN_OR_RETURN(const Memory* memory, InputMemory(state_, tensor));
    TFMT_RETURN_IF_ERROR(AddOperand(tensor, *memory));
    const bool in_place = memories_.back() == memories_[0] && !memory->is_image() &&
                          tensor.layout() == out_.layout() && !HasGaps() &&
                          BitWidth(tensor.dtype()) >= 8;
    if (in_place || !memory->Overlaps(*destination_)) return absl::OkStatus();
    return ReplaceWithCopy(memories_.size() - 1, *memory);
  }

  // The scales and zero points of `tensor`, if it has any.
  absl::Status AddParameters(const Tensor& tensor) {
    const auto parts = PartsOf(tensor);
    for (size_t i = 1; i < parts.size(); ++i) {
      TFMT_ASSIGN_OR_RETURN(const Tensor own, ParametersOnDevice(state_, *parts[i]));
      TFMT_RETURN_IF_ERROR(CheckNoOffsetFunction(own.layout()));
      TFMT_ASSIGN_OR_RETURN(parameters_.emplace_back(own), SpreadParameters(own, tensor));
      TFMT_RETURN_IF_ERROR(AddInput(parameters_.back()));
    }
    return absl::OkStatus();
  }

  absl::Status ReplaceWithCopy(size_t operand, const Memory& memory) {
    TFMT_ASSIGN_OR_RETURN(copies_.emplace_back(), CopyToBuffer(state_, memory, commands_));
    memories_[operand] = copies_.back().get();
    pass_.operands[operand].addressing.channel = 0;
    return absl::OkStatus();
  }

  absl::Status Launch() {
    std::vector<Argument> arguments;
    std::ranges::transform(memories_, std::back_inserter(arguments), Argument::Of);
    for (const Program::Value& value : pass_.program.values()) {
      if (value.kind == Program::Kind::kNumber) arguments.push_back(NumberArgument(value));
    }
    return state_.Launch(
        pass_.Key(), [&] { return WriteKernel(pass_, state_.tuning()); }, arguments, commands_);
  }

  QueueState& state_;
  const Tensor& out_;
  Commands& commands_;
  const Memory* destination_ = nullptr;
  DevicePass pass_;
  std::vector<cl_mem> memories_;  // One per operand.
  // OpenCL keeps the memory of these until their commands have run.
  std::vector<MemoryHandle> copies_;
  std::vector<Tensor> parameters_;
};

}  // namespace

absl::Status EvaluateOnDevice(QueueState& state, const Expr& expression, const Tensor& out,
                              Commands& commands) {
  TFMT_RETURN_IF_ERROR(expression.dtype().status());
  if (!out.layout().is_encoded())
    return Evaluation(state, out, commands).Run(ExprNode::Of(expression));
  const ExprNode& root = ExprNode::Of(expression);
  if (root.kind == ExprNode::Kind::kTensor) {
    TFMT_ASSIGN_OR_RETURN(const Tensor source, Broadcast(*root.tensor, out.shape()));
    return ReorderOnDevice(state, source, out, commands);
  }
  TFMT_ASSIGN_OR_RETURN(
      const Tensor values,
      NewTensor(state, *Layout::Create(DType::kF32, out.shape()), Placement::kBuffer));
  TFMT_RETURN_IF_ERROR(Evaluation(state, values, commands).Run(root));
  return ReorderOnDevice(state, values, out, commands);
}

}  // namespace tfmt::opencl
