// The tables of ggml's IQ types.

#ifndef TFMT_ENCODING_BUILT_IN_GGML_GRIDS_H_
#define TFMT_ENCODING_BUILT_IN_GGML_GRIDS_H_

namespace tfmt {

struct GgmlGrid {
  int width;  // The values in an entry.
  int levels[8];
  const char* digits;  // For each value, its place in `levels`.
};

extern const GgmlGrid kIq2XxsGrid;
extern const GgmlGrid kIq2XsGrid;
extern const GgmlGrid kIq2SGrid;
extern const GgmlGrid kIq3XxsGrid;
extern const GgmlGrid kIq3SGrid;
extern const GgmlGrid kIq1Grid;

}  // namespace tfmt

#endif  // TFMT_ENCODING_BUILT_IN_GGML_GRIDS_H_
