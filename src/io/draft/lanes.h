// Reading, computing and writing parts at the same time.
//
// A "lane" is a thread that takes the next part, and reads, computes and writes it. There are more
// lanes than cores, so some compute while others wait for the input or the disk. A lane's
// operations get a share of the cores that suits the size of its part. The calling thread "settles"
// the parts that the lanes have finished, which makes room in the window for further ones.

#ifndef TFMT_IO_DRAFT_LANES_H_
#define TFMT_IO_DRAFT_LANES_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/draft/volume_files.h"
#include "io/system/temporary_file.h"

namespace tfmt {

using Settler = absl::FunctionRef<absl::Status(std::vector<FinishedPart>)>;

// Writes the parts with these numbers. It calls `settle` and `watcher` on the calling thread, and
// the latter many times a second. After an error it still settles what was finished. Large buffers
// are backed by files in `scratch_folder`, unless that is empty.
absl::Status WriteParts(const VolumeFiles& files, const std::vector<size_t>& numbers,
                        const std::string& scratch_folder, const WriteWatcher& watcher,
                        Settler settle);

// Runs jobs that write nothing in the same way. `tick` is called as a watcher is.
absl::Status ReadInLanes(std::vector<Job> jobs, absl::FunctionRef<absl::Status()> tick);

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_LANES_H_
