// The discrete Fourier transform, computed in float64 for either type.
//
// A few signals go through the passes together, with their points interleaved, so that even the
// first pass fills its vectors. A length with a large prime factor becomes a convolution of a
// length that has none, by Bluestein's method.
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <optional>

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

using Complex = std::complex<double>;

constexpr int64_t kLargestRadix = 67;
constexpr int64_t kCachedPoints = 32 << 10;  // of the signals that go together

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

class Table {
 public:
  Table() = default;
  Table(int64_t size, auto entry) : memory_(allocate(saturating_multiply(size, sizeof(Complex)))) {
    for (int64_t i = 0; i < size; ++i) std::construct_at(&(*this)[i], entry(i));
  }

  Complex& operator[](int64_t i) const { return reinterpret_cast<Complex*>(memory_.get())[i]; }

 private:
  Memory memory_;
};

// A plane of real parts and one of imaginary parts, each [points, count].
struct Signals {
  double *data, *spare;
  int64_t count, plane;

  Complex get(int64_t point, int64_t signal) const {
    return {data[point * count + signal], data[plane + point * count + signal]};
  }
  void set(int64_t point, int64_t signal, Complex z) const {
    data[point * count + signal] = z.real(), data[plane + point * count + signal] = z.imag();
  }
  void clear(int64_t first, int64_t end) const {
    for (double* part : {data, data + plane})
      std::fill(part + first * count, part + end * count, 0);
  }
};

// None if a factor is too large.
std::optional<Dims> radices_of(int64_t length) {
  Dims radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t factor = 2; factor <= kLargestRadix; ++factor) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

// The forward transform of one length.
class Transform {
 public:
  Transform(const Routines& routines, int64_t length)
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

  int64_t room() const { return room_; }  // the points that each signal needs

  void apply(Signals& signals) const {
    if (room_ == length_) return take_passes(signals);
    const auto map = [&](int64_t points, auto function) {
      for (int64_t k = 0; k < points; ++k) {
        for (int64_t i = 0; i < signals.count; ++i)
          signals.set(k, i, function(k, signals.get(k, i)));
      }
    };
    map(length_, [&](int64_t k, Complex z) { return times(z, chirp_[k]); });
    signals.clear(length_, room_);
    take_passes(signals);
    map(room_, [&](int64_t k, Complex z) { return std::conj(times(z, response_[k])); });
    take_passes(signals);
    map(length_, [&](int64_t k, Complex z) { return times(std::conj(z), chirp_[k]); });
  }

 private:
  void take_passes(Signals& signals) const {
    for (int64_t stride = 1; const int64_t radix : radices_) {
      routines_.butterflies({signals.data, signals.spare, signals.plane, radix,
                             room_ / stride / radix, stride, signals.count,
                             reinterpret_cast<const double*>(&roots_[0])});
      std::swap(signals.data, signals.spare);
      stride *= radix;
    }
  }

  const Routines& routines_;
  int64_t length_, room_;
  Dims radices_;
  Table roots_, chirp_, response_;
};

// The inverse transform is the conjugate of that of the conjugate.
template <class T>
class Fourier {
 public:
  Fourier(const Routines& routines, const Signature& signature, bool inverse, bool onesided)
      : length_(signature.parameters[0]),
        transform_(routines, length_),
        result_(signature.operands[0]),
        source_(signature.operands[1]),
        inverse_(inverse),
        mirrors_(inverse && onesided),
        signals_(result_.shape[0] * result_.shape[2]),
        together_(std::clamp<int64_t>(kCachedPoints / transform_.room(), 1,
                                      std::min(routines.lanes / 2, signals_))),
        plane_(staggered<double>(transform_.room() * together_)) {}

  int64_t scratch_bytes() const { return 4 * plane_ * sizeof(double); }

  void operator()(const Frame& frame) const {
    frame.for_ranges(
        ceil_div(signals_, together_), 8 * plane_, [&](int64_t batch, int64_t end, int thread) {
          auto* const scratch = reinterpret_cast<double*>(frame.scratch(thread));
          for (int64_t first = batch * together_; batch < end; ++batch, first += together_) {
            Signals signals = {scratch, scratch + 2 * plane_, std::min(together_, signals_ - first),
                               plane_};
            for (int64_t i = 0; i < signals.count; ++i)
              load(frame.operand<T>(1) + start(source_, first + i), signals, i);
            transform_.apply(signals);
            for (int64_t i = 0; i < signals.count; ++i)
              store(signals, i, frame.operand<T>(0) + start(result_, first + i));
          }
        });
  }

 private:
  static int64_t start(const Layout& layout, int64_t signal) {
    return signal / layout.shape[2] * layout.strides[0] +
           signal % layout.shape[2] * layout.strides[2];
  }

  // The bins of a real signal's spectrum that are their own mirrors have no imaginary part.
  bool is_own_mirror(int64_t bin) const { return bin == 0 || 2 * bin == length_; }

  void load(const T* source, const Signals& signals, int64_t i) const {
    const int64_t needed = mirrors_ ? length_ / 2 + 1 : length_;
    const int64_t given = std::min(source_.shape[1], needed), step = source_.strides[1];
    const bool is_real = source_.shape[3] == 1;
    const double sign = inverse_ ? -1 : 1;
    for (int64_t k = 0; k < given; ++k, source += step)
      signals.set(k, i, {source[0], is_real ? 0 : sign * source[source_.strides[3]]});
    for (int64_t k = given; k < needed; ++k) signals.set(k, i, 0);
    for (int64_t k = 0; mirrors_ && k < needed; ++k) {
      const Complex z = signals.get(k, i);
      is_own_mirror(k) ? signals.set(k, i, z.real()) : signals.set(length_ - k, i, std::conj(z));
    }
  }

  void store(const Signals& signals, int64_t i, T* result) const {
    const double scale = inverse_ ? 1.0 / length_ : 1, signed_scale = inverse_ ? -scale : scale;
    const bool was_real = source_.shape[3] == 1;
    for (int64_t k = 0; k < result_.shape[1]; ++k, result += result_.strides[1]) {
      const Complex z = signals.get(k, i);
      result[0] = static_cast<T>(z.real() * scale);
      if (!mirrors_)
        result[1] = was_real && is_own_mirror(k) ? 0 : static_cast<T>(z.imag() * signed_scale);
    }
  }

  int64_t length_;
  Transform transform_;
  Layout result_, source_;
  bool inverse_, mirrors_;
  int64_t signals_, together_, plane_;
};

}  // namespace

Kernel make_fourier(Loader& loader, const Attributes& attributes) {
  return [&routines = loader.catalog.routines(), inverse = attributes.flag("inverse"),
          onesided = attributes.flag("onesided")](const Signature& signature) {
    const auto plan = [&]<class T>(T) {
      const Fourier<T> fourier(routines, signature, inverse, onesided);
      return Launch{fourier, fourier.scratch_bytes()};
    };
    return signature.operands[0].dtype == DType::kFloat32 ? plan(float{}) : plan(double{});
  };
}

}  // namespace ferrule::cpu
