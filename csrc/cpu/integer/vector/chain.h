// Covers a block with tiles, and runs a chain on each.
#pragma once

#include "cpu/integer/vector/steps.h"

namespace ferrule::cpu::FERRULE_ISA {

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
