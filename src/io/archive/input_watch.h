// Reading archives from start to end, while another program may cut off or rewrite their files.

#ifndef TFMT_IO_ARCHIVE_INPUT_WATCH_H_
#define TFMT_IO_ARCHIVE_INPUT_WATCH_H_

#include <initializer_list>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "tfmt/archive.h"

namespace tfmt {

// Runs `work`, which may read the tensors of `inputs` on any thread. If one of their files is cut
// off or written meanwhile, the result is an error that says so, and the saves of `work` are
// dropped.
absl::Status WatchInputs(std::initializer_list<const Archive*> inputs,
                         absl::FunctionRef<absl::Status()> work);

// Fails if a read has met a missing page of the input. With `thorough` it also asks for each file
// whether it has changed since it was opened.
absl::Status CheckInput(const Archive& input, bool thorough);

// As WatchInputs, for work that gives an absl::StatusOr.
template <typename Work>
auto WithWatchedInputs(std::initializer_list<const Archive*> inputs, Work work)
    -> decltype(work()) {
  decltype(work()) result;
  TFMT_RETURN_IF_ERROR(WatchInputs(inputs, [&] { return (result = work()).status(); }));
  return result;
}

}  // namespace tfmt

#endif  // TFMT_IO_ARCHIVE_INPUT_WATCH_H_
