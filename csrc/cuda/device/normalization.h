// Softmax and layer norm, a team for each row. The passes after the first find the row in cache.
#pragma once

#include "cuda/device/team.h"

namespace ferrule::cuda {

template <int kTeam, bool kLog>
void softmax(View<float, 3> result, View<const float, 3> source) {
  using Row = Team<kTeam>;
  const Index size = source.shape[1];
  Row::for_each_line(source.lines(), [&](Index line, bool writes) {
    const auto x = source.line(line);
    const auto y = result.line(line);
    const float top = Row::fold(0, size, scalar::lowest<float>(), Max{}, x);
    // The sum is 1 and a rest, which float32 would round away where it is all of a logarithm.
    using Total = std::conditional_t<kLog, double, float>;
    const auto term = [&](Index i) { return kLog && x(i) - top == 0 ? 0 : std::exp(x(i) - top); };
    const Total sum = Row::fold(0, size, Total{0}, Sum{}, term);
    if constexpr (kLog) {
      const Index ties = Row::fold(0, size, Index{0}, Sum{}, [&](Index i) { return x(i) == top; });
      const float log_sum = std::log1p(static_cast<float>(sum + (ties - 1)));
      if (writes) Row::share(0, size, [&](Index i) { y(i) = x(i) - top - log_sum; });
    } else {
      if (writes) Row::share(0, size, [&](Index i) { y(i) = term(i) / sum; });
    }
  });
}

// The first mean's rounding error is measured and taken out, so that a row far from zero keeps the
// digits of its spread.
template <int kTeam, bool kCenter>
void layer_norm(View<float, 3> result, View<const float, 3> source, View<const float, 1> scale,
                View<const float, 1> bias, float epsilon) {
  using Row = Team<kTeam>;
  const Index size = source.shape[1];
  const auto mean = [&](auto term) { return Row::fold(0, size, 0.0f, Sum{}, term) / size; };
  Row::for_each_line(source.lines(), [&](Index line, bool writes) {
    const auto x = source.line(line);
    const auto y = result.line(line);
    float rough = 0, rest = 0;
    if constexpr (kCenter) {
      rough = mean(x);
      rest = mean([&](Index i) { return x(i) - rough; });
    }
    const auto centered = [&](Index i) { return x(i) - rough - rest; };
    const float variance = mean([&](Index i) { return centered(i) * centered(i); });
    const float factor = 1 / std::sqrt(variance + epsilon);
    if (writes)
      Row::share(0, size, [&](Index i) { y(i) = centered(i) * factor * scale(i) + bias(i); });
  });
}

}  // namespace ferrule::cuda
