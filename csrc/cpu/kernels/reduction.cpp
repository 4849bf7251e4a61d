// Reductions along the middle axis of [outer, size, inner]. A task takes up to kWidth of the inner
// columns, so that it reads whole cache lines. Totals of floats are kept in float64: the vector
// routines sum stretches short enough for float32, and the error does not grow with the size.
#include <array>
#include <cmath>
#include <memory>

#include "cpu/kernels/combining.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kWidth = 256, kStretch = 128, kRowStretch = 2048;
constexpr int64_t kShortRow = 16;

using scalar::Total;

// A block of columns of one of the `outer` matrices.
struct Columns {
  int64_t source, result;  // offsets of its first elements
  int64_t size, inner, width;
};

template <class Body>
Launch for_each_block(const Signature& signature, Body body) {
  const Dims& shape = signature.operands[1].shape;
  const int64_t outer = shape[0], size = shape[1], inner = shape[2],
                blocks = ceil_div(inner, kWidth);
  return {[=, result_size = signature.operands[0].shape[1]](const Frame& frame) {
    frame.for_ranges(outer * blocks, 10 + size * std::min(inner, kWidth) / 2,
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t item = begin; item < end; ++item) {
                         const int64_t matrix = item / blocks, column = item % blocks * kWidth;
                         body(frame, Columns{matrix * size * inner + column,
                                             matrix * result_size * inner + column, size, inner,
                                             std::min(kWidth, inner - column)});
                       }
                     });
  }};
}

// Writes the totals after each row if `running`, and otherwise after the last.
template <class T>
void accumulate(Reduction reduction, Total<T> identity, bool running, const T* source, T* result,
                Columns block) {
  std::array<Total<T>, kWidth> totals;
  std::fill_n(totals.begin(), block.width, identity);
  with_combiner<Total<T>>(reduction, [&](auto combine) {
    if (block.width == 1) {  // a lone total stays in a register
      Total<T> total = identity;
      for (int64_t at = 0; at < block.size * block.inner; at += block.inner) {
        total = combine(total, source[at]);
        if (running) result[at] = static_cast<T>(total);
      }
      totals[0] = total;
      return;
    }
    for (int64_t row = 0; row < block.size; ++row) {
      for (int64_t i = 0; i < block.width; ++i) {
        totals[i] = combine(totals[i], source[row * block.inner + i]);
        if (running) result[row * block.inner + i] = static_cast<T>(totals[i]);
      }
    }
  });
  for (int64_t i = 0; !running && i < block.width; ++i) result[i] = static_cast<T>(totals[i]);
}

int64_t stretch_for(int64_t inner) { return inner == 1 ? kRowStretch : kStretch; }

void reduce_stretch(const Routines& routines, Reduction reduction, const float* source,
                    int64_t rows, int64_t inner, int64_t width, float* result) {
  if (inner > 1) return routines.reduce_columns(reduction, source, rows, inner, width, result);
  *result = routines.reduce_row(reduction, source, rows);
}

void reduce_vectors(const Routines& routines, Reduction reduction, const float* source,
                    float* result, Columns block) {
  std::array<double, kWidth> totals;
  std::fill_n(totals.begin(), block.width, identity_of<double>(reduction));
  const int64_t stretch = stretch_for(block.inner);
  for (int64_t row = 0; row < block.size; row += stretch) {
    reduce_stretch(routines, reduction, source + row * block.inner,
                   std::min(stretch, block.size - row), block.inner, block.width, result);
    with_combiner<double>(reduction, [&](auto combine) {
      std::transform(result, result + block.width, totals.begin(), totals.begin(), combine);
    });
  }
  for (int64_t i = 0; i < block.width; ++i) result[i] = static_cast<float>(totals[i]);
}

// Rows that would not fill a few vectors are turned into columns.
Launch reduce_short_rows(const Routines& routines, Reduction reduction, const Dims& shape) {
  return {[&routines, reduction, rows = shape[0], size = shape[1]](const Frame& frame) {
    frame.for_ranges(rows, 1 + size, [&](int64_t row, int64_t end, int) {
      std::array<float, kShortRow * kWidth> columns;
      for (; row < end; row += kWidth) {
        const int64_t count = std::min(kWidth, end - row);
        routines.transpose(frame.operand<float>(1) + row * size, size, count, size, columns.data(),
                           kWidth);
        routines.reduce_columns(reduction, columns.data(), size, kWidth, count,
                                frame.operand<float>(0) + row);
      }
    });
  }};
}

// A few long sums: threads share out the stretches, whose totals are then added in the same order.
Launch reduce_by_stretches(const Routines& routines, Reduction reduction, const Dims& shape) {
  const int64_t outer = shape[0], size = shape[1], inner = shape[2], stretch = stretch_for(inner);
  const int64_t stretches = ceil_div(size, stretch);
  return {[=, &routines](const Frame& frame) {
    const auto parts = std::make_unique_for_overwrite<float[]>(outer * stretches * inner);
    frame.for_ranges(outer * stretches, stretch * inner / 4, [&](int64_t begin, int64_t end, int) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item % stretches * stretch;
        reduce_stretch(routines, reduction,
                       frame.operand<float>(1) + (item / stretches * size + row) * inner,
                       std::min(stretch, size - row), inner, inner, &parts[item * inner]);
      }
    });
    for (int64_t matrix = 0; matrix < outer; ++matrix) {
      for (int64_t column = 0; column < inner; column += kWidth) {
        accumulate<float>(reduction, identity_of<double>(reduction), false,
                          &parts[matrix * stretches * inner + column],
                          frame.operand<float>(0) + matrix * inner + column,
                          {0, 0, stretches, inner, std::min(kWidth, inner - column)});
      }
    }
  }};
}

Launch plan_accumulation(const Signature& signature, Reduction reduction, bool running) {
  const DType dtype = signature.operands[1].dtype;
  return with_native_type(dtype, [&]<class T>(T) {
    const Total<T> identity =
        dtype == DType::kBool ? reduction == Reduction::kMin : identity_of<Total<T>>(reduction);
    return for_each_block(signature, [=](const Frame& frame, Columns block) {
      accumulate<T>(reduction, identity, running, frame.operand<T>(1) + block.source,
                    frame.operand<T>(0) + block.result, block);
    });
  });
}

template <class T>
void find_extremes(bool largest, const T* source, int64_t* result, Columns block) {
  std::array<T, kWidth> best;
  std::copy_n(source, block.width, best.begin());
  std::fill_n(result, block.width, 0);
  for (int64_t row = 1; row < block.size; ++row) {
    for (int64_t i = 0; i < block.width; ++i) {
      const T x = source[row * block.inner + i];
      if ((largest ? x <= best[i] : x >= best[i]) || scalar::is_nan(best[i])) continue;
      best[i] = x;
      result[i] = row;
    }
  }
}

// The vector routines find the first stretch that holds it, and only that is searched.
int64_t find_extreme(const Routines& routines, Reduction reduction, const float* row,
                     int64_t size) {
  float best = identity_of<float>(reduction);
  const float* start = row;
  for (int64_t at = 0; at < size && !scalar::is_nan(best); at += kRowStretch) {
    const float extreme =
        routines.reduce_row(reduction, row + at, std::min(kRowStretch, size - at));
    if (reduction == Reduction::kMax ? extreme <= best : extreme >= best) continue;
    best = extreme;
    start = row + at;
  }
  if (best == identity_of<float>(reduction)) return 0;
  const float sign = reduction == Reduction::kMax ? 1 : -1,
              infinity = identity_of<float>(Reduction::kMin);
  const float bound = scalar::is_nan(best) ? infinity : std::nextafter(sign * best, -infinity);
  return start - row + routines.find_beyond(start, row + size - start, sign, bound);
}

}  // namespace

Kernel make_reduce(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  return [&routines, reduction = reduction_named(attributes.get<std::string>("reduction"))](
             const Signature& signature) {
    if (signature.operands[1].dtype != DType::kFloat32 || reduction == Reduction::kProduct) {
      return plan_accumulation(signature, reduction, false);
    }
    const Dims& shape = signature.operands[1].shape;
    if (shape[2] == 1 && shape[1] <= kShortRow)
      return reduce_short_rows(routines, reduction, shape);
    if (shape[0] < signature.threads && shape[1] > stretch_for(shape[2]) &&
        shape[2] <= kStretch * kWidth)
      return reduce_by_stretches(routines, reduction, shape);
    return for_each_block(signature, [&routines, reduction](const Frame& frame, Columns block) {
      reduce_vectors(routines, reduction, frame.operand<float>(1) + block.source,
                     frame.operand<float>(0) + block.result, block);
    });
  };
}

Kernel make_cumulative(Loader&, const Attributes& attributes) {
  return [reduction = reduction_named(attributes.get<std::string>("reduction"))](
             const Signature& signature) { return plan_accumulation(signature, reduction, true); };
}

Kernel make_arg_reduce(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  return [&routines,
          largest = attributes.get<std::string>("reduction") == "max"](const Signature& signature) {
    const Layout& source = signature.operands[1];
    if (source.dtype == DType::kFloat32 && source.shape[2] == 1 && source.shape[1] > kShortRow) {
      return for_each_block(signature, [&routines, largest](const Frame& frame, Columns row) {
        frame.operand<int64_t>(0)[row.result] =
            find_extreme(routines, largest ? Reduction::kMax : Reduction::kMin,
                         frame.operand<float>(1) + row.source, row.size);
      });
    }
    return with_native_type(signature.operands[1].dtype, [&]<class T>(T) {
      return for_each_block(signature, [largest](const Frame& frame, Columns block) {
        find_extremes(largest, frame.operand<T>(1) + block.source,
                      frame.operand<int64_t>(0) + block.result, block);
      });
    });
  };
}

}  // namespace ferrule::cpu
