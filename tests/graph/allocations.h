#ifndef TFMT_TESTS_GRAPH_ALLOCATIONS_H_
#define TFMT_TESTS_GRAPH_ALLOCATIONS_H_

#include <cstdint>

namespace tfmt {

// All that this thread has asked of operator new. Always 0 under a sanitizer.
int64_t AllocatedBytes();

}  // namespace tfmt

#endif  // TFMT_TESTS_GRAPH_ALLOCATIONS_H_
