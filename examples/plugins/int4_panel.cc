// int4_panel: the weights of an int4 GEMM kernel. A panel has 8 rows. It starts with their biases,
// and then has a block for each 32 columns: 8 scales, and the codes, 4 bytes of each row in turn.

#include "tfmt/plugin.h"

constexpr char kInt4Panel[] = R"(
  tile 8x* 32
  field bias f32 @0 n(8:32)               # The formula does not use it, so it is carried along.
  tile 8x32 144
  field s f16 @0 n(8:16)
  field q s4 @128 n(8:32) k(4:256 8:4)
  code q; scale s
  fit search; pad
)";

TFMT_PLUGIN(tfmt::EncodedKind("int4_panel", "panels of int4 with f16 scales and a bias",
                              kInt4Panel))
