// The sum of overlapping windows. Each pixel of the result gathers the taps that land on it, so no
// two threads write the same memory and the order of every sum is fixed.
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"
#include "scalar/arithmetic.h"

namespace ferrule::cpu {
namespace {

struct Axis {
  int64_t size, places, width, stride, dilation, before;
  int64_t place_step, tap_step;  // in the source
};

// Adds what lands on a pixel. Its number is taken apart from the last axis back, down to the batch.
template <class T>
void add_taps(T* __restrict result, const T* source, int64_t channels, std::span<const Axis> axes,
              int64_t pixel, int64_t batch_step) {
  if (axes.empty()) {
    source += pixel * batch_step;
    for (int64_t i = 0; i < channels; ++i) result[i] = scalar::add(result[i], source[i]);
    return;
  }
  const Axis& axis = axes.back();
  const int64_t at = pixel % axis.size + axis.before;
  if (at < 0) return;
  for (int64_t place = std::min(at / axis.stride, axis.places - 1); place >= 0; --place) {
    const int64_t reach = at - place * axis.stride, tap = reach / axis.dilation;
    if (tap >= axis.width) break;
    if (tap * axis.dilation != reach) continue;
    add_taps(result, source + place * axis.place_step + tap * axis.tap_step, channels,
             axes.first(axes.size() - 1), pixel / axis.size, batch_step);
  }
}

}  // namespace

Kernel make_overlap_add(Loader&, const Attributes& attributes) {
  return [strides = attributes.get<Dims>("strides"),
          dilations = attributes.get<Dims>("dilations")](const Signature& signature) {
    const Layout &result = signature.operands[0], &source = signature.operands[1];
    std::vector<Axis> axes;
    for (size_t i = 0, place = 1, tap = 1 + strides.size(); i < strides.size();
         ++i, ++place, ++tap) {
      axes.push_back({result.shape[place], source.shape[place], source.shape[tap], strides[i],
                      dilations[i], signature.parameters[i], source.strides[place],
                      source.strides[tap]});
    }
    const int64_t channels = result.shape.back(), pixels = result.count() / channels,
                  batch_step = source.strides[0];
    return with_native_type(result.dtype, [&]<class T>(T) {
      return Launch{[=](const Frame& frame) {
        frame.for_ranges(pixels, 60 + channels, [&](int64_t begin, int64_t end, int) {
          for (int64_t pixel = begin; pixel < end; ++pixel) {
            T* target = frame.operand<T>(0) + pixel * channels;
            std::fill_n(target, channels, T{0});
            add_taps<T>(target, frame.operand<T>(1), channels, axes, pixel, batch_step);
          }
        });
      }};
    });
  };
}

}  // namespace ferrule::cpu
