#include "python/long_call.h"

namespace tfmt::python {

ProgressCallback LongCall::callback() {
  return [this](const Progress& progress) {
    const GilHeld held;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!progress_.function.is_none()) progress_(progress.done_bytes, progress.total_bytes);
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
    }
    return raised_ ? absl::CancelledError("Python raised an exception") : absl::OkStatus();
  };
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
