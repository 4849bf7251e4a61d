#include "cpu/gemm/tiling.h"

#include <array>

namespace ferrule::cpu {
namespace {

constexpr int64_t kMaxPoints = 64;
constexpr int64_t kOutside = -kMaxSize * 512;  // stays negative whatever offsets are added to it

// Turns `count` offsets into `size` times as many, for one more axis in front of theirs.
void extend(int64_t* offsets, int64_t count, int64_t size, const auto& offset_at) {
  for (int64_t i = size - 1; i >= 0; --i) {
    const int64_t added = offset_at(i);
    for (int64_t j = 0; j < count; ++j) offsets[i * count + j] = offsets[j] + added;
  }
}

}  // namespace

Tiling::Tiling(const Window& window, const Dims& outputs)
    : window_(window), tiles_(window.places()) {
  for (size_t i = outputs.size(); i-- > 0;) {
    Axis axis{window.axes()[i], outputs[i], 0};
    if (axis.outputs == 1) axis.dilation = 1;
    const int64_t reach = axis.outputs * axis.dilation;
    axis.tiles = axis.places / reach * axis.dilation + std::min(axis.places % reach, axis.dilation);
    tiles_ = tiles_ / axis.places * axis.tiles;
    points_ *= axis.outputs + axis.width - 1;
    outputs_ *= axis.outputs;
    axes_.push_back(axis);
  }
  if (points_ > kMaxPoints) throw std::logic_error("a tile has too many points");
}

void Tiling::locate(const std::byte* image, int64_t tile, const void** pixels,
                    int64_t* places) const {
  std::array<int64_t, kMaxPoints> offsets;
  offsets[0] = places[0] = 0;
  int64_t points = 1, outputs = 1, place_step = 1;
  for (const Axis& axis : axes_) {
    const int64_t along = tile % axis.tiles, seen = axis.outputs + axis.width - 1;
    const int64_t first =
        along / axis.dilation * axis.outputs * axis.dilation + along % axis.dilation;
    extend(offsets.data(), points, seen, [&](int64_t i) {
      const int64_t at = first * axis.stride + i * axis.dilation - axis.before;
      return 0 <= at && at < axis.size ? at * axis.step : kOutside;
    });
    extend(places, outputs, axis.outputs, [&](int64_t i) {
      const int64_t at = first + i * axis.dilation;
      return at < axis.places ? at * place_step : kOutside;
    });
    tile /= axis.tiles, points *= seen, outputs *= axis.outputs, place_step *= axis.places;
  }
  for (int64_t i = 0; i < points; ++i) {
    pixels[i] = offsets[i] < kOutside / 2 ? window_.padding()
                                          : image + tile * window_.batch_step() + offsets[i];
  }
  for (int64_t i = 0; i < outputs; ++i)
    places[i] = places[i] < 0 ? -1 : places[i] + tile * place_step;
}

}  // namespace ferrule::cpu
