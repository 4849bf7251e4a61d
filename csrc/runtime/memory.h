#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ferrule {

constexpr int64_t kAlignment = 64;

using Memory = std::shared_ptr<std::byte>;

// Uninitialised and aligned to kAlignment. Throws std::bad_alloc where there is no room for it.
Memory allocate(int64_t bytes);

// The same, for memory that lasts: large blocks come straight from the system, in huge pages where
// it has them, which spares a kernel that streams weights most of its TLB misses.
Memory allocate_lasting(int64_t bytes);

// The same, without asking for room: for memory that only takes the place of what is given back.
Memory allocate_unreserved(int64_t bytes);

// Hands out pieces of lasting blocks, so that small weights share huge pages too.
class WeightStore {
 public:
  Memory allocate(int64_t bytes);

 private:
  void touch(int64_t bytes);

  Memory block_;
  int64_t used_ = 0, capacity_ = 0, total_ = 0;
};

}  // namespace ferrule
