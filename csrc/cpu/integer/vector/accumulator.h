// A chain's accumulator. It is a tile that takes half the vector registers, so a step is dispatched
// once for that many instructions, and nothing goes to memory between steps.
#pragma once

#include <utility>

#include "cpu/integer/vector/integers.h"
#include "cpu/routines.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16 || defined(__aarch64__)
constexpr int kHeld = 16;
#else
constexpr int kHeld = 8;
#endif
constexpr int kWideTile = 4;  // vectors in a row, whose codes make one vector of bytes

// Where a tile's part of a tensor or a slot is. Its rows are dense.
struct Place {
  std::byte* data;
  int64_t row_stride;
};

template <int kVectors, class Indices = std::make_integer_sequence<int, kHeld>>
class Accumulator;

// Rows of kVectors. They are named by a pack, since GCC leaves them in memory if loops or nested
// lambdas refer to them.
template <int kVectors, int... kIndex>
class Accumulator<kVectors, std::integer_sequence<int, kIndex...>> {
 public:
  template <class Function, class... Operands>
  [[gnu::always_inline]] void apply(Function function, Operands... operands) {
    ((held_[kIndex] = function(held_[kIndex], operands...)), ...);
  }

  template <class Function>
  [[gnu::always_inline]] void combine(Function function, Place place) {
    ((held_[kIndex] = function(held_[kIndex], read<Vec>(next<kIndex>(place, 4)))), ...);
  }

  template <bool kSigned>
  [[gnu::always_inline]] void load_bytes(Place place) {
    ((held_[kIndex] = from_bits(load_codes<kSigned>(next<kIndex>(place, 1)))), ...);
  }

  [[gnu::always_inline]] void store(Place place) const {
    (write(next<kIndex>(place, 4), held_[kIndex]), ...);
  }

  template <bool kSigned>
  [[gnu::always_inline]] void store_bytes(Place place) const {
    (store_row<kSigned, kIndex>(place), ...);
  }

  [[gnu::always_inline]] void call(ElementLoop loop) {
    Vec spilled[] = {held_[kIndex]...};
    const Strip strip = {reinterpret_cast<std::byte*>(spilled), 0, 1}, both[] = {strip, strip};
    loop(both, 1, kHeld * kLanes);
    ((held_[kIndex] = spilled[kIndex]), ...);
  }

 private:
  // The address of a vector, as they are taken in order.
  template <int kAt>
  [[gnu::always_inline]] static std::byte* next(Place& place, int64_t element_size) {
    if constexpr (kAt > 0 && kAt % kVectors == 0) place.data += place.row_stride;
    return place.data + kAt % kVectors * kLanes * element_size;
  }

  template <bool kSigned, int kAt>
  [[gnu::always_inline]] void store_row(Place& place) const {
    if constexpr (kAt % kVectors == 0) {
      constexpr int kStep = kVectors > 1;
      const Bytes bytes =
          narrow<kSigned>(to_bits(held_[kAt]), to_bits(held_[kAt + kStep]),
                          to_bits(held_[kAt + 2 * kStep]), to_bits(held_[kAt + 3 * kStep]));
      __builtin_memcpy(next<kAt>(place, 1), &bytes, kVectors * kLanes);
    }
  }

  Vec held_[kHeld] = {};
};

}  // namespace ferrule::cpu::FERRULE_ISA
