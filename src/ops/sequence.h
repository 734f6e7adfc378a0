// Checking a batch of sequences.

#ifndef TFMT_OPS_SEQUENCE_H_
#define TFMT_OPS_SEQUENCE_H_

#include "tfmt/sequence.h"

namespace tfmt {

// Whether the lengths and beams fit the tensor's shape.
absl::Status CheckSequences(const SequenceBatch& batch);

}  // namespace tfmt

#endif  // TFMT_OPS_SEQUENCE_H_
