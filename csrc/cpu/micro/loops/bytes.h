// Loops over rows of 8-bit integers.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

// Calls `body(T{})` with the widest vector of bytes that is no longer than `count`.
template <int kSize = kVectorBytes, class Body>
[[gnu::always_inline]] inline void with_widest(int64_t count, Body body) {
  typedef uint8_t Piece __attribute__((vector_size(kSize)));
  if constexpr (kSize > 1) {
    if (count < kSize) return with_widest<(kSize > 16 ? kSize / 2 : kSize / 4)>(count, body);
  }
  body(Piece{});
}

// Calls `body(index)` for pieces of `size` that cover `count`. The last may overlap another.
template <class Body>
[[gnu::always_inline]] inline void cover(int64_t count, int64_t size, Body body) {
  for (int64_t i = 0; i + size < count; i += size) body(i);
  body(count - size);
}

inline void copy_bytes(ByteRows source, int64_t count, uint8_t flip, uint8_t* target,
                       int64_t stride) {
  if (count == 0) return;
  with_widest(count, [&]<class Piece>(Piece) {
    const uint8_t* from = source.data;
    for (int64_t r = 0; r < source.rows; ++r, from += source.stride, target += stride) {
      cover(count, sizeof(Piece),
            [&](int64_t i) { write<Piece>(target + i, read<Piece>(from + i) ^ flip); });
    }
  });
}

inline void pool_bytes(ByteRows patches, int64_t taps, int64_t channels, uint8_t flip,
                       uint8_t* result) {
  with_widest(channels, [&]<class Piece>(Piece) {
    const uint8_t* patch = patches.data;
    for (int64_t r = 0; r < patches.rows; ++r, patch += patches.stride, result += channels) {
      cover(channels, sizeof(Piece), [&](int64_t i) {
        Piece greatest = {};
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Piece values = read<Piece>(patch + tap * channels + i);
          greatest = values > greatest ? values : greatest;
        }
        write<Piece>(result + i, greatest ^ flip);
      });
    }
  });
}

inline void depthwise_bytes(const IntegerDepthwise& product) {
  const ByteRows patches = product.patches;
  const int64_t channels = product.channels, end = product.taps * channels;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    Bits start = {};
    for (int64_t at = channel; at < end; at += channels) start -= read<Bits>(product.weights + at);
    start *= static_cast<uint32_t>(product.zero);
    for (int64_t row = 0; row < patches.rows; row += kDepthwiseRows) {
      Bits sums[kDepthwiseRows];
      unrolled<kDepthwiseRows>([&](int r) { sums[r] = start; });
      for (int64_t at = channel; at < end; at += channels) {
        const Bits weights = read<Bits>(product.weights + at);
        const uint8_t* values = patches.data + row * patches.stride + at;
        unrolled<kDepthwiseRows>([&](int r) {
          sums[r] += multiply_byte(load_bytes<false>(values + r * patches.stride), weights);
        });
      }
      uint32_t* const corner = product.sums + row * product.sums_stride + channel;
      const int64_t stride = product.sums_stride;
      unrolled<kDepthwiseRows>([&](int r) { write(corner + r * stride, sums[r]); });
    }
  }
}

inline uint32_t sum_bytes(const uint8_t* row, int64_t count) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += row[i];
  return sum;
}

inline void subtract_outer(const uint32_t* rows, int64_t row_count, const uint32_t* columns,
                           int64_t column_count, uint32_t* sums, int64_t stride) {
  for (int64_t r = 0; r < row_count; ++r, sums += stride) {
    const uint32_t factor = rows[r];
    for (int64_t c = 0; c < column_count; c += kLanes)
      write(sums + c, read<Bits>(sums + c) - read<Bits>(columns + c) * factor);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
