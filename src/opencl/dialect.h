// How OpenCL C spells what differs between the languages of devices: kernels, work-items, kinds of
// memory, vectors, images and atomics. The rest of a generated kernel is C, with OpenCL's names for
// scalar types and for the functions on them.

#ifndef TFMT_OPENCL_DIALECT_H_
#define TFMT_OPENCL_DIALECT_H_

#include <string>
#include <string_view>

#include "base/text.h"

namespace tfmt::opencl::dialect {

using Text = std::string_view;

// A multiplication that is fused with an addition would round differently from the CPU.
inline constexpr Text kPreamble = R"(#pragma OPENCL FP_CONTRACT OFF
static float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
static ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
)";
inline constexpr Text kEnableDoubles = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
inline constexpr Text kEnableImages =
    "constant sampler_t kExact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | "
    "CLK_FILTER_NEAREST;\n";

inline constexpr Text kKernel = "kernel";
inline constexpr Text kOneItemPerGroup = "__attribute__((reqd_work_group_size(1, 1, 1)))";
inline constexpr Text kGroup = "get_group_id(0)";
inline constexpr Text kItem = "get_local_id(0)";
inline constexpr Text kItemsInGroup = "get_local_size(0)";
inline constexpr Text kBarrier = "barrier(CLK_LOCAL_MEM_FENCE);";
inline constexpr Text kGlobal = "global";
inline constexpr Text kLocal = "local";
inline constexpr Text kImageToRead = "read_only image2d_t";
inline constexpr Text kImageToWrite = "write_only image2d_t";
inline constexpr Text kAtomicAnd = "atomic_and";
inline constexpr Text kAtomicOr = "atomic_or";

// Vectors have a power of two of lanes. One of 1 lane is a scalar.
inline constexpr int kMostLanes = 16;
inline std::string VectorType(Text type, int lanes) {
  return lanes == 1 ? Cat(type) : Cat(type, lanes);
}
inline std::string VectorOf(Text type, int lanes, Text values) {
  return Cat("(", VectorType(type, lanes), ")(", values, ")");
}
inline std::string LaneOf(Text vector, int lanes, int lane) {
  return lanes == 1 ? Cat(vector) : Cat(vector, ".s", "0123456789abcdef"[lane]);
}

// Neighbouring elements in the memory `space`. They are `aligned` if the address is a multiple of
// their whole size. Elements of the type "half" are loaded as floats, and stored from floats.
struct VectorAt {
  std::string Load() const {
    if (type == "half") return Cat(VectorType("vload_half", lanes), "(0, ", address, ")");
    return aligned ? Whole() : Cat("vload", lanes, "(0, ", address, ")");
  }
  std::string Store(Text vector) const {
    const std::string arguments = Cat("(", vector, ", 0, ", address, ");");
    if (type == "half") return Cat(VectorType("vstore_half", lanes), "_rte", arguments);
    return aligned ? Cat(Whole(), " = ", vector, ";") : Cat("vstore", lanes, arguments);
  }
  std::string Whole() const {
    return Cat("*(", space, " ", VectorType(type, lanes), "*)(", address, ")");
  }

  Text space;
  Text type;
  int lanes;
  std::string address;
  bool aligned;
};

// The lanes of a pixel have the `type` "float", "int" or "uint".
inline Text PixelSuffix(Text type) { return type.substr(0, type == "uint" ? 2 : 1); }
inline std::string ReadPixel(Text image, Text type, Text x, Text y) {
  return Cat("read_image", PixelSuffix(type), "(", image, ", kExact, (int2)(", x, ", ", y, "))");
}
inline std::string WritePixel(Text image, Text type, Text x, Text y, Text pixel) {
  return Cat("write_image", PixelSuffix(type), "(", image, ", (int2)(", x, ", ", y, "), ", pixel,
             ");");
}

}  // namespace tfmt::opencl::dialect

#endif  // TFMT_OPENCL_DIALECT_H_
