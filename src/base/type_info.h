// Casting objects that other people's code has made.

#ifndef TFMT_BASE_TYPE_INFO_H_
#define TFMT_BASE_TYPE_INFO_H_

#include <cstring>
#include <type_traits>

namespace tfmt {

// Whether dynamic_cast can read `object`. It crashes on one whose class was compiled with
// -fno-rtti. In the Itanium C++ ABI, which GCC and Clang follow, the entry before the start of the
// virtual table points to the type information, and is null for such a class.
template <typename T>
requires std::is_polymorphic_v<T>
bool HasTypeInfo(const T& object) {
  const void* const* table = nullptr;
  std::memcpy(&table, static_cast<const void*>(&object), sizeof table);
  return table[-1] != nullptr;
}

}  // namespace tfmt

#endif  // TFMT_BASE_TYPE_INFO_H_
