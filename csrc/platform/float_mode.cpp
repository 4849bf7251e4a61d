#include "platform/float_mode.h"

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ferrule::platform {
namespace {

// <cfenv> can reset flush-to-zero with the rest, but has no way to ask about it.
bool is_default_mode() {
#if defined(__x86_64__)
  constexpr uint32_t kStatusFlags = 0x3f, kAllExceptionsMasked = 0x1f80;
  return (_mm_getcsr() & ~kStatusFlags) == kAllExceptionsMasked;
#elif defined(__aarch64__)
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control == 0;
#else
  return false;
#endif
}

}  // namespace

DefaultFloatMode::DefaultFloatMode() {
  if (is_default_mode()) return;
  std::fegetenv(&replaced_.emplace());
  std::fesetenv(FE_DFL_ENV);
}

}  // namespace ferrule::platform
