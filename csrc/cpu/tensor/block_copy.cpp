#include "cpu/tensor/block_copy.h"

#include <algorithm>
#include <cstring>

#include "cpu/tensor/dispatch.h"

namespace ferrule::cpu {
namespace {

using Quad = uint32_t __attribute__((vector_size(16)));

struct [[gnu::packed, gnu::may_alias]] UnalignedQuad {
  Quad value;
};

Quad quad_at(const Opaque<4>* source) {
  return reinterpret_cast<const UnalignedQuad*>(source)->value;
}
void put(Opaque<4>* target, Quad quad) { reinterpret_cast<UnalignedQuad*>(target)->value = quad; }

// Reads four columns that are each contiguous, and writes four rows that are.
void transpose_quad(Opaque<4>* target, int64_t row_step, const Opaque<4>* source,
                    int64_t column_step) {
  const auto column = [&](int i) { return quad_at(source + i * column_step); };
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const Quad a = low(column(0), column(2)), b = low(column(1), column(3));
  const Quad c = high(column(0), column(2)), d = high(column(1), column(3));
  put(target, low(a, b));
  put(target + row_step, high(a, b));
  put(target + 2 * row_step, low(c, d));
  put(target + 3 * row_step, high(c, d));
}

template <class T>
void copy_elements(T* target, Steps to, const T* source, Steps from, int64_t rows,
                   int64_t columns) {
  constexpr int64_t kShortRow = 8;
  if (columns < kShortRow && columns < rows) {  // the long loop goes inside
    return copy_elements(target, {to.column, to.row}, source, {from.column, from.row}, columns,
                         rows);
  }
  for (int64_t row = 0; row < rows; ++row, target += to.row, source += from.row) {
    if (to.column == 1 && from.column == 1) {
      std::memcpy(target, source, columns * sizeof(T));
    } else if (to.column == 1 && from.column == 0) {
      std::fill_n(target, columns, T(*source));
    } else {
      for (int64_t column = 0; column < columns; ++column)
        target[column * to.column] = source[column * from.column];
    }
  }
}

// Three planes into pixels, which is how most images enter a model. `count` is a multiple of 4.
void interleave_planes(Opaque<4>* target, const Opaque<4>* source, int64_t plane_step,
                       int64_t count) {
  for (const Opaque<4>* end = source + count; source < end; source += 4, target += 12) {
    const auto evens = [](Quad x, Quad y) { return Quad{x[0], x[2], y[0], y[2]}; };
    const Quad a = quad_at(source), b = quad_at(source + plane_step),
               c = quad_at(source + 2 * plane_step);
    const Quad ab = evens(a, b), ca = {c[0], c[2], a[1], a[3]}, bc = {b[1], b[3], c[1], c[3]};
    put(target, evens(ab, ca));
    put(target + 4, Quad{bc[0], bc[2], ab[1], ab[3]});
    put(target + 8, Quad{ca[1], ca[3], bc[1], bc[3]});
  }
}

void transpose(Opaque<4>* target, Steps to, const Opaque<4>* source, Steps from, int64_t rows,
               int64_t columns) {
  const int64_t whole_rows = rows & ~3, whole_columns = columns & ~3;
  if (columns == 3 && to.row == 3) {
    interleave_planes(target, source, from.column, whole_rows);
  } else {
    for (int64_t row = 0; row < whole_rows; row += 4) {
      for (int64_t column = 0; column < whole_columns; column += 4) {
        transpose_quad(target + row * to.row + column, to.row, source + column * from.column + row,
                       from.column);
      }
    }
    copy_elements(target + whole_columns, to, source + whole_columns * from.column, from,
                  whole_rows, columns - whole_columns);
  }
  copy_elements(target + whole_rows * to.row, to, source + whole_rows, from, rows - whole_rows,
                columns);
}

}  // namespace

void copy_block(void* target, Steps target_steps, const void* source, Steps source_steps,
                int64_t rows, int64_t columns, int64_t size) {
  with_element_size(size, [&]<class T>(T) {
    auto copy = copy_elements<T>;
    if constexpr (sizeof(T) == 4) {
      if (target_steps.column == 1 && source_steps.row == 1 && source_steps.column > 1)
        copy = transpose;
    }
    copy(static_cast<T*>(target), target_steps, static_cast<const T*>(source), source_steps, rows,
         columns);
  });
}

}  // namespace ferrule::cpu
