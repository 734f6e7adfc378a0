// Encoded tensors for property tests.

#ifndef TFMT_TESTS_SUPPORT_ENCODINGS_H_
#define TFMT_TESTS_SUPPORT_ENCODINGS_H_

#include "support/random.h"

namespace tfmt {

// A new encoding with random tiles, planes, bit orders and formula, which can be quantized to.
Format RandomEncoding(Random& random);
// One of those, or an example of a registered kind.
Format AnyEncoding(Random& random);

// A shape that `format` takes, of a few units or more. It may need padding.
Dims ShapeFor(Format format, Random& random);
// Over random bytes. Any field of groups holds groups that exist.
Tensor RandomlyEncoded(Format format, DimSpan shape, Random& random);
// Row-major f32, normally distributed.
Tensor Weights(DimSpan shape, Random& random);

// The values by the reference, as row-major f32.
Tensor ReferenceValues(const Tensor& encoded);
// Whether the two have equal values by the reference. Here NaN equals NaN, and -0 equals 0.
testing::AssertionResult SameEncodedValues(const Tensor& a, const Tensor& b);

}  // namespace tfmt

#endif  // TFMT_TESTS_SUPPORT_ENCODINGS_H_
