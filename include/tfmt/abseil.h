// Stops the compiler if a program uses another Abseil than tfmt was built with. tfmt's functions
// return Abseil's types, whose layout differs between versions, and the linker does not compare
// return types. Such a program would link, and then crash. Every header that uses Abseil includes
// this one.

#ifndef TFMT_ABSEIL_H_
#define TFMT_ABSEIL_H_

// The build writes this file and installs it. A checkout that was never built has none.
#if __has_include("tfmt/abseil_check.h")
#include "tfmt/abseil_check.h"
#endif

#endif  // TFMT_ABSEIL_H_
