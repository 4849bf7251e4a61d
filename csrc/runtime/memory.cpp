#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "runtime/fences.h"
#include "runtime/headroom.h"
#include "runtime/sizes.h"

namespace ferrule {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLargestWeightBlock = 32 * kHugePage;

// The heap reuses no block above this size: it maps each anew, and in small pages.
constexpr int64_t kLargestFromHeap = 16 * kHugePage;

// `aligned_alloc` bypasses the heap's caches, which a loop over small tensors would feel.
Memory from_heap(int64_t bytes, Claim claim) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), kAlignment) + kAlignment;
  auto* block = static_cast<std::byte*>(std::malloc(length));
  if (block == nullptr) throw std::bad_alloc();
  const int64_t skipped = -reinterpret_cast<uintptr_t>(block) % kAlignment;
  set_accessible(block, skipped, false);
  set_accessible(block + skipped + bytes, length - skipped - bytes, false);
  return {block + skipped, [block, held = std::move(claim)](std::byte*) { std::free(block); }};
}

Memory lasting(int64_t bytes, Claim claim) {
  if (bytes < kHugePage || FERRULE_ASAN) return from_heap(bytes, std::move(claim));
  const size_t length = round_up(bytes, kHugePage) + kHugePage;  // with room to align the start
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(mapping, length, MADV_HUGEPAGE);
#endif
  void* start = mapping;
  size_t space = length;
  std::align(kHugePage, bytes, start, space);
  return {static_cast<std::byte*>(start),
          [=, held = std::move(claim)](std::byte*) { munmap(mapping, length); }};
}

}  // namespace

Memory allocate(int64_t bytes) {
  constexpr int64_t kBookkeeping = 256;  // about what a tensor costs beside its elements
  const auto source = bytes < kLargestFromHeap ? from_heap : lasting;
  return source(bytes, Claim(saturating_add(bytes, kBookkeeping)));
}

Memory allocate_lasting(int64_t bytes) { return lasting(bytes, Claim(bytes)); }

Memory WeightStore::allocate(int64_t bytes) {
  if (FERRULE_ASAN) return ferrule::allocate(bytes);
  Claim claim(bytes);
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (bytes > capacity_ - used_) {
    // Blocks grow with the model. What is left of one is never touched, so it costs no memory.
    const int64_t capacity = std::max(bytes, std::min(2 * total_, kLargestWeightBlock));
    block_ = lasting(capacity, Claim(0));
    capacity_ = capacity;
    used_ = 0;
  }
  Memory piece(block_.get() + used_, [block = block_, held = std::move(claim)](std::byte*) {});
  latest_ = used_;
  used_ += bytes;
  total_ += bytes;
  return piece;
}

}  // namespace ferrule
