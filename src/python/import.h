// Tensors over other libraries' memory, which they keep alive. See also ToTensor.

#ifndef TFMT_PYTHON_IMPORT_H_
#define TFMT_PYTHON_IMPORT_H_

#include "python/support.h"

namespace tfmt::python {

Tensor FromDLPackObject(nb::handle object);

// The bytes of a contiguous buffer.
Storage ToStorage(nb::handle buffer);

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_IMPORT_H_
