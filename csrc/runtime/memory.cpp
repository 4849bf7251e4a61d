#include "runtime/memory.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "platform/memory.h"
#include "platform/redzones.h"
#include "runtime/reservation.h"
#include "runtime/sizes.h"

namespace ferrule {
namespace {

constexpr int64_t kHugePage = platform::kHugePageBytes;
constexpr int64_t kMaxWeightBlock = 32 * kHugePage;

// The heap reuses no block above this size: it maps each anew, and in small pages.
constexpr int64_t kMaxFromHeap = 16 * kHugePage;

int64_t bytes_to_boundary(const std::byte* start, int64_t alignment) {
  return -reinterpret_cast<uintptr_t>(start) % alignment;
}

// `aligned_alloc` bypasses the heap's caches, which a loop over small tensors would feel.
Memory from_heap(int64_t bytes, Reservation reservation) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), kAlignment) + kAlignment;
  auto* block = static_cast<std::byte*>(std::malloc(length));
  if (block == nullptr) throw std::bad_alloc();
  const int64_t skipped = bytes_to_boundary(block, kAlignment);
  platform::set_accessible(block, skipped, false);
  platform::set_accessible(block + skipped + bytes, length - skipped - bytes, false);
  return {block + skipped,
          [block, held = std::move(reservation)](std::byte*) { std::free(block); }};
}

Memory from_system(int64_t bytes, Reservation reservation) {
  if (bytes < kHugePage || platform::kHasRedzones) return from_heap(bytes, std::move(reservation));
  // One page more leaves room to align the start.
  const std::span<std::byte> pages = platform::map_pages(round_up(bytes, kHugePage) + kHugePage);
  return {pages.data() + bytes_to_boundary(pages.data(), kHugePage),
          [pages, held = std::move(reservation)](std::byte*) { platform::unmap_pages(pages); }};
}

}  // namespace

Memory allocate(int64_t bytes) {
  constexpr int64_t kBookkeeping = 256;  // about what a tensor costs beside its elements
  const auto source = bytes < kMaxFromHeap ? from_heap : from_system;
  return source(bytes, Reservation(saturating_add(bytes, kBookkeeping)));
}

Memory allocate_lasting(int64_t bytes) { return from_system(bytes, Reservation(bytes)); }

Memory allocate_unreserved(int64_t bytes) { return from_system(bytes, Reservation(0)); }

Memory WeightStore::allocate(int64_t bytes) {
  if (platform::kHasRedzones) return ferrule::allocate(bytes);
  Reservation reservation(bytes);
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (bytes > capacity_ - used_) {
    // Blocks grow with the model. What is left of one is hardly touched, and takes little memory.
    const int64_t capacity = std::max(bytes, std::min(2 * total_, kMaxWeightBlock));
    block_ = allocate_unreserved(capacity);
    capacity_ = capacity;
    used_ = 0;
  }
  touch(bytes);
  Memory piece(block_.get() + used_,
               [block = block_, held = std::move(reservation)](std::byte*) {});
  used_ += bytes;
  total_ += bytes;
  return piece;
}

// Threads that fill a piece together would all fault on one huge page, and each clear a page of its
// own for it. This thread takes the pages for them: it has just given back those of the weights
// before, and the system hands a core its own again, which are the cheapest to fault in. A very
// large piece may be filled as its source is given back, and is left alone.
void WeightStore::touch(int64_t bytes) {
  if (bytes >= kMaxFromHeap) return;
  for (int64_t at = used_; at < used_ + bytes; at = round_up(at + 1, kHugePage))
    block_.get()[at] = {};
}

}  // namespace ferrule
