#include "tfmt/plugin.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "base/status.h"

namespace tfmt {
namespace {

absl::Status RegisterPlugin(void* library) {
  auto* describe = reinterpret_cast<void (*)(PluginContents*)>(dlsym(library, "tfmt_plugin_1"));
  if (describe == nullptr) return Invalid("it does not use the TFMT_PLUGIN macro");
  PluginContents contents;
  describe(&contents);
  if (contents.strided != Format()) {
    return absl::FailedPreconditionError(
        "it contains its own copy of tfmt; link both it and the program with tfmt's shared "
        "library");
  }
  for (FormatKind& kind : contents.kinds) TFMT_RETURN_IF_ERROR(RegisterFormatKind(std::move(kind)));
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadPlugin(const std::string& path) {
  // Recursive, since a plug-in may load another that it builds on.
  static std::recursive_mutex mutex;
  static auto& loaded = *new std::map<void*, absl::Status>;
  const std::lock_guard lock(mutex);
  // Without a slash, the system would search its own folders and not this one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  // Never closed: its formats live as long as the program.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr && !loaded.contains(library)) loaded[library] = RegisterPlugin(library);
  return Within(Cat("cannot load the plug-in ", Quoted(path)),
                library != nullptr ? loaded[library] : Invalid(Printable(dlerror())));
}

}  // namespace tfmt
