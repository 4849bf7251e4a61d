// AddressSanitizer knows where an allocation ends, but not where the buffers within one do. In a
// build with it, a redzone follows each buffer, and all of an arena is poisoned but for what the
// running kernel was given. In any other build, nothing here does anything.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__SANITIZE_ADDRESS__)
#define FERRULE_REDZONES 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define FERRULE_REDZONES 1
#endif
#endif

#ifdef FERRULE_REDZONES
#include <sanitizer/asan_interface.h>
#endif

namespace ferrule::platform {

#ifdef FERRULE_REDZONES
constexpr int64_t kRedzoneBytes = 256;

inline void set_accessible(const std::byte* start, int64_t bytes, bool accessible) {
  (accessible ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, bytes);
}
#else
constexpr int64_t kRedzoneBytes = 0;

inline void set_accessible(const std::byte*, int64_t, bool) {}
#endif

constexpr bool kHasRedzones = kRedzoneBytes > 0;

}  // namespace ferrule::platform
