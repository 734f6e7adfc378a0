// Moving elements one at a time, through a format's offset function.

#include <cstring>

#include "compute/kernels/nibble.h"
#include "compute/moves.h"
#include "core/swizzle.h"

namespace tfmt {
namespace {

template <bool kStore>
void MoveSwizzled(const Move& move, const MoveArgs& args) {
  const OffsetFunction& function = move.swizzle->function;
  const int64_t bytes = BitWidth(move.swizzle->dtype) / 8;
  for (Offsets at : move.starts) {
    for (int64_t i = 0; i < move.inner.size;
         ++i, at.from += move.inner.from, at.to += move.inner.to) {
      const int64_t slot = function(args.skew + (kStore ? at.to : at.from));
      const int shift = static_cast<int>(slot % 2) * 4;
      if (bytes > 0) {
        std::memcpy(args.to + (kStore ? slot : at.to) * bytes,
                    args.from + (kStore ? at.from : slot) * bytes, bytes);
      } else if (kStore) {
        SetNibble(args.to[slot / 2], shift, args.from[at.from]);
      } else {
        args.to[at.to] = args.from[slot / 2] >> shift & 0xF;
      }
    }
  }
}

}  // namespace

Move SwizzledMove(Nest nest, const Swizzle& swizzle, bool store) {
  if (nest.loops.empty()) nest.loops.emplace_back();
  Move move = {store ? MoveSwizzled<true> : MoveSwizzled<false>, "swizzled"};
  move.swizzle = &swizzle;
  move.length = 1;
  move.inner = nest.loops[0];
  move.starts = Unroll(nest.start, absl::MakeConstSpan(nest.loops).subspan(1));
  move.cycles = 10.0 * nest.Count();
  return move;
}

}  // namespace tfmt
