// Tensors that are made by moving the values of others.
//
// A move counts the elements of both tensors in row-major order, so a reshape needs none. Take a
// matrix of 8 rows and 64 columns whose two halves are to be interleaved, row by row. That is one
// move with the digits {4, 64, 128}, {2, 256, 64} and {64, 1, 1}. A stack of experts has one move
// for each expert. Swapping `from` and `to` everywhere gives the way back.

#ifndef TFMT_CONVERT_DERIVED_MOVES_H_
#define TFMT_CONVERT_DERIVED_MOVES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tfmt/tensor.h"

namespace tfmt {

struct ValueMove {
  // `size` steps, each of which goes `from` elements on in the source and `to` in the result.
  struct Digit {
    int64_t size;
    int64_t from;
    int64_t to;
  };

  int64_t element_count() const;
  // Whether it copies one stretch of the source to one stretch of the result.
  bool is_stretch() const;
  // Whether it moves only whole blocks of this many neighbouring elements.
  bool KeepsBlocks(int64_t block) const;

  std::string source;
  int64_t from = 0;                // The first element in the source.
  int64_t to = 0;                  // Its place in the result.
  std::vector<Digit> digits = {};  // Outer to inner in the result, where all steps go forward.
};

// The moves that make the result of `moves`, which has `shape`, with its last two axes swapped.
// Gives nothing if a digit runs along both of them.
std::optional<std::vector<ValueMove>> TransposedMoves(absl::Span<const ValueMove> moves,
                                                      DimSpan shape);

// The parts of `moves` that make the elements from `begin` up to `end`, which then count from 0.
std::vector<ValueMove> ClippedMoves(absl::Span<const ValueMove> moves, int64_t begin, int64_t end);

// Some whole slices of a source along its first axis.
struct SourcePart {
  Tensor values;
  int64_t first = 0;  // The number of its first element in the source.
};

// Gives a part of `source` that has at least its elements from `begin` up to `end`.
using PartReader = absl::FunctionRef<absl::StatusOr<SourcePart>(const std::string& source,
                                                                int64_t begin, int64_t end)>;

// The values that one block of `layout` has, which is 1 unless it is encoded.
int64_t BlockSizeOf(const Layout& layout);

// Makes a tensor of `layout`, which is row-major or in one of ggml's types. Sources are cast to
// its dtype or converted exactly to its type, and then the moves must keep its blocks. Elements
// that no move reaches are 0.
absl::StatusOr<Tensor> Gather(const Layout& layout, absl::Span<const ValueMove> moves,
                              PartReader read);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DERIVED_MOVES_H_
