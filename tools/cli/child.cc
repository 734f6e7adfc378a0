#include "cli/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "cli/arguments.h"
#include "io/system/source.h"

namespace tfmt::cli {
namespace {

// In memory that parent and child share, so that even a full disk can be reported.
struct Outcome {
  bool finished;
  bool usage;
  absl::StatusCode code;
  char message[2048];
};

absl::Status WriteAll(const Descriptor& file, const void* data, size_t size,
                      const std::string& folder) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = write(file.get(), static_cast<const char*>(data) + done, size - done);
    if (written < 0 && errno != EINTR) return SystemError("write in", folder, errno);
    done += std::max<ssize_t>(written, 0);
  }
  return absl::OkStatus();
}

absl::StatusOr<Records> ReadRecords(const Descriptor& file, const std::string& folder) {
  const off_t size = lseek(file.get(), 0, SEEK_END);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) return SystemError("map a file in", folder, errno);
  Records records = {Storage::Adopt(data, size, [size](void* start) { munmap(start, size); }), {}};
  for (std::string_view rest = TextOf(records.memory); !rest.empty();) {
    size_t length = 0;
    std::memcpy(&length, rest.data(), sizeof length);
    records.list.push_back(rest.substr(sizeof length, length));
    rest.remove_prefix(sizeof length + length);
  }
  return records;
}

}  // namespace

absl::StatusOr<Records> RunInChild(const std::string& scratch,
                                   const std::function<absl::Status(const SendRecord&)>& work) {
  TFMT_ASSIGN_OR_RETURN(const Descriptor file, CreateScratchFile(scratch));
  void* shared =
      mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return absl::ResourceExhaustedError("out of memory");
  const std::shared_ptr<Outcome> outcome(static_cast<Outcome*>(shared),
                                         [](Outcome* start) { munmap(start, sizeof(Outcome)); });
  const pid_t child = fork();
  if (child < 0) return SystemError("start a process for", scratch, errno);
  if (child == 0) {
    const absl::Status status = work([&](std::string_view record) -> absl::Status {
      const size_t length = record.size();
      TFMT_RETURN_IF_ERROR(WriteAll(file, &length, sizeof length, scratch));
      return WriteAll(file, record.data(), length, scratch);
    });
    *outcome = {true, IsUsage(status), status.code(), {}};
    std::string(status.message()).copy(outcome->message, sizeof outcome->message - 1);
    _exit(0);
  }
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (!outcome->finished) return absl::InternalError("the process that asks oneDNN crashed");
  const absl::Status status(outcome->code, outcome->message);
  if (!status.ok()) return outcome->usage ? Usage("", status) : status;
  return ReadRecords(file, scratch);
}

}  // namespace tfmt::cli
