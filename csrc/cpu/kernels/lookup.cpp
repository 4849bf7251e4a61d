// Finding integers among constant keys, in a hash table with linear probing that is at most half
// full. A slot holds its key beside its position, so most searches touch one cache line.
#include <bit>

#include "cpu/kernels/kernels.h"
#include "scalar/random.h"

namespace ferrule::cpu {
namespace {

class KeyTable {
 public:
  explicit KeyTable(const Dims& keys) : slots_(std::bit_ceil(2 * keys.size() + 1)) {
    for (int64_t i = 0; i < std::ssize(keys); ++i) slots_[slot_of(keys[i])] = {keys[i], i};
  }

  int64_t position_of(int64_t key) const { return slots_[slot_of(key)].position; }

 private:
  struct Slot {
    int64_t key = 0, position = -1;
  };

  // The slot that has a key, or the empty one that would.
  size_t slot_of(int64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = scalar::random_bits(key, 0) & mask;
    while (slots_[slot].position >= 0 && slots_[slot].key != key) slot = (slot + 1) & mask;
    return slot;
  }

  std::vector<Slot> slots_;
};

}  // namespace

Kernel make_lookup(Loader&, const Attributes& attributes) {
  const auto table = std::make_shared<const KeyTable>(attributes.get<Dims>("keys"));
  return [table](const Signature& signature) {
    return Launch{[table, count = signature.operands[0].count()](const Frame& frame) {
      frame.for_ranges(count, 20, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i)
          frame.operand<int64_t>(0)[i] = table->position_of(frame.operand<int64_t>(1)[i]);
      });
    }};
  };
}

}  // namespace ferrule::cpu
