#include "python/long_call.h"

#include "io/draft/draft.h"

namespace tfmt::python {

absl::Status LongCall::Calling(absl::FunctionRef<void()> call) {
  const GilHeld held;
  try {
    call();
  } catch (const nb::python_error&) {
    if (!raised_) raised_ = std::current_exception();
  }
  return raised_ ? absl::CancelledError("Python raised an exception") : absl::OkStatus();
}

ProgressCallback LongCall::callback() {
  return [this](const Progress& progress) {
    return Calling([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!progress_.function.is_none()) progress_(progress.done_bytes, progress.total_bytes);
    });
  };
}

void LongCall::RaiseAgain(const absl::Status& status) const {
  try {
    std::rethrow_exception(raised_);
  } catch (const nb::python_error& error) {
    if (const std::string kept = KeptPartsText(status); !kept.empty())
      error.value().attr("add_note")(kept);
    throw;
  }
}

void LongCall::Commit(StagedSaves& saves) {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  Unlocked([&] { return saves.Commit(); }, About::kFile);
}

std::pair<std::string, std::vector<std::string>> PackFile(const Archive& input,
                                                          LayoutChooser& chooser, bool add,
                                                          nb::handle output) {
  LongCall call(nb::object(output.attr("progress")));
  const PackOptions options = {
      .add = add,
      .shard_size = nb::cast<std::optional<int64_t>>(output.attr("shard_size")),
      .progress = call.callback()};
  const PackedTarget target = call.Run([&, path = ToPath(output.attr("path"))] {
    return Pack(input, path, {&chooser}, options);
  })[0];
  return {target.platform, target.notes};
}

}  // namespace tfmt::python
