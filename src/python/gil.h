// Giving up and taking Python's lock.
//
// When Python exits, it ends any daemon thread that asks for the lock by unwinding its stack. C++
// cannot unwind through bindings without the lock, and would abort. So such a thread sleeps until
// the process is gone.

#ifndef TFMT_PYTHON_GIL_H_
#define TFMT_PYTHON_GIL_H_

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace tfmt::python {

// Returns `call()`, which may ask for the lock.
template <typename Function>
auto SleepingAtExit(Function call) {
  try {
    return call();
  } catch (abi::__forced_unwind&) {
    while (true) pause();
  }
}

// Other threads may run Python code while one lives.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    SleepingAtExit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// This thread, which may be any, holds the lock while one lives.
class GilHeld {
 public:
  GilHeld() = default;
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = SleepingAtExit([] { return PyGILState_Ensure(); });
};

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_GIL_H_
