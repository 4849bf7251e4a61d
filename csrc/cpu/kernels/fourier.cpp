// The discrete Fourier transform, computed in float64 for either type.
#include "cpu/kernels/fft.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kCachedPoints = 32 << 10;  // of the signals that go together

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
  Fft transform_;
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
