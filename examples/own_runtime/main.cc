// A small runtime that gets its formats and its packed weights from tfmt, and runs without it.
//
// dense.cc has a choice of two kernels for a dense layer, one of which reads 4-bit weights.
// convolution.cc has an int8 convolution, whose panels hold its bias too.

#include "runtime.h"

int main() { return RunDenseLayers() && RunConvolution() ? 0 : 1; }
