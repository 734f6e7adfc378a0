#include "interop/opencl/kernel_writer.h"

#include <algorithm>
#include <bit>

#include "compute/expr/compile.h"
#include "compute/expr/promotion.h"
#include "core/axis_map.h"
#include "interop/opencl/value_code.h"

namespace tfmt::opencl {
namespace {

bool IsImage(const KernelOperand& operand) { return operand.addressing.channel != 0; }

// The suffix of the functions that read and write such an image, and the type of its lanes.
std::pair<std::string_view, std::string_view> PixelType(cl_channel_type channel) {
  if (channel == CL_FLOAT || channel == CL_HALF_FLOAT || channel == CL_UNORM_INT8)
    return {"f", "float"};
  const bool with_sign =
      channel == CL_SIGNED_INT8 || channel == CL_SIGNED_INT16 || channel == CL_SIGNED_INT32;
  return with_sign ? std::pair<std::string_view, std::string_view>("i", "int")
                   : std::pair<std::string_view, std::string_view>("ui", "uint");
}

std::string PixelAt(const KernelOperand& operand, std::string_view offset) {
  const int64_t pitch = operand.addressing.pitch;
  return Cat("(int2)((int)(", offset, " % ", pitch, " / 4), (int)(", offset, " / ", pitch, "))");
}

// The bits of a number as `dtype`, which is no narrow float.
uint64_t BitsOfNumber(const Literal& literal, DType dtype) {
  const Expr number = literal.dtype == DType::kF64   ? Expr(std::bit_cast<double>(literal.bits))
                      : literal.dtype == DType::kS64 ? Expr(static_cast<int64_t>(literal.bits))
                                                     : Expr(literal.bits);
  uint64_t bits = 0;
  Fill(*Tensor::Wrap(*Layout::Create(dtype, {}), Storage::Borrow(&bits, sizeof bits)),
       Cast(number, literal.through))
      .IgnoreError();
  return bits;
}

class KernelWriter {
 public:
  KernelWriter(const Walk& walk, absl::Span<const KernelOperand> operands)
      : walk_(walk), operands_(operands.begin(), operands.end()) {}

  KernelSource Write(const ExprNode& root) && {
    std::vector<const ExprNode*> tensors;
    for (size_t i = 1; i < operands_.size(); ++i) tensors.push_back(operands_[i].node);
    const Program program = Compile(root, tensors, {operands_[0].dtype});
    if (program.values().size() == 1 && program.inputs() == 1) KeepBits();
    const KernelOperand& out = operands_[0];
    for (size_t i = 0; i < operands_.size(); ++i) Declare(i);
    for (const Program::Value& value : program.values()) values_.push_back(Named(CodeOf(value)));
    const std::string result = ToStored(values_[program.result()]);
    const std::string_view lane_type =
        IsImage(out) ? PixelType(out.addressing.channel).second : ElementType(out.dtype);
    source_.text =
        Cat(source_.needs_doubles ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "",
            Prelude(), "typedef ", IsLarge() ? "ulong" : "uint", " Index;\n",
            "constant sampler_t kExact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | "
            "CLK_FILTER_NEAREST;\n",
            "kernel void run(", parameters_,
            ") {\n  Index item = get_global_id(0);\n  if (item >= ", walk_.items(), ") return;\n",
            walk_.Positions(), "  Index at;\n  ", lane_type, " lanes[4];\n", pixels_, "  {\n",
            walk_.Indices("0"), "    at = ", walk_.DestinationOffset(), ";\n", pixel_reads_,
            "  }\n", "#pragma unroll\n  for (int lane = 0; lane < ", walk_.lanes(), "; ++lane) {\n",
            walk_.Indices("lane"), body_, "    lanes[lane] = ", walk_.IsElement("lane"), " ? ",
            result, " : 0;\n  }\n", Store(), "}\n");
    return std::move(source_);
  }

 private:
  // A reorder without a cast moves unsigned integers, unless an image would convert them.
  void KeepBits() {
    const DType dtype = operands_[0].dtype;
    const auto converts = [](const KernelOperand& operand) {
      return IsImage(operand) && PixelType(operand.addressing.channel).first != "ui";
    };
    if (std::any_of(operands_.begin(), operands_.end(), converts)) return;
    for (KernelOperand& operand : operands_) operand.dtype = *ParseDType(Cat("u", BitWidth(dtype)));
  }

  bool IsLarge() const {
    return walk_.items() > INT32_MAX / 4 ||
           std::any_of(operands_.begin(), operands_.end(), [](const KernelOperand& operand) {
             const Dims padded = operand.map.PaddedShape();
             return OffsetRange(operand.map, operand.map.shape).second > INT32_MAX ||
                    std::any_of(padded.begin(), padded.end(),
                                [](int64_t n) { return n > INT32_MAX; });
           });
  }

  void Declare(size_t i) {
    const KernelOperand& operand = operands_[i];
    const std::string_view element =
        i == 0 && BitWidth(operand.dtype) < 8 ? "uint" : ElementType(operand.dtype);
    parameters_ += Cat(i == 0 ? "" : ", ",
                       IsImage(operand) ? Cat(i == 0 ? "write" : "read", "_only image2d_t")
                                        : Cat("global ", i == 0 ? "" : "const ", element, "*"),
                       " t", i);
    source_.needs_doubles = source_.needs_doubles || operand.dtype == DType::kF64;
  }

  Code Named(const Code& value) {
    const std::string name = Cat("v", values_.size());
    body_ += Cat("    const ", ValueType(value.dtype), " ", name, " = ", value.text, ";\n");
    source_.needs_doubles = source_.needs_doubles || value.dtype == DType::kF64;
    return {name, value.dtype};
  }

  static std::string InBuffer(const KernelOperand& operand, const std::string& offset) {
    const Addressing& place = operand.addressing;
    return place.pitch == place.row ? offset
                                    : Cat("(", offset, " / ", place.pitch, " * ", place.row, " + ",
                                          offset, " % ", place.pitch, ")");
  }

  Code Load(size_t i) {
    const KernelOperand& operand = operands_[i];
    const std::string offset = Cat("o", i);
    const std::string locate =
        Cat("    const Index ", offset, " = ", OffsetCode(operand.map), ";\n");
    if (!IsImage(operand)) {
      body_ += locate;
      const std::string element = BitWidth(operand.dtype) < 8
                                      ? Cat("t", i, "[", offset, " / 2] >> ", offset, " % 2 * 4")
                                      : Cat("t", i, "[", InBuffer(operand, offset), "]");
      return Decoded(element, operand.dtype);
    }
    const auto [suffix, type] = PixelType(operand.addressing.channel);
    const bool once = walk_.SharesPixels(operand.map);
    const std::string pixel = Cat("pixel", i);
    pixels_ += Cat("  ", type, "4 ", pixel, ";\n");
    (once ? pixel_reads_ : body_) += Cat(locate, "    ", pixel, " = read_image", suffix, "(t", i,
                                         ", kExact, ", PixelAt(operand, offset), ");\n");
    const std::string lane = once ? "lane" : offset + " % 4";
    const std::string value = Cat("(", lane, " < 2 ? (", lane, " == 0 ? ", pixel, ".x : ", pixel,
                                  ".y) : (", lane, " == 2 ? ", pixel, ".z : ", pixel, ".w))");
    if (operand.addressing.channel == CL_UNORM_INT8)
      return {Cat("(uchar)rint(", value, " * 255)"), operand.dtype};
    return suffix == "f" ? Code{value, operand.dtype} : Decoded(value, operand.dtype);
  }

  std::string ToStored(const Code& value) const {
    const cl_channel_type channel = operands_[0].addressing.channel;
    if (channel == CL_UNORM_INT8) return value.text + " / 255.0f";
    return channel == CL_HALF_FLOAT ? value.text : Encoded(value);
  }

  std::string Store() const {
    const KernelOperand& out = operands_[0];
    if (IsImage(out)) {
      const auto [suffix, type] = PixelType(out.addressing.channel);
      return Cat("  write_image", suffix, "(t0, ", PixelAt(out, "at"), ", (", type,
                 "4)(lanes[0], lanes[1], lanes[2], lanes[3]));\n");
    }
    const std::string each = Cat("  for (int lane = 0; lane < ", walk_.lanes(), "; ++lane) ");
    if (BitWidth(out.dtype) >= 8)
      return Cat(each, "t0[", InBuffer(out, "(at + lane)"), "] = lanes[lane];\n");
    // The other elements of the word may be other work-items'.
    return Cat(each,
               "{\n    const uint shift = (at + lane) % 8 * 4;\n    atomic_and(t0 + (at + lane) / "
               "8, ~(15u << shift));\n",
               "    atomic_or(t0 + (at + lane) / 8, (lanes[lane] & 15u) << shift);\n  }\n");
  }

  Code Number(const Program::Value& value) {
    const DType held = ComputeType(value.dtype);
    const std::string name = Cat("n", source_.numbers.size());
    parameters_ += Cat(", ", ValueType(held), " ", name);
    source_.numbers.push_back(
        {BitsOfNumber(value.literal, held), static_cast<size_t>(BitWidth(held) / 8)});
    return {name, value.dtype};
  }

  Code CodeOf(const Program::Value& value) {
    if (value.kind == Program::Kind::kInput) return Load(1 + value.input);
    if (value.kind == Program::Kind::kNumber) return Number(value);
    std::vector<Code> arguments;
    for (const int argument : value.arguments) arguments.push_back(values_[argument]);
    return value.kind == Program::Kind::kCast ? CastCode(arguments[0], value.dtype)
                                              : OperationCode(value.op, arguments, value.dtype);
  }

  const Walk& walk_;
  std::vector<KernelOperand> operands_;
  std::vector<Code> values_;  // The names of the program's values.
  std::string parameters_;
  std::string pixels_;       // Declarations.
  std::string pixel_reads_;  // Once for all lanes.
  std::string body_;         // For each lane.
  KernelSource source_;
};

}  // namespace

KernelSource WriteKernel(const ExprNode& root, const Walk& walk,
                         absl::Span<const KernelOperand> operands) {
  return KernelWriter(walk, operands).Write(root);
}

}  // namespace tfmt::opencl
