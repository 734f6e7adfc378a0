// Tensors over other libraries' memory, which they keep alive. See also ToTensor.

#ifndef TFMT_PYTHON_IMPORT_H_
#define TFMT_PYTHON_IMPORT_H_

#include "python/support.h"

namespace tfmt::python {

// `requests` are further arguments for the object's __dlpack__.
Tensor FromDLPackObject(nb::handle object, Copying copying, const nb::dict& requests = {});

// Whether it is a masked array of NumPy's.
bool IsMasked(nb::handle object);

// The bytes of a contiguous buffer.
Storage ToStorage(nb::handle buffer);

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_IMPORT_H_
