#include "cli/child_chooser.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/arguments.h"
#include "cli/support.h"

namespace tfmt::cli {
namespace {

using Pipe = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// The child answers Start and then Choose for every tensor, without being asked, and waits whenever
// the pipe is full. An answer is a list of records, each a length and that many bytes. The first
// record is an exit status; unless that is "0", the second is the last, and holds the error's
// message.
class ChildChooser final : public LayoutChooser {
 public:
  ChildChooser(std::unique_ptr<LayoutChooser> chooser, std::string target)
      : chooser_(std::move(chooser)), target_(std::move(target)) {}

  ~ChildChooser() override {
    if (child_ <= 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  absl::StatusOr<std::string> Start(const Archive& input) override {
    int ends[2];
    if (pipe(ends) != 0 || (child_ = fork()) < 0) {
      return absl::ResourceExhaustedError(
          Cat("cannot start a process to ask oneDNN: ", std::strerror(errno)));
    }
    const bool in_child = child_ == 0;
    close(ends[in_child ? 0 : 1]);
    pipe_.reset(fdopen(ends[in_child ? 1 : 0], in_child ? "w" : "r"));
    if (in_child) AnswerAndExit(input);
    if (const absl::Status status = ReceiveStatus(); !status.ok()) return status;
    return ReceiveText();
  }

  absl::StatusOr<Packing> Choose(const Archive& /*input*/, const std::string& /*name*/) override {
    if (const absl::Status status = ReceiveStatus(); !status.ok()) return status;
    Packing packing;
    if (const std::string layout = ReceiveText(); !layout.empty())
      packing.layout = Unwrap(DeserializeLayout(layout));
    packing.opaque_key = ReceiveText();
    packing.opaque = Receive();
    packing.note = ReceiveText();
    return packing;
  }

 private:
  void Send(std::initializer_list<std::string_view> records) {
    for (const std::string_view record : records) {
      const size_t length = record.size();
      if (std::fwrite(&length, sizeof length, 1, pipe_.get()) != 1) _exit(1);
      if (length > 0) std::fwrite(record.data(), 1, length, pipe_.get());
    }
    std::fflush(pipe_.get());
  }

  [[noreturn]] void AnswerAndExit(const Archive& input) {
    try {
      ChooseIsa(target_);
      Send({"0", Unwrap(chooser_->Start(input))});
      for (const std::string& name : input.names()) {
        const Packing packing = Unwrap(chooser_->Choose(input, name));
        Send({"0", packing.layout ? SerializeLayout(*packing.layout) : "", packing.opaque_key,
              AsText(packing.opaque), packing.note});
      }
    } catch (const Failure& failure) {
      Send({Cat(failure.exit_status), failure.what()});
    } catch (const std::exception& error) {
      Send({Cat(Failure::kBadData), error.what()});
    }
    _exit(0);
  }

  static std::string_view AsText(const Storage& bytes) {
    return {reinterpret_cast<const char*>(bytes.data), static_cast<size_t>(bytes.size_bytes)};
  }

  Storage Receive() {
    size_t length = 0;
    if (std::fread(&length, sizeof length, 1, pipe_.get()) == 1) {
      Storage bytes = Unwrap(Storage::Allocate(static_cast<int64_t>(length)));
      if (std::fread(bytes.data, 1, length, pipe_.get()) == length) return bytes;
    }
    throw Failure(Failure::kBadData, "the process that asks oneDNN crashed");
  }

  std::string ReceiveText() { return std::string(AsText(Receive())); }

  absl::Status ReceiveStatus() {
    const int status = std::stoi(ReceiveText());
    if (status == Failure::kBadUsage) throw Failure(status, ReceiveText());
    return status == 0 ? absl::OkStatus() : absl::InvalidArgumentError(ReceiveText());
  }

  std::unique_ptr<LayoutChooser> chooser_;
  std::string target_;
  pid_t child_ = -1;
  Pipe pipe_ = {nullptr, std::fclose};
};

}  // namespace

std::unique_ptr<LayoutChooser> ChooseInChild(std::unique_ptr<LayoutChooser> chooser,
                                             std::string target) {
  return std::make_unique<ChildChooser>(std::move(chooser), std::move(target));
}

}  // namespace tfmt::cli
