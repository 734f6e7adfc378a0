// Running the parts of a conversion on a Python executor, through tfmt/_workers.py.

#ifndef TFMT_PYTHON_CORE_EXECUTOR_H_
#define TFMT_PYTHON_CORE_EXECUTOR_H_

#include "io/draft/draft.h"
#include "python/long_call.h"

namespace tfmt::python {

class PythonExecutor final : public PartExecutor {
 public:
  // `run` takes the members of Work, and returns a generator of lists of reports.
  PythonExecutor(LongCall& call, nb::handle run) : call_(call), run_(run) {}

  absl::Status Run(const Work& work, const Receiver& receive) override;

 private:
  LongCall& call_;
  nb::handle run_;
};

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_CORE_EXECUTOR_H_
