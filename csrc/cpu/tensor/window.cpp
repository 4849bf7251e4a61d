#include "cpu/tensor/window.h"

#include <algorithm>

namespace ferrule::cpu {

Window::Window(const Attributes& attributes, const Signature& signature, float fill)
    : skips_padding_(attributes.is_set("skips_padding")) {
  const Layout &result = signature.operands[0], &image = signature.operands[1];
  const Dims strides = attributes.get<Dims>("strides"),
             dilations = attributes.get<Dims>("dilations");
  const int64_t bytes = size_of(image.dtype);
  const Dims& parameters = signature.parameters;
  for (size_t i = 0; i < strides.size(); ++i) {
    axes_.push_back({result.shape[1 + i], parameters[i], strides[i], dilations[i],
                     parameters[strides.size() + i], image.shape[1 + i],
                     image.strides[1 + i] * bytes});
  }
  taps_ = checked_count(std::span(parameters).first(strides.size()));
  batch_step_ = image.strides[0] * bytes;
  places_ = result.count() / result.shape.back();
  int64_t step = axes_.back().step;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); step *= axis->size, ++axis) {
    is_pointwise_ &= axis->width == 1 && axis->stride == 1 && axis->before == 0 &&
                     axis->places == axis->size && axis->step == step;
  }
  is_pointwise_ &= batch_step_ == step;
  padding_.assign(std::max<int64_t>(image.shape.back(), 1), fill);
}

Reach Window::reach() const {
  const Axis& first = axes_.front();
  return {first.stride, first.before, (first.width - 1) * first.dilation + 1};
}

double Window::density(int64_t neighbours) const {
  double share = 1;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    double live = 0;
    for (int64_t tap = 0; tap < axis->width; ++tap) {
      const auto places_before = [&](int64_t pixel) {
        return positions_before(pixel + axis->before - tap * axis->dilation, axis->stride,
                                axis->places);
      };
      if (const int64_t inside = places_before(axis->size) - places_before(0); inside > 0)
        live += std::min(inside + neighbours - 1, axis->places);
    }
    share *= live / std::max<double>(static_cast<double>(axis->width) * axis->places, 1);
    neighbours = ceil_div(neighbours, axis->places);
  }
  return share;
}

Window Window::by_pixels() const {
  Window window = *this;
  Axis& last = window.axes_.back();
  const int64_t span = (last.places - 1) * last.stride + (last.width - 1) * last.dilation + 1;
  window.places_ = places_ / last.places * span;
  window.taps_ = taps_ / last.width;
  last.places = span;
  last.width = last.stride = last.dilation = 1;
  return window;
}

void Window::locate(const std::byte* image, int64_t place, int64_t count,
                    const void** pointers) const {
  if (is_pointwise_) {
    for (int64_t i = 0; i < count; ++i) pointers[i] = image + (place + i) * axes_.back().step;
    return;
  }
  const int64_t length = axes_.back().places;
  for (int64_t done = 0, run; done < count; done += run) {
    const int64_t first = (place + done) % length;
    run = std::min(count - done, length - first);
    locate_line(image, (place + done) / length, first, run, count, pointers + done);
  }
}

// A line is the places that differ only along the last axis.
void Window::locate_line(const std::byte* image, int64_t line, int64_t first, int64_t count,
                         int64_t table_stride, const void** pointers) const {
  const Axis& last = axes_.back();
  for (int64_t outer_tap = 0; outer_tap < taps_ / last.width; ++outer_tap) {
    int64_t offset = 0, tap = outer_tap, rest = line;
    bool inside = true;
    for (auto axis = axes_.rbegin() + 1; axis != axes_.rend();
         tap /= axis->width, rest /= axis->places, ++axis) {
      const int64_t at =
          rest % axis->places * axis->stride + tap % axis->width * axis->dilation - axis->before;
      inside = inside && 0 <= at && at < axis->size;
      if (inside) offset += at * axis->step;
    }
    offset += rest * batch_step_;
    for (int64_t inner_tap = 0; inner_tap < last.width; ++inner_tap, pointers += table_stride) {
      const int64_t start = first * last.stride + inner_tap * last.dilation - last.before;
      int64_t i = 0, end = inside ? count : 0;
      while (end > 0 && start + (end - 1) * last.stride >= last.size) --end;
      for (; i < end && start + i * last.stride < 0; ++i) pointers[i] = padding();
      if (i < end) {
        const std::byte* const pixel = image + offset + (start + i * last.stride) * last.step;
        const int64_t step = end - i > 1 ? last.stride * last.step : 0;
        for (int64_t at = 0; i < end; ++i, at += step) pointers[i] = pixel + at;
      }
      std::fill(pointers + i, pointers + count, padding());
    }
  }
}

}  // namespace ferrule::cpu
