// What the Python bindings need to know about the registry of formats. Safe to call from many
// threads.

#ifndef TFMT_INTERNAL_REGISTRY_H_
#define TFMT_INTERNAL_REGISTRY_H_

#include <cstddef>
#include <string_view>

#pragma GCC visibility push(default)
namespace tfmt {

// Whether a kind that is registered under this name hides a built-in encoding.
bool HidesBuiltInEncoding(std::string_view name);

// Grows with each registered kind. A name keeps its meaning for as long as this stays the same.
size_t RegistryVersion();

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_INTERNAL_REGISTRY_H_
