// The interpreter of chains. Its accumulator is a tile that takes half the vector registers, so a
// step is dispatched once for that many instructions, and nothing goes to memory between steps.
#pragma once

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

// Runs the steps on a tile. Rows from `rows` on repeat the one before, and so need no other code.
template <int kVectors>
[[gnu::flatten, gnu::noinline]] void run_tile(const ChainBlock& block, const Place* places,
                                              int64_t rows) {
  Vec held[kHeld] = {};
  const auto for_rows = [&](Place place, auto body) {
    unrolled<kHeld / kVectors>([&](int r) {
      body(held + r * kVectors, place.data);
      place.data += r + 1 < rows ? place.row_stride : 0;
    });
  };
  const auto for_vectors = [&](Place place, int64_t size, auto body) {
    for_rows(place, [&](Vec* row, std::byte* data) {
      unrolled<kVectors>([&](int v) { body(row[v], data + v * kLanes * size); });
    });
  };
  const auto apply = [&](auto function) {
    unrolled<kHeld>([&](int i) { held[i] = function(held[i]); });
  };
  const auto store_words = [&](Place place) {
    for_vectors(place, 4, [](Vec& x, std::byte* data) { write(data, x); });
  };

  for (const ChainStep* step = block.steps; step != block.end; ++step) {
    // `with_number` may take it that its second operand is not NaN.
    const auto combine = [&](auto function, auto with_number) {
      if (!step->is_scalar) {
        return for_vectors(places[step->source], 4,
                           [&](Vec& x, std::byte* data) { x = function(x, read<Vec>(data)); });
      }
      const Vec y = from_bits(Bits{} + block.scalars[step->source]);
      apply([&](Vec x) { return with_number(x, y); });
    };
    const auto binary = [&](auto function) { combine(function, function); };
    const auto bound = [&](auto function, auto with_number) {
      combine(function, with_number);
      if (!step->is_scalar) return;
      const float y = as<float>(block.scalars[step->source]);
      if (y != y) [[unlikely]]
        apply([&](Vec) { return splat(y); });
    };
    const auto load_bytes = [&](auto load) {
      for_vectors(places[step->source], 1,
                  [&](Vec& x, std::byte* data) { x = from_bits(load(data)); });
    };
    switch (step->op) {
      case ChainOp::kLoad:
        binary([](Vec, Vec y) { return y; });
        break;
      case ChainOp::kLoadUnsigned:
        load_bytes([](const void* data) { return load_codes<false>(data); });
        break;
      case ChainOp::kLoadSigned:
        load_bytes([](const void* data) { return load_codes<true>(data); });
        break;
      case ChainOp::kKeep:
        store_words(places[step->source]);
        break;
      case ChainOp::kAdd:
        binary([](Vec x, Vec y) { return x + y; });
        break;
      case ChainOp::kSubtract:
        binary([](Vec x, Vec y) { return x - y; });
        break;
      case ChainOp::kMultiply:
        binary([](Vec x, Vec y) { return x * y; });
        break;
      case ChainOp::kDivide:
        binary([](Vec x, Vec y) { return x / y; });
        break;
      case ChainOp::kMinimum:
        bound([](Vec x, Vec y) { return minimum(x, y); },
              [](Vec x, Vec y) { return at_most(x, y); });
        break;
      case ChainOp::kMaximum:
        bound([](Vec x, Vec y) { return maximum(x, y); },
              [](Vec x, Vec y) { return at_least(x, y); });
        break;
      case ChainOp::kAddInteger:
        binary([](Vec x, Vec y) { return from_bits(to_bits(x) + to_bits(y)); });
        break;
      case ChainOp::kSubtractInteger:
        binary([](Vec x, Vec y) { return from_bits(to_bits(x) - to_bits(y)); });
        break;
      case ChainOp::kRound:
        apply([](Vec x) { return nearest_even(x); });
        break;
      case ChainOp::kToFloat:
        apply([](Vec x) { return __builtin_convertvector(as<Ints>(x), Vec); });
        break;
      case ChainOp::kToInteger:
        apply([](Vec x) { return as<Vec>(__builtin_convertvector(x == x ? x : Vec{}, Ints)); });
        break;
      case ChainOp::kCall: {
        Vec spilled[kHeld];
        const Strip strip = {reinterpret_cast<std::byte*>(spilled), 0, 1}, both[] = {strip, strip};
        unrolled<kHeld>([&](int i) { spilled[i] = held[i]; });
        step->loop(both, 1, kHeld * kLanes);
        unrolled<kHeld>([&](int i) { held[i] = spilled[i]; });
        break;
      }
      default:
        __builtin_unreachable();
    }
  }

  if (block.tensors[0].element_size == 4) return store_words(places[0]);
  const auto store_bytes = [&]<bool kSigned>() {
    for_rows(places[0], [](Vec* row, std::byte* data) {
      const auto at = [&](int v) { return to_bits(row[v % kVectors]); };
      const Bytes bytes = narrow<kSigned>(at(0), at(1), at(2), at(3));
      __builtin_memcpy(data, &bytes, kVectors * kLanes);
    });
  };
  block.result_is_signed ? store_bytes.template operator()<true>()
                         : store_bytes.template operator()<false>();
}

// Copies a few elements that are `from_step` apart in their rows to where they are neighbours.
template <class T>
[[gnu::noinline]] void stage(Place to, Place from, int64_t from_step, int64_t rows,
                             int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, to.data += to.row_stride, from.data += from.row_stride) {
    if (from_step == 0) {
      const T repeated = read<T>(from.data);
      for (int64_t c = 0; c < columns; ++c) write(to.data + c * sizeof(T), repeated);
    } else {
      for (int64_t c = 0; c < columns; ++c)
        write(to.data + c * sizeof(T), read<T>(from.data + c * from_step));
    }
  }
}

// The columns [begin, end) of a block: whole tiles, or less than one. What does not lie as a tile
// needs it is staged in a buffer.
template <int kVectors>
void run_tiles(const ChainBlock& block, int64_t begin, int64_t end) {
  constexpr int64_t kRows = kHeld / kVectors, kColumns = kVectors * kLanes;
  Vec buffers[kMostChainTensors + kMostChainSlots][kHeld];
  Place places[kMostChainTensors + kMostChainSlots];
  const auto buffer = [&](int i) {
    return Place{reinterpret_cast<std::byte*>(buffers[i]), kVectors * kVectorBytes};
  };
  for (int i = kMostChainTensors; i < kMostChainTensors + block.slots; ++i) places[i] = buffer(i);
  const int64_t columns = lesser(end - begin, kColumns);
  const bool is_partial = columns < kColumns;
  if (is_partial) __builtin_memset(buffers, 0, block.tensor_count * sizeof buffers[0]);

  for (int64_t row = 0; row < block.rows; row += kRows) {
    const int64_t rows = lesser(block.rows - row, kRows);
    const auto copy = [&](int64_t size, Place to, Place from, int64_t step) {
      (size == 4 ? stage<uint32_t> : stage<uint8_t>)(to, from, step, rows, columns);
    };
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
      run_tile<kVectors>(block, places, rows);
      const ChainTensor& result = block.tensors[0];
      if (is_partial) copy(result.element_size, place_in(result), places[0], result.element_size);
    }
  }
}

inline void run_chain(const ChainBlock& block) {
  const int64_t columns = block.columns, wide = columns - columns % (kWideTile * kLanes),
                whole = columns - columns % kLanes;
  if (wide > 0) run_tiles<kWideTile>(block, 0, wide);
  if (whole > wide) run_tiles<1>(block, wide, whole);
  // A last vector that overlaps the one before writes the same there again.
  if (columns > whole) run_tiles<1>(block, whole > 0 ? columns - kLanes : 0, columns);
}

}  // namespace ferrule::cpu::FERRULE_ISA
