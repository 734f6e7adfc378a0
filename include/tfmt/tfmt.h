// All of tfmt::core. The other components have tfmt/onednn.h, tfmt/opencl.h and tfmt/graph.h.

#ifndef TFMT_TFMT_H_
#define TFMT_TFMT_H_

#include "tfmt/archive.h"
#include "tfmt/concatenate.h"
#include "tfmt/convert.h"
#include "tfmt/diff.h"
#include "tfmt/digit_format.h"
#include "tfmt/dlpack.h"
#include "tfmt/dtype.h"
#include "tfmt/element.h"
#include "tfmt/encoding.h"
#include "tfmt/expr.h"
#include "tfmt/format.h"
#include "tfmt/image2d.h"
#include "tfmt/index_map.h"
#include "tfmt/layout.h"
#include "tfmt/learn.h"
#include "tfmt/loss.h"
#include "tfmt/metadata.h"
#include "tfmt/pack.h"
#include "tfmt/plan.h"
#include "tfmt/plugin.h"
#include "tfmt/quantization.h"
#include "tfmt/quantize.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"
#include "tfmt/runtime.h"
#include "tfmt/sequence.h"
#include "tfmt/staging.h"
#include "tfmt/tensor.h"
#include "tfmt/tensor_set.h"
#include "tfmt/view.h"

#endif  // TFMT_TFMT_H_
