// The sum of overlapping windows. A task takes a stretch of one line of the result, and adds to it
// each tap that lands there in turn. So no two threads write the same memory, and the order of
// every sum is fixed. A FusedProgram may follow, whose operands come after the source.
#include "cpu/fusion/program.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"
#include "cpu/tensor/window.h"
#include "scalar/arithmetic.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kStretch = 4096;  // elements

struct Axis {
  int64_t size, places, width, stride, dilation, before;
  int64_t place_step, tap_step;  // in the source
};

// The pixels [first, end) of a line, which starts at `data`.
template <class T>
struct Stretch {
  T* data;
  int64_t first, end, channels;

  void add_line(const T* source, const Axis& axis) const {
    for (int64_t tap = 0; tap < axis.width; ++tap, source += axis.tap_step) {
      const int64_t origin = tap * axis.dilation - axis.before;
      const auto places_before = [&](int64_t pixel) {
        return positions_before(pixel - origin, axis.stride, axis.places);
      };
      for (int64_t place = places_before(first), last = places_before(end); place < last; ++place) {
        T* __restrict const pixel = data + (origin + place * axis.stride) * channels;
        const T* const terms = source + place * axis.place_step;
        if (channels == 1) {
          *pixel = scalar::add(*pixel, *terms);
          continue;
        }
        for (int64_t i = 0; i < channels; ++i) pixel[i] = scalar::add(pixel[i], terms[i]);
      }
    }
  }

  // The line's number is taken apart from the last of the `outer` axes back, down to the batch.
  void add(const T* source, std::span<const Axis> outer, const Axis& last, int64_t line,
           int64_t batch_step) const {
    if (outer.empty()) return add_line(source + line * batch_step, last);
    const Axis& axis = outer.back();
    const int64_t at = line % axis.size + axis.before;
    if (at < 0) return;
    for (int64_t place = std::min(at / axis.stride, axis.places - 1); place >= 0; --place) {
      const int64_t reach = at - place * axis.stride, tap = reach / axis.dilation;
      if (tap >= axis.width) break;
      if (tap * axis.dilation != reach) continue;
      add(source + place * axis.place_step + tap * axis.tap_step, outer.first(outer.size() - 1),
          last, line / axis.size, batch_step);
    }
  }
};

}  // namespace

Kernel make_overlap_add(Loader& loader, const Attributes& attributes) {
  std::shared_ptr<const FusedProgram> program;
  if (attributes.has("functions"))
    program = std::make_shared<const FusedProgram>(loader.catalog.routines(), attributes);
  return [program, strides = attributes.get<Dims>("strides"),
          dilations = attributes.get<Dims>("dilations")](const Signature& signature) {
    const Layout &result = signature.operands[0], &source = signature.operands[1];
    std::vector<Axis> outer;
    for (size_t i = 0, place = 1, tap = 1 + strides.size(); i < strides.size();
         ++i, ++place, ++tap) {
      outer.push_back({result.shape[place], source.shape[place], source.shape[tap], strides[i],
                       dilations[i], signature.parameters[i], source.strides[place],
                       source.strides[tap]});
    }
    const Axis last = outer.back();
    outer.pop_back();
    const int64_t channels = result.shape.back(), batch_step = source.strides[0];
    const int64_t pixels = std::min(ceil_div(kStretch, channels), last.size),
                  stretches = ceil_div(last.size, pixels);
    const int64_t items = result.count() / channels / last.size * stretches;
    const std::optional<FusedLoop> epilogue = plan_after(program, signature, 2);
    return with_native_type(result.dtype, [&]<class T>(T) {
      return Launch{
          [=](const Frame& frame) {
            frame.for_ranges(
                items, 60 + pixels * (4 + channels), [&](int64_t item, int64_t end, int thread) {
                  for (; item < end; ++item) {
                    const int64_t line = item / stretches, first = item % stretches * pixels;
                    const Stretch<T> stretch = {frame.operand<T>(0) + line * last.size * channels,
                                                first, std::min(first + pixels, last.size),
                                                channels};
                    std::fill(stretch.data + first * channels,
                              stretch.data + stretch.end * channels, T{0});
                    stretch.add(frame.operand<T>(1), outer, last, line, batch_step);
                    if (!epilogue) continue;
                    epilogue->run({frame.data[0], frame.data.subspan(2)}, frame.scratch(thread),
                                  {line * last.size + first, stretch.end - first, 0, channels});
                  }
                });
          },
          epilogue ? epilogue->scratch_bytes() : 0};
    });
  };
}

}  // namespace ferrule::cpu
