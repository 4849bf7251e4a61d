// The interpreter of chains. Its accumulator is a tile that takes half the vector registers, so a
// step is dispatched once for that many instructions, and nothing goes to memory between steps.
#pragma once

#include <type_traits>
#include <utility>

#include "cpu/integer/routines.h"
#include "cpu/integer/vector/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16 || defined(__aarch64__)
constexpr int kHeld = 16;
#else
constexpr int kHeld = 8;
#endif
constexpr int kWideTile = 4;  // vectors in a row, whose codes make one vector of bytes

inline Vec nearest_even(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif FERRULE_LANES == 8
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
  return vrndnq_f32(x);
#else
  constexpr float kWhole = 0x1p23f;  // every float from here up is
  const Vec size = absolute(x);
  return with_sign_of(size < kWhole ? (size + kWhole) - kWhole : size, x);
#endif
}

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

// Of a float that is not NaN and is in range.
inline Bits nearest_integer(Vec x) {
#if defined(__AVX512F__)
  return as<Bits>(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(FERRULE_X86)
  return as<Bits>(FERRULE_X86(cvtps_epi32)(x));
#else
  return as<Bits>(__builtin_convertvector(nearest_even(x == x ? x : Vec{}), Ints));
#endif
}

// The ends are less the zero point. As they are whole, clamping may come before rounding.
inline Vec quantize(Vec x, Vec low, Vec high, Bits zero) {
  const Bits code = nearest_integer(at_most(at_least(x, low), high)) + zero;
  return from_bits(x == x ? code : Bits{});
}

// Where the least code and the zero point are both 0, NaN needs no care of its own.
inline Vec quantize_positive(Vec x, Vec high) {
  return from_bits(nearest_integer(at_most(x > 0 ? x : Vec{}, high)));
}

// One of the steps that have two operands. `with_number` may take it that the second is not NaN.
template <class Tile, class Function, class WithNumber>
[[gnu::always_inline]] inline void binary_step(Tile& tile, const ChainStep& step,
                                               const uint32_t* scalars, const Place* places,
                                               Function function, WithNumber with_number) {
  if (!step.is_scalar) return tile.combine(function, places[step.source]);
  const Vec y = from_bits(Bits{} + scalars[step.source]);
  tile.apply(with_number, y);
  if constexpr (!std::is_same_v<Function, WithNumber>) {
    if (y[0] != y[0]) [[unlikely]]
      tile.apply([](Vec, Vec nan) { return nan; }, y);
  }
}

template <int kVectors>
[[gnu::flatten, gnu::noinline]] void run_tile(const ChainBlock& block, const Place* places) {
  constexpr auto kSecond = [](Vec, Vec y) { return y; };
  constexpr auto kAdd = [](Vec x, Vec y) { return x + y; };
  constexpr auto kSubtract = [](Vec x, Vec y) { return x - y; };
  constexpr auto kMultiply = [](Vec x, Vec y) { return x * y; };
  constexpr auto kDivide = [](Vec x, Vec y) { return x / y; };
  constexpr auto kAddBits = [](Vec x, Vec y) { return from_bits(to_bits(x) + to_bits(y)); };
  constexpr auto kSubtractBits = [](Vec x, Vec y) { return from_bits(to_bits(x) - to_bits(y)); };

  Accumulator<kVectors> tile;
  const uint32_t* const scalars = block.scalars;
  for (const ChainStep *step = block.steps, *end = block.end; step != end; ++step) {
    switch (step->op) {
      case ChainOp::kLoad:
        binary_step(tile, *step, scalars, places, kSecond, kSecond);
        break;
      case ChainOp::kLoadUnsigned:
        tile.template load_bytes<false>(places[step->source]);
        break;
      case ChainOp::kLoadSigned:
        tile.template load_bytes<true>(places[step->source]);
        break;
      case ChainOp::kKeep:
        tile.store(places[step->source]);
        break;
      case ChainOp::kAdd:
        binary_step(tile, *step, scalars, places, kAdd, kAdd);
        break;
      case ChainOp::kSubtract:
        binary_step(tile, *step, scalars, places, kSubtract, kSubtract);
        break;
      case ChainOp::kMultiply:
        binary_step(tile, *step, scalars, places, kMultiply, kMultiply);
        break;
      case ChainOp::kDivide:
        binary_step(tile, *step, scalars, places, kDivide, kDivide);
        break;
      case ChainOp::kMinimum:
        binary_step(
            tile, *step, scalars, places, [](Vec x, Vec y) { return minimum(x, y); },
            [](Vec x, Vec y) { return at_most(x, y); });
        break;
      case ChainOp::kMaximum:
        binary_step(
            tile, *step, scalars, places, [](Vec x, Vec y) { return maximum(x, y); },
            [](Vec x, Vec y) { return at_least(x, y); });
        break;
      case ChainOp::kAddInteger:
        binary_step(tile, *step, scalars, places, kAddBits, kAddBits);
        break;
      case ChainOp::kSubtractInteger:
        binary_step(tile, *step, scalars, places, kSubtractBits, kSubtractBits);
        break;
      case ChainOp::kRound:
        tile.apply([](Vec x) { return nearest_even(x); });
        break;
      case ChainOp::kToFloat:
        tile.apply([](Vec x) { return __builtin_convertvector(as<Ints>(x), Vec); });
        break;
      case ChainOp::kToInteger:
        tile.apply(
            [](Vec x) { return as<Vec>(__builtin_convertvector(x == x ? x : Vec{}, Ints)); });
        break;
      case ChainOp::kQuantize:
        if (const CodeRange range = step->range; range.low == 0 && range.zero == 0) {
          tile.apply([](auto... all) { return quantize_positive(all...); }, splat(range.high));
        } else {
          tile.apply([](auto... all) { return quantize(all...); }, splat(range.low),
                     splat(range.high), Bits{} + range.zero);
        }
        break;
      case ChainOp::kCall:
        tile.call(step->loop);
        break;
      default:
        __builtin_unreachable();
    }
  }
  if (block.tensors[0].element_size == 4) return tile.store(places[0]);
  block.result_is_signed ? tile.template store_bytes<true>(places[0])
                         : tile.template store_bytes<false>(places[0]);
}

// Copies a few elements that are `from_step` apart in their rows to where they are neighbours.
template <class T>
[[gnu::noinline]] void stage(Place to, Place from, int64_t from_step, int64_t rows,
                             int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, to.data += to.row_stride, from.data += from.row_stride) {
    if (from_step == sizeof(T)) {
      __builtin_memcpy(to.data, from.data, columns * sizeof(T));
    } else if (from_step == 0) {
      const Bits repeated = Bits{} + read<T>(from.data) * (UINT32_MAX / T(~T{}));
      for (int64_t at = 0; at < columns * int64_t{sizeof(T)}; at += kVectorBytes)
        write(to.data + at, repeated);
    } else {
      for (int64_t c = 0; c < columns; ++c)
        write(to.data + c * sizeof(T), read<T>(from.data + c * from_step));
    }
  }
}

// The columns [begin, end) of a block: whole tiles, or less than one. A tensor that does not lie as
// a tile needs it is staged in a buffer, and so is every tensor if there is less than a tile.
template <int kVectors>
void run_tiles(const ChainBlock& block, int64_t begin, int64_t end) {
  constexpr int64_t kRows = kHeld / kVectors, kColumns = kVectors * kLanes;
  Vec buffers[kMostChainTensors + kMostChainSlots][kHeld];
  Place places[kMostChainTensors + kMostChainSlots];
  const auto buffer = [&](int i) {
    return Place{reinterpret_cast<std::byte*>(buffers[i]), kVectors * kVectorBytes};
  };
  for (int i = kMostChainTensors; i < kMostChainTensors + block.slots; ++i) places[i] = buffer(i);
  const int64_t rows = lesser(block.rows, kRows), columns = lesser(end - begin, kColumns);
  const bool is_partial = rows < kRows || columns < kColumns;
  if (is_partial) __builtin_memset(buffers, 0, block.tensor_count * sizeof buffers[0]);
  const auto copy = [&](int64_t size, Place to, Place from, int64_t step) {
    (size == 4 ? stage<uint32_t> : stage<uint8_t>)(to, from, step, rows, columns);
  };

  for (int64_t next = 0; next < block.rows; next += kRows) {
    const int64_t row = lesser(next, block.rows - rows);
    for (int64_t column = begin; column < end; column += kColumns) {
      const auto place_in = [&](const ChainTensor& tensor) {
        return Place{tensor.data + row * tensor.row_stride + column * tensor.step,
                     tensor.row_stride};
      };
      for (int i = 0; i < block.tensor_count; ++i) {
        const ChainTensor& tensor = block.tensors[i];
        places[i] = place_in(tensor);
        if (tensor.step == tensor.element_size && !is_partial) [[likely]]
          continue;
        if (i > 0 && (tensor.step != 0 || column == begin))
          copy(tensor.element_size, buffer(i), places[i], tensor.step);
        places[i] = buffer(i);
      }
      run_tile<kVectors>(block, places);
      const ChainTensor& result = block.tensors[0];
      if (is_partial) copy(result.element_size, place_in(result), places[0], result.element_size);
    }
  }
}

// A last tile that overlaps the one before, in its rows or its columns, writes the same there
// again.
inline void run_chain(const ChainBlock& block) {
  const int64_t columns = block.columns, wide = columns - columns % (kWideTile * kLanes),
                whole = columns - columns % kLanes;
  if (wide > 0) run_tiles<kWideTile>(block, 0, wide);
  if (whole > wide) run_tiles<1>(block, wide, whole);
  if (columns > whole) run_tiles<1>(block, whole > 0 ? columns - kLanes : 0, columns);
}

}  // namespace ferrule::cpu::FERRULE_ISA
