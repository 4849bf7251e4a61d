#include "cpu/kernels/fft.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

namespace ferrule::cpu {
namespace {

constexpr int64_t kLargestRadix = 67;

// exp(-2πi k / n), from an angle of the first octant, so that the symmetries are exact.
Complex root_of_unity(int64_t k, int64_t n) {
  if (2 * k > n) return std::conj(root_of_unity(n - k, n));
  const auto angle = [n](int64_t eighths) { return std::numbers::pi / 4 * eighths / n; };
  if (8 * k <= n) return {std::cos(angle(8 * k)), -std::sin(angle(8 * k))};
  if (8 * k <= 3 * n) return {std::sin(angle(2 * n - 8 * k)), -std::cos(angle(2 * n - 8 * k))};
  return {-std::cos(angle(4 * n - 8 * k)), -std::sin(angle(4 * n - 8 * k))};
}

// With no product that saves an infinity from becoming NaN, which would take a call.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// None if a factor is too large.
std::optional<Dims> radices_of(int64_t length) {
  Dims radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t factor = 2; factor <= kLargestRadix; ++factor) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

}  // namespace

Fft::Fft(const Routines& routines, int64_t length)
    : routines_(routines),
      length_(length),
      room_(radices_of(length) ? length : std::bit_ceil(static_cast<uint64_t>(2 * length - 1))),
      radices_(*radices_of(room_)),
      roots_(room_, [&](int64_t k) { return root_of_unity(k, room_); }) {
  if (room_ == length_) return;
  chirp_ = Table(length, [&, square = int64_t{0}](int64_t k) mutable {
    return root_of_unity(std::exchange(square, (square + 2 * k + 1) % (2 * length)), 2 * length);
  });
  const Memory memory = allocate(4 * room_ * sizeof(double));
  auto* const data = reinterpret_cast<double*>(memory.get());
  Signals filter = {data, data + 2 * room_, 1, room_};
  filter.clear(0, room_);
  for (int64_t k = 0; k < length; ++k) {
    for (const int64_t at : {k, (room_ - k) % room_}) filter.set(at, 0, std::conj(chirp_[k]));
  }
  take_passes(filter);
  response_ =
      Table(room_, [&](int64_t k) { return filter.get(k, 0) / static_cast<double>(room_); });
}

void Fft::apply(Signals& signals) const {
  if (room_ == length_) return take_passes(signals);
  const auto map = [&](int64_t points, auto function) {
    for (int64_t k = 0; k < points; ++k) {
      for (int64_t i = 0; i < signals.count; ++i) signals.set(k, i, function(k, signals.get(k, i)));
    }
  };
  map(length_, [&](int64_t k, Complex z) { return times(z, chirp_[k]); });
  signals.clear(length_, room_);
  take_passes(signals);
  map(room_, [&](int64_t k, Complex z) { return std::conj(times(z, response_[k])); });
  take_passes(signals);
  map(length_, [&](int64_t k, Complex z) { return times(std::conj(z), chirp_[k]); });
}

void Fft::take_passes(Signals& signals) const {
  for (int64_t stride = 1; const int64_t radix : radices_) {
    routines_.butterflies({signals.data, signals.spare, signals.plane, radix,
                           room_ / stride / radix, stride, signals.count,
                           reinterpret_cast<const double*>(&roots_[0])});
    std::swap(signals.data, signals.spare);
    stride *= radix;
  }
}

}  // namespace ferrule::cpu
