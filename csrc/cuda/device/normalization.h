// Softmax and layer norm over the rows of a matrix, a team for each row, computed in float32.
#pragma once

#include "cuda/device/team.h"

namespace ferrule::cuda {

// A member of a team takes runs of kRun elements, and keeps the kHeld that are its share of a row
// in registers. With kHeld of 0, for a long or a free size, each pass reads the row from the cache.
template <int kTeam, int kRun, int kHeld>
struct Rows : Team<kTeam> {
  // Calls `body(step, first)` for each of this member's runs.
  template <class Body>
  static void for_each_run(Index size, Body body) {
    const int own = Rows::member() * kRun;
    if constexpr (kHeld == 0) {
      for (Index first = own; first < size; first += kTeam * kRun) body(0, first);
    } else {
#pragma unroll
      for (int step = 0; step < kHeld; ++step) {
        if (const int first = own + step * kTeam * kRun; first < size) body(step, first);
      }
    }
  }

  // A function from `step` and `first` to that run of a row.
  template <class Matrix>
  static auto reader(const Matrix& matrix, Index row) {
    const auto read = [=](int, Index first) {
      return matrix.template read<float, kRun>({{row, first}});
    };
    if constexpr (kHeld == 0) {
      return read;
    } else {
      Run<float, kRun> held[kHeld] = {};
      for_each_run(matrix.shape[1], [&](int step, Index first) { held[step] = read(step, first); });
      return [=](int step, Index) { return held[step]; };
    }
  }

  // The combination of `term(x)` over a row.
  template <class Reader, class T, class Combine, class Term>
  static T fold(Index size, const Reader& row, T value, Combine combine, Term term) {
    for_each_run(size, [&](int step, Index first) {
      const Run<float, kRun> run = row(step, first);
#pragma unroll
      for (const float x : run.at) value = combine(value, static_cast<T>(term(x)));
    });
    return Rows::total(value, combine);
  }

  // Writes `function` of the elements of some rows.
  template <class Matrix, class Function, class... Readers>
  static void map(const Matrix& result, Index row, Function function, const Readers&... rows) {
    for_each_run(result.shape[1], [&](int step, Index first) {
      result.write({{row, first}}, mapped(function, rows(step, first)...));
    });
  }
};

template <class Rows, bool kLog, class Result, class Source>
void softmax(Result result, Source source) {
  const Index size = source.shape[1];
  Rows::for_each_line(source.shape[0], [&](Index line, bool writes) {
    const auto row = Rows::reader(source, line);
    const float top =
        Rows::fold(size, row, scalar::lowest<float>(), Max{}, [](float x) { return x; });
    // The sum is 1 and a rest, which float32 would round away where it is all of a logarithm.
    using Total = std::conditional_t<kLog, double, float>;
    const auto term = [&](float x) { return kLog && x - top == 0 ? 0 : std::exp(x - top); };
    const Total sum = Rows::fold(size, row, Total{0}, Sum{}, term);
    if constexpr (kLog) {
      const Index ties = Rows::fold(size, row, Index{0}, Sum{}, [&](float x) { return x == top; });
      const float log_sum = std::log1p(static_cast<float>(sum + (ties - 1)));
      if (writes) Rows::map(result, line, [&](float x) { return x - top - log_sum; }, row);
    } else {
      if (writes) Rows::map(result, line, [&](float x) { return term(x) / sum; }, row);
    }
  });
}

// `scale` and `bias` have one row. The first mean's rounding error is measured and taken out, so
// that a row far from zero keeps the digits of its spread.
template <class Rows, bool kCenter, class Result, class Source, class Scale, class Bias>
void layer_norm(Result result, Source source, Scale scale, Bias bias, float epsilon) {
  const Index size = source.shape[1];
  Rows::for_each_line(source.shape[0], [&](Index line, bool writes) {
    const auto row = Rows::reader(source, line);
    const auto scales = Rows::reader(scale, 0);
    const auto biases = Rows::reader(bias, 0);
    const auto mean = [&](auto term) { return Rows::fold(size, row, 0.0f, Sum{}, term) / size; };
    float rough = 0, rest = 0;
    if constexpr (kCenter) {
      rough = mean([](float x) { return x; });
      rest = mean([&](float x) { return x - rough; });
    }
    const auto centered = [&](float x) { return x - rough - rest; };
    const float variance = mean([&](float x) { return centered(x) * centered(x); });
    const float factor = 1 / std::sqrt(variance + epsilon);
    const auto normalized = [&](float x, float a, float b) { return centered(x) * factor * a + b; };
    if (writes) Rows::map(result, line, normalized, row, scales, biases);
  });
}

}  // namespace ferrule::cuda
