// Gathering rows of codes into a thread's cache, as unsigned bytes.
//
// Bytes are copied for a small part of what multiplying them costs, so the integer kernels do not
// read them through pointers as the float ones do. A few rows at a time are gathered instead, which
// gives AMX the even stride that it needs, whatever the window and the depth.
#pragma once

#include "cpu/integer/routines.h"
#include "cpu/window.h"

namespace ferrule::cpu {

// What makes a code of this type unsigned when it is xor-ed in. That adds 128 to an int8, which
// changes no difference if its zero point is treated alike.
constexpr uint8_t flip_to_unsigned(DType dtype) { return dtype == DType::kInt8 ? 0x80 : 0; }

// A patch is what one place of a Window sees of some neighbouring channels: [taps, channels].
class Patches {
 public:
  Patches(const Loops& loops, const Attributes& attributes, const Signature& signature,
          int64_t channels);

  int64_t places() const { return window_.places(); }
  int64_t taps() const { return window_.taps(); }
  uint8_t flip() const { return flip_; }

  // Writes the patches of `count` places. `image` is at the first channel; padding gets `fill`.
  void gather(const uint8_t* image, uint8_t fill, int64_t place, int64_t count, uint8_t* rows,
              int64_t stride) const;

 private:
  struct Rows {
    uint8_t* data;
    int64_t stride;
    uint8_t fill;
  };

  void gather_line(const uint8_t* image, int64_t line, int64_t first, int64_t end, Rows rows) const;
  void gather_taps(const uint8_t* pixels, int64_t first, int64_t end, Rows rows) const;

  const Loops* loops_;
  Window window_;
  int64_t channels_;
  uint8_t flip_;
  int64_t first_inside_, end_inside_;  // the places in a line that see no padding along it
};

}  // namespace ferrule::cpu
