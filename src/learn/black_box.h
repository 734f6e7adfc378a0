// Calling a packer, and saying which of its bytes are meant.

#ifndef TFMT_LEARN_BLACK_BOX_H_
#define TFMT_LEARN_BLACK_BOX_H_

#include <map>

#include "absl/functional/function_ref.h"
#include "learn/source.h"

namespace tfmt::learning {

// The arrays of one call, one after the other. A place is the number of a bit in them.
struct Packed {
  int count() const { return static_cast<int>(dtypes.size()); }
  int64_t SizeOf(int array) const { return starts[array + 1] - starts[array]; }
  int ArrayOf(int64_t byte) const;
  // Names the bytes for which `holds` is true: "bytes 0-1, 18-19 and 40 more of array 0".
  std::string BytesText(absl::FunctionRef<bool(int64_t)> holds) const;

  std::vector<uint8_t> bytes;
  std::vector<int64_t> starts = {0};  // The first byte of each array, and the end of the last.
  std::vector<DType> dtypes;
};

class BlackBox {
 public:
  BlackBox(const Packer& pack, Source source) : source(std::move(source)), pack_(pack) {}

  absl::StatusOr<Packed> Pack(const Sample& sample, Extents shape);
  // Packs the sample once more. It is an error unless that gives `packed` again.
  absl::Status CheckRepeats(const Sample& sample, Extents shape, const Packed& packed);
  // The bytes that an array has for a matrix of `shape`.
  absl::StatusOr<int64_t> SizeOf(int array, Extents shape);

  // Whether the packer failed, or did something that no further call can make up for.
  bool broke() const { return broke_; }

  Source source;

 private:
  absl::StatusOr<Packed> Call(const Sample& sample, Extents shape);

  const Packer& pack_;
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> starts_;  // By shape.
  bool broke_ = false;
};

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_BLACK_BOX_H_
