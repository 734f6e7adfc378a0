// Reading the fields of an encoded tensor in a kernel, and computing its values from them. This
// follows the section on encodings in docs/file-format.md, and knows no encoding by its name.

#ifndef TFMT_OPENCL_FIELD_CODE_H_
#define TFMT_OPENCL_FIELD_CODE_H_

#include "encoding/placement.h"
#include "opencl/access_code.h"

namespace tfmt::opencl {

// Where a value is in its whole tensor.
struct ValuePlace {
  Index matrix;
  Index row;
  Index column;
};
using ValuePlaces = std::vector<ValuePlace>;  // One for each lane.

class FieldReader {
 public:
  // The kernel has declared `operand`, which is encoded, as the input `name`.
  FieldReader(KernelBody& body, const KernelOperand& operand, const std::string& name);

  // The offset in the buffer of byte `byte` of the tile that holds `place`. For a place `in_rest`,
  // the rows count from the first of the plane's rest.
  Index ByteOffset(int tile, const ValuePlace& place, const Index& byte, bool in_rest = false);

  // The f32 values at these row-major indices. A column whose group does not exist gives NaN.
  std::vector<Code> Values(const LaneOffsets& indices);

 private:
  // The bits of the number that `field` has for each value, as a uint.
  std::vector<std::string> Bits(const Encoding::Field& field, ValuePlaces places);
  // These give them as they are stored, for the columns of the tiles.
  std::vector<std::string> BitsBesideRest(const Encoding::Field& field, const ValuePlaces& places);
  std::vector<std::string> StoredBits(const Encoding::Field& field, const ValuePlaces& places,
                                      bool in_rest);
  // The bits of `part`, which is in the tiles of the kind `tile`.
  std::vector<std::string> PartBits(int tile, const Encoding::Part& part, const ValuePlaces& places,
                                    bool in_rest);
  std::vector<Code> Input(const Encoding::Node& node, const ValuePlaces& places);
  std::vector<std::string> TermValues(int term, const ValuePlaces& places);
  Division InTiles(const Index& position, int64_t tile_size);

  KernelBody& body_;
  const PlanePlacement& placement_;
  const Encoding& encoding_;
  ArrayCode bytes_;
};

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_FIELD_CODE_H_
