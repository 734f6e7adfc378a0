// The module tfmt._onednn. tfmt/_convert.py gives it its Python form.

#include "python/long_call.h"
#include "tfmt/onednn.h"

NB_MODULE(_onednn, module) {
  using namespace tfmt;
  using namespace tfmt::python;
  nb::module_::import_("tfmt._core");
  module.def("set_isa", [](std::string_view isa) { Unwrap(onednn::SetIsa(isa)); });
  module.def("pack_file",
             [](const Archive& input, nb::handle operations, bool add, nb::handle output) {
               const std::unique_ptr<LayoutChooser> chooser =
                   Unwrap(onednn::CreateLayoutChooser(ToRuleList(operations)));
               LongCall call(nb::object(output.attr("progress")));
               const PackOptions options = {
                   .add = add,
                   .shard_size = nb::cast<std::optional<int64_t>>(output.attr("shard_size")),
                   .progress = call.callback()};
               const PackedTarget target = call.Run([&, path = ToPath(output.attr("path"))] {
                 return Pack(input, path, {chooser.get()}, options);
               })[0];
               return std::pair(target.platform, target.notes);
             });
}
