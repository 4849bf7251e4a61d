#include "cpu/gemm/patches.h"

#include <cstring>

namespace ferrule::cpu {

Patches::Patches(const Routines& routines, const Attributes& attributes, const Signature& signature,
                 int64_t channels)
    : routines_(&routines),
      window_(attributes, signature, 0),
      channels_(channels),
      flip_(flip_to_unsigned(signature.operands[1].dtype)) {
  const Window::Axis& last = window_.axes().back();
  const int64_t room = last.size + last.before - (last.width - 1) * last.dilation;
  first_inside_ = ceil_div(std::max<int64_t>(last.before, 0), last.stride);
  end_inside_ = ceil_div(std::max<int64_t>(room, 0), last.stride);
}

void Patches::gather(const uint8_t* image, RowBlock block, uint8_t fill, uint8_t* rows,
                     int64_t stride) const {
  const int64_t length = window_.axes().back().places;
  int64_t line = block.row / length, first = block.row % length;
  image += block.matrix * channels_;
  for (int64_t done = 0, run; done < block.rows; done += run, ++line, first = 0) {
    run = std::min(block.rows - done, length - first);
    gather_line(image, line, first, first + run, {rows + done * stride, stride, fill});
  }
}

// A line is the places that differ only along the last axis.
void Patches::gather_line(const uint8_t* image, int64_t line, int64_t first, int64_t end,
                          Rows rows) const {
  const std::vector<Window::Axis>& axes = window_.axes();
  const int64_t width = axes.back().width, bytes = width * channels_;
  for (int64_t outer_tap = 0; outer_tap * width < window_.taps(); ++outer_tap, rows.data += bytes) {
    int64_t offset = 0, tap = outer_tap, rest = line;
    bool inside = true;
    for (auto axis = axes.rbegin() + 1; axis != axes.rend();
         tap /= axis->width, rest /= axis->places, ++axis) {
      const int64_t at =
          rest % axis->places * axis->stride + tap % axis->width * axis->dilation - axis->before;
      inside = inside && 0 <= at && at < axis->size;
      if (inside) offset += at * axis->step;
    }
    if (inside) {
      gather_taps(image + offset + rest * window_.batch_step(), first, end, rows);
    } else {
      for (int64_t i = 0; i < end - first; ++i)
        std::memset(rows.data + i * rows.stride, rows.fill, bytes);
    }
  }
}

// The taps along the last axis, from one line of pixels.
void Patches::gather_taps(const uint8_t* pixels, int64_t first, int64_t end, Rows rows) const {
  const Window::Axis& axis = window_.axes().back();
  const bool taps_run_on = axis.dilation * axis.step == channels_;
  // Taps [low, high) of `count` places.
  const auto copy = [&](int64_t place, int64_t count, int64_t low, int64_t high) {
    const int64_t together = taps_run_on ? high - low : 1;
    for (int64_t tap = low; tap < high; tap += together) {
      const int64_t at = place * axis.stride + tap * axis.dilation - axis.before;
      routines_->copy_bytes(
          {pixels + at * axis.step, axis.stride * axis.step, count}, together * channels_, flip_,
          rows.data + (place - first) * rows.stride + tap * channels_, rows.stride);
    }
  };
  for (int64_t place = first, count; place < end; place += count) {
    if (first_inside_ <= place && place < end_inside_) {
      count = std::min(end, end_inside_) - place;
      copy(place, count, 0, axis.width);
      continue;
    }
    const int64_t start = place * axis.stride - axis.before;
    const auto taps_before = [&](int64_t at) {
      return positions_before(at - start, axis.dilation, axis.width);
    };
    const int64_t low = taps_before(0), high = taps_before(axis.size);
    uint8_t* row = rows.data + (place - first) * rows.stride;
    if (low > 0) std::memset(row, rows.fill, low * channels_);
    if (high < axis.width)
      std::memset(row + high * channels_, rows.fill, (axis.width - high) * channels_);
    copy(place, count = 1, low, high);
  }
}

}  // namespace ferrule::cpu
