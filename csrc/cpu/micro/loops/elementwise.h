// Making an ElementLoop of a function on vectors. Integers of any width take a lane of 32 bits.
#pragma once

#include <type_traits>

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/bundle.h"
#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

template <class T>
[[gnu::always_inline]] inline auto load_lanes(const T* source, int64_t lanes) {
  if constexpr (sizeof(T) == sizeof(float)) {
    using Lanes = std::conditional_t<std::is_same_v<T, float>, Vec, Ints>;
    return as<Lanes>(load_first(floats(source), lanes));
  } else {
    T padded[kLanes] = {};
    if (lanes < kLanes) copy_first(padded, source, lanes), source = padded;
    return as<Ints>(load_bytes<std::is_signed_v<T>>(source));
  }
}

// Lanes that become bytes are in their range.
template <class T>
[[gnu::always_inline]] inline void store_lanes(T* target, Vec x, int64_t lanes) {
  if constexpr (sizeof(T) == sizeof(float)) {
    store_first(floats(target), x, lanes);
  } else {
    const Bytes bytes = narrow<std::is_signed_v<T>>(to_bits(x), to_bits(x), to_bits(x), to_bits(x));
    copy_first(target, &bytes, lanes);
  }
}

template <class T>
[[gnu::always_inline]] inline void store_bundle(T* target, const Bundle& x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    for (int i = 0; i < kBundled; ++i) store(floats(target + i * kLanes), x.at[i]);
  } else {
    write(target, narrow<std::is_signed_v<T>>(to_bits(x.at[0]), to_bits(x.at[1]), to_bits(x.at[2]),
                                              to_bits(x.at[3])));
  }
}

constexpr int kBundleLanes = kBundled * kLanes;

// Walks along the rows of a strip, a bundle at a time. A repeated element is read from a bundle of
// copies of it, with a step of 0, so one loop serves both kinds of strip without a branch.
template <class T>
struct Cursor {
  const T *row, *at;
  int64_t row_stride, step;

  // From the row `first` on. If the element differs from row to row, this serves for that row
  // alone.
  [[gnu::always_inline]] Cursor(const Strip& strip, int64_t first, std::byte* spare)
      : row(reinterpret_cast<const T*>(strip.data) + first * strip.row_stride),
        row_stride(strip.row_stride * strip.step),
        step(strip.step * kBundleLanes) {
    if (step == 0) {
      const T element = *row;
      for (int i = 0; i < kBundleLanes; ++i) write(spare + i * sizeof(T), element);
      row = reinterpret_cast<const T*>(spare);
    }
    at = row;
  }

  [[gnu::always_inline]] auto read(int64_t index, int64_t lanes) const {
    return load_lanes(at + index, lanes);
  }
};

// A function that takes bundles gets them.
template <class Result>
[[gnu::always_inline]] inline void map_rows(Result* row, int64_t row_stride, int64_t rows,
                                            int64_t columns, auto function, auto... operands) {
  const auto compute = [&](int64_t index, int64_t lanes) {
    return as<Vec>(function(operands.read(index, lanes)...));
  };
  for (; rows > 0;
       --rows, row += row_stride, ((operands.at = operands.row += operands.row_stride), ...)) {
    Result* target = row;
    for (int64_t bundles = columns / kBundleLanes; bundles > 0; --bundles, target += kBundleLanes) {
      if constexpr (sizeof...(operands) == 1 && requires(Bundle x) { function(x); }) {
        store_bundle(
            target,
            function(bundle_of([&](int i) { return (operands.read(i * kLanes, kLanes), ...); })));
      } else {
        store_bundle(target, bundle_of([&](int i) { return compute(i * kLanes, kLanes); }));
      }
      ((operands.at += operands.step), ...);
    }
    for_each_vector(columns % kBundleLanes, [&](int64_t index, int64_t lanes) {
      store_lanes(target + index, compute(index, lanes), lanes);
    });
  }
}

template <class Result, class... Operands>
[[gnu::always_inline]] inline void map(Strip result, const Strip* operands, int64_t rows,
                                       int64_t columns, auto function) {
  alignas(Vec) std::byte spare[sizeof...(Operands)][sizeof(Bundle)];
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    const bool by_row = ((operands[kIndex].step == 0 && operands[kIndex].row_stride != 0) || ...);
    for (int64_t row = 0, count = by_row ? 1 : rows; row < rows; row += count) {
      map_rows(reinterpret_cast<Result*>(result.data) + row * result.row_stride, result.row_stride,
               count, columns, function, Cursor<Operands>(operands[kIndex], row, spare[kIndex])...);
    }
  }(std::make_integer_sequence<int, sizeof...(Operands)>{});
}

template <auto kFunction, class Result, class... Operands>
[[gnu::flatten, gnu::noinline]] void loop(const Strip* strips, int64_t rows, int64_t columns) {
  map<Result, Operands...>(strips[0], strips + 1, rows, columns,
                           [](auto... x) -> decltype(kFunction(x...)) { return kFunction(x...); });
}

inline bool is_number(const Strip& strip) { return strip.step == 0 && strip.row_stride == 0; }

// For a function whose operands after the first are most often single numbers, as an activation's.
template <auto kFunction, class Result, class First, class... Others>
[[gnu::flatten]] void loop_with_numbers(const Strip* strips, int64_t rows, int64_t columns) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    if (!(is_number(strips[2 + kIndex]) && ...))
      return loop<kFunction, Result, First, Others...>(strips, rows, columns);
    const Bits numbers[] = {Bits{} + read<uint32_t>(strips[2 + kIndex].data)...};
    using Lanes = decltype(load_lanes<First>(nullptr, 0));
    map<Result, First>(strips[0], strips + 1, rows, columns, [&](Lanes x) {
      return kFunction(x, as<decltype(load_lanes<Others>(nullptr, 0))>(numbers[kIndex])...);
    });
  }(std::make_integer_sequence<int, sizeof...(Others)>{});
}

// A plain loop for the compiler to vectorise, since booleans take a quarter of a float's lane. Each
// operand is tested once for whether it repeats, outside the loop.
template <auto kFunction, class Result, class... Operands>
struct PlainLoop {
  template <class T>
  struct Repeated {
    T value;
    T operator[](int64_t) const { return value; }
  };

  template <class Next = void, class... Rest>
  static void row(const Strip* strips, int64_t at, int64_t columns, auto... read) {
    if constexpr (sizeof...(read) == sizeof...(Operands)) {
      Result* result = reinterpret_cast<Result*>(strips[0].data) + at * strips[0].row_stride;
      for (int64_t i = 0; i < columns; ++i) result[i] = kFunction(read[i]...);
    } else {
      const Strip& strip = strips[1 + sizeof...(read)];
      const Next* data = reinterpret_cast<const Next*>(strip.data) + at * strip.row_stride;
      strip.step == 0 ? row<Rest...>(strips, at, columns, read..., Repeated<Next>{*data})
                      : row<Rest...>(strips, at, columns, read..., data);
    }
  }

  static void run(const Strip* strips, int64_t rows, int64_t columns) {
    for (int64_t at = 0; at < rows; ++at) row<Operands...>(strips, at, columns);
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
