// Formats from outside tfmt. This header includes all that a plug-in needs, and docs/plug-ins.md
// shows how to write one. Safe to call from many threads.

#ifndef TFMT_PLUGIN_H_
#define TFMT_PLUGIN_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tfmt/digit_format.h"
#include "tfmt/encoding.h"
#include "tfmt/format.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Loads a shared library and registers the kinds that its TFMT_PLUGIN names. Loading one twice does
// nothing. Only this call ever loads a library; no file of tensors can.
absl::Status LoadPlugin(const std::string& path);

// Registers the encoding that a text file describes, under the file's name without its extension.
// Doing so twice with the same description does nothing.
absl::StatusOr<Format> DefineEncoding(const std::string& path);

// Checks a format over many shapes and dtypes: addresses are distinct and inside the span, collapse
// keeps their order, names and layouts round-trip, and reorders agree with a plain reference. For
// an encoding, fields must also lie inside their tiles without overlapping, and derived fields must
// agree with the reference.
//
//   ASSERT_TRUE(CheckFormat(*ParseFormat("morton(tile=8)")).ok());
absl::Status CheckFormat(Format format);

// What TFMT_PLUGIN hands over.
struct PluginContents {
  Format strided;  // Shows whether the plug-in and its host share one copy of tfmt.
  std::vector<FormatKind> kinds;
};

}  // namespace tfmt
#pragma GCC visibility pop

// Once in a shared library, at global scope, with its FormatKinds as the arguments.
#define TFMT_PLUGIN(...)                                                                      \
  extern "C" [[gnu::visibility("default")]] void tfmt_plugin_1(::tfmt::PluginContents* out) { \
    *out = {::tfmt::Format(), {__VA_ARGS__}};                                                 \
  }

#endif  // TFMT_PLUGIN_H_
