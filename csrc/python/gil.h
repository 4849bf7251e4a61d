#pragma once

#include <Python.h>
#include <unistd.h>

namespace ferrule::python {

// Lets go of the GIL for a scope, and can take it back for parts of that scope.
//
// Before Python 3.14, a daemon thread that asks for the GIL while the interpreter exits is unwound
// by force, which aborts the process at the first destructor that may not throw. Such a thread
// sleeps here until the process ends, as it does in later versions.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() { take(); }

  template <class Action>
  auto holding(Action action) {
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    };
    take();
    const Release afterwards;
    return action();
  }

 private:
  void take() noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

  PyThreadState* state_;
};

}  // namespace ferrule::python
