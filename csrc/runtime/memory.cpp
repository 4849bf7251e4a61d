#include "runtime/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "runtime/sizes.h"

namespace ferrule {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLargestWeightBlock = 32 * kHugePage;

// Where memory is overcommitted, asking for too much succeeds and using it kills the process.
void refuse_absurd(int64_t bytes) {
  static const int64_t physical = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (bytes > physical) throw std::bad_alloc();
}

}  // namespace

Memory allocate(int64_t bytes) {
  refuse_absurd(bytes);
  void* block = std::aligned_alloc(kAlignment, round_up(std::max<int64_t>(bytes, 1), kAlignment));
  if (block == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(block), [](std::byte* start) { std::free(start); }};
}

Memory allocate_lasting(int64_t bytes) {
  if (bytes < kHugePage) return allocate(bytes);
  refuse_absurd(bytes);
  const size_t length = round_up(bytes, kHugePage) + kHugePage;  // with room to align the start
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(mapping, length, MADV_HUGEPAGE);
#endif
  void* start = mapping;
  size_t space = length;
  std::align(kHugePage, bytes, start, space);
  return {static_cast<std::byte*>(start), [=](std::byte*) { munmap(mapping, length); }};
}

Memory WeightStore::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (bytes > capacity_ - used_) {
    // Blocks grow with the model. What is left of one is never touched, so it costs no memory.
    const int64_t capacity = std::max(bytes, std::min(2 * total_, kLargestWeightBlock));
    block_ = allocate_lasting(capacity);
    capacity_ = capacity;
    used_ = 0;
  }
  Memory piece(block_, block_.get() + used_);
  used_ += bytes;
  total_ += bytes;
  return piece;
}

}  // namespace ferrule
