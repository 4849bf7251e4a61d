// AddressSanitizer knows where an allocation ends, but not where the buffers within one do. In a
// build with it, all of an arena is out of bounds but for the operands of the running kernel. In
// any other build, nothing here does anything.
#pragma once

#include <cstddef>
#include <cstdint>

#if FERRULE_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace ferrule {

// The gap that follows each buffer in an arena, and each thread's scratch.
constexpr int64_t kFenceBytes = FERRULE_ASAN ? 256 : 0;

inline void set_accessible([[maybe_unused]] const std::byte* start, [[maybe_unused]] int64_t bytes,
                           [[maybe_unused]] bool accessible) {
#if FERRULE_ASAN
  (accessible ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, bytes);
#endif
}

}  // namespace ferrule
