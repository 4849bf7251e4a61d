// How a thread rounds, and whether it flushes subnormals to zero, is the thread's own state. Any
// library in the process may change it, and a new thread inherits its creator's. So whatever
// computes a result first sets the default, or the result would depend on which thread ran a task.
#pragma once

#include <cfenv>
#include <optional>

namespace ferrule::platform {

// For a scope, this thread rounds to nearest, keeps subnormals and traps nothing. If it already
// does, as is usual, this costs the reading of one register.
class DefaultFloatMode {
 public:
  DefaultFloatMode();
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

  ~DefaultFloatMode() {
    if (replaced_) std::fesetenv(&*replaced_);
  }

 private:
  std::optional<std::fenv_t> replaced_;
};

}  // namespace ferrule::platform
