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
               return PackFile(input, *Unwrap(onednn::CreateLayoutChooser(ToRuleList(operations))),
                               add, output);
             });
}
