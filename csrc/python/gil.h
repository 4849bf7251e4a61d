#pragma once

#include <Python.h>

#include <type_traits>

#include "platform/threads.h"

namespace ferrule::python {

// Makes a call into Python's C API that may ask for the GIL, as all that run Python code may.
//
// Before Python 3.14, a daemon thread that asks while the interpreter exits is unwound by force,
// which would run destructors that need the GIL, or abort at one that may not throw. Such a thread
// sleeps here until the process ends, as it does in later versions.
template <class Call>
auto or_sleep_at_exit(Call call) {
  if constexpr (std::is_void_v<decltype(call())>) {
    const auto invoke = [](void* erased) { (*static_cast<Call*>(erased))(); };
    platform::call_or_sleep_on_thread_exit(invoke, &call);
  } else {
    decltype(call()) result{};
    or_sleep_at_exit([&] { result = call(); });
    return result;
  }
}

// Lets go of the GIL for a scope, and can take it back for parts of that scope.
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
    or_sleep_at_exit([&] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_;
};

}  // namespace ferrule::python
