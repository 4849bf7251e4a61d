// The fast Fourier transform, in float64.
//
// A few signals go through the passes together, with their points interleaved, so that even the
// first pass fills its vectors. A length with a large prime factor becomes a convolution of a
// length that has none, by Bluestein's method.
#pragma once

#include <complex>

#include "cpu/micro/routines.h"
#include "runtime/memory.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {

using Complex = std::complex<double>;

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

// The forward transform of one length.
class Fft {
 public:
  Fft(const Routines& routines, int64_t length);

  int64_t room() const { return room_; }  // the points that each signal needs
  void apply(Signals& signals) const;

 private:
  class Table {
   public:
    Table() = default;
    Table(int64_t size, auto entry)
        : memory_(allocate(saturating_multiply(size, sizeof(Complex)))) {
      for (int64_t i = 0; i < size; ++i) std::construct_at(&(*this)[i], entry(i));
    }

    Complex& operator[](int64_t i) const { return reinterpret_cast<Complex*>(memory_.get())[i]; }

   private:
    Memory memory_;
  };

  void take_passes(Signals& signals) const;

  const Routines& routines_;
  int64_t length_, room_;
  Dims radices_;
  Table roots_, chirp_, response_;
};

}  // namespace ferrule::cpu
