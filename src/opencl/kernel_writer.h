// Writing the kernel of a pass: one typed program, over the index maps of its operands.
//
// A work-group takes a tile, which is a box of indices that has a long stretch of every operand.
// Its items go over the tile in the order of the destination's memory, and each takes a few
// neighbours, its lanes. An input whose order differs is first read in its own order, into local
// memory. So neighbouring items touch neighbouring addresses, both when they read and write.
//
// Take f32 of shape (8, 64, 56, 56) on a GPU, to be reordered from nchw to nhwc:
//
//   tile_plan.h    Height and width merge into 3,136 pixels. A tile is 32 channels by 32 pixels,
//                  for 256 items with 4 lanes each. The source goes through a local array, whose
//                  rows have 33 floats so that a column lies in 32 different banks.
//   sweep_code.h   Item i first has pixels 4 * (i % 8) to 4 * (i % 8) + 3 of channel i / 8. After a
//                  barrier it has four channels of pixel i / 8. No item lies across an edge here;
//                  those that did would get a branch of their own, with fewer lanes.
//   index_code.h   The offsets of the lanes are kept as sums of variables. They turn out to differ
//                  by 0, 1, 2 and 3, from a multiple of 4, and all fit in 32 bits.
//   access_code.h  So an item reads one float4 and writes one. In an image that would be one pixel.
//
// An encoded input differs only in how it is read. field_code.h finds the bytes of each field with
// the same sums, so lanes that share a scale load it once. dialect.h has the spelling of OpenCL C.

#ifndef TFMT_OPENCL_KERNEL_WRITER_H_
#define TFMT_OPENCL_KERNEL_WRITER_H_

#include <vector>

#include "opencl/kernel_body.h"
#include "opencl/tile_plan.h"
#include "program/program.h"

namespace tfmt::opencl {

struct DevicePass {
  // Passes with equal keys have the same kernel. The values of numbers are not part of it.
  std::string Key() const;
  bool OnlyMoves() const { return program.values().size() == 1 && program.inputs() == 1; }

  Program program;
  // The destination, and then the program's inputs. If the destination is an image, it has a
  // PixelAxis.
  std::vector<KernelOperand> operands;
  Dims extents;  // The destination's shape, with the padding that it owns. None is 0.
};

// The kernel's parameters are the operands, and then the program's numbers in their ComputeType.
KernelSource WriteKernel(DevicePass pass, const DeviceTuning& tuning);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_KERNEL_WRITER_H_
