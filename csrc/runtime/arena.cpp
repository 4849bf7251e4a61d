#include "runtime/arena.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <new>

#include "platform/redzones.h"
#include "runtime/memory.h"

namespace ferrule {
namespace {

// A block that grows gets a quarter more than it needs, within these bounds. Past the upper one, a
// new layout takes no time beside filling the block.
constexpr int64_t kMinGrowth = 1 << 10, kMaxGrowth = 16 << 20;

// A capacity may pass twice its size by this much. Any more, and one outsized input would keep the
// arena large for all that follow.
constexpr int64_t kMaxWaste = 256 << 10;

// No machine has this much, and sums of a few such sizes do not overflow.
constexpr int64_t kMaxBlock = 16 * kMaxSize;

bool holds(int64_t capacity, int64_t size) {
  return size <= capacity && (capacity - kMaxWaste) / 2 <= size;
}

// Takes each block from the lowest gap that holds it, which keeps reusing memory that is in cache.
// Only the gaps are searched, and those are few even where thousands of blocks are live.
class FreeList {
 public:
  int64_t take(int64_t bytes) {
    const auto gap =
        std::ranges::find_if(gaps_, [&](const auto& at) { return at.second - at.first >= bytes; });
    if (gap == gaps_.end() || gap->first > kMaxSize) throw std::bad_alloc();
    const auto [start, end] = *gap;
    gaps_.erase(gap);
    if (start + bytes < end) gaps_.emplace(start + bytes, end);
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    int64_t end = start + bytes;
    if (const auto after = gaps_.extract(end)) end = after.mapped();
    const auto next = gaps_.lower_bound(start);
    if (next != gaps_.begin() && std::prev(next)->second == start) start = std::prev(next)->first;
    gaps_[start] = end;
  }

 private:
  std::map<int64_t, int64_t> gaps_{{0, std::numeric_limits<int64_t>::max()}};  // start to end
};

}  // namespace

ArenaLayout::ArenaLayout(std::span<const LifetimeEvent> events, Dims capacities)
    : capacities_(std::move(capacities)), offsets_(capacities_.size()) {
  FreeList free;
  for (const auto [block, begins] : events) {
    if (capacities_[block] == 0) continue;
    if (capacities_[block] > kMaxBlock) throw std::bad_alloc();
    const int64_t bytes = round_up(capacities_[block] + platform::kRedzoneBytes, kAlignment);
    if (begins) {
      offsets_[block] = free.take(bytes);
      bytes_ = std::max(bytes_, offsets_[block] + bytes);
    } else {
      free.give_back(offsets_[block], bytes);
    }
  }
}

bool ArenaLayout::suits(std::span<const int64_t> sizes) const {
  return std::ranges::equal(capacities_, sizes, holds);
}

Dims ArenaLayout::next_capacities(std::span<const int64_t> before,
                                  std::span<const int64_t> sizes) const {
  Dims capacities = capacities_;
  for (size_t block = 0; block < sizes.size(); ++block) {
    const int64_t size = sizes[block];
    if (size != before[block])
      capacities[block] = saturating_add(size, std::clamp(size / 4, kMinGrowth, kMaxGrowth));
  }
  return capacities;
}

}  // namespace ferrule
