// The right matrix of a product, in the panels that microkernels read.
#pragma once

#include <map>
#include <optional>

#include "cpu/micro/catalog.h"
#include "cpu/tensor/strided_iterator.h"
#include "runtime/kernel.h"

namespace ferrule::cpu {

// What the kernels of one model are loaded with.
struct Loader {
  Catalog catalog;
  bool allows_quick_methods;  // those that round otherwise than a plain sum, within error_bound.h
  int threads;
  WeightStore store = {};

  // What a microkernel has made of some packed weights, for the other kernels that have them too.
  std::map<std::pair<const std::byte*, const Microkernel*>, std::weak_ptr<const void>> derived = {};
};

// Plain matrices [..., segments, depth, columns] become [..., panels], each as `Microkernel`
// describes it. Bytes are made signed, and after each panel of them come its columns' int32 sums.
//
// Pairs are of bfloat16. What rounding takes from float32 weights is kept after all the panels,
// where no product reads it, so that they can be unpacked as they were.
struct PanelFormat {
  int64_t width, interleave = 1, depth_unit = 1;

  // That of a microkernel. A lone panel of floats is no wider than it need be.
  static PanelFormat of(const Microkernel& kernel, int64_t columns);

  DType stored_type(DType plain) const { return interleave == 2 ? DType::kBFloat16 : plain; }
  int64_t panel_bytes(const Layout& plain) const;
  int64_t plane_bytes(const Layout& plain) const;  // of all the panels
  int64_t bytes(const Layout& plain) const;

  // A piece of some matrices is given the `plane` of the whole.
  void pack(const Layout& plain, const std::byte* source, std::byte* packed, int threads,
            std::optional<int64_t> plane = {}) const;
  void unpack(const std::byte* packed, const Layout& plain, std::byte* target) const;
  void unpack_column(const std::byte* packed, const Layout& plain, int64_t column,
                     std::byte* target) const;  // of the first matrix, densely

  // Weights in this format, with their axes first put in `order` if one is given.
  Memory load(Weights& weights, Loader& loader, const Dims& order = {}) const;
};

// What makes a byte of this type signed, or unsigned, when it is xor-ed in. That shifts it by 128,
// which changes no difference if its zero point is treated alike.
constexpr uint8_t flip_to_signed(DType dtype) { return dtype == DType::kUInt8 ? 0x80 : 0; }
constexpr uint8_t flip_to_unsigned(DType dtype) { return dtype == DType::kInt8 ? 0x80 : 0; }

// Of float16 or bfloat16 numbers that lie side by side.
void widen(const Routines& routines, DType dtype, const std::byte* halves, int64_t count,
           float* floats);

// Where a planned product finds its panels.
class Panels {
 public:
  // The leading axes of `plain` broadcast to `matrices`. Without `packed`, the plain matrices are
  // the kernel's operand of this index, and each run packs them into its workspace.
  Panels(PanelFormat format, Layout plain, const Dims& matrices, const std::byte* packed,
         size_t operand = 0);

  // Has this operand, of int64, say which of the plain matrices each of the product's is.
  void choose_by(size_t operand) { chooser_ = operand; }

  // All of them, if they are packed already and all are used.
  std::span<const std::byte> constant() const;

  DType dtype() const { return format_.stored_type(plain_.dtype); }
  int64_t width() const { return format_.width; }
  int64_t count() const { return count_; }  // in one matrix
  int64_t panel_bytes() const { return panel_bytes_; }
  int64_t workspace_bytes() const {
    return packed_ ? 0 : round_up(format_.bytes(plain_), kAlignment);
  }

  // Packs them if need be.
  void prepare(const Frame& frame) const;

  // Among those of all the matrices.
  int64_t number(const Frame& frame, int64_t matrix, int64_t panel) const {
    if (chooser_ != 0) return frame.operand<int64_t>(chooser_)[matrix] * count_ + panel;
    return (matrix == 0 ? 0 : matrices_.offsets(matrix)[0] * count_) + panel;
  }

  template <class T>
  const T* at(const Frame& frame, int64_t matrix, int64_t panel) const {
    return reinterpret_cast<const T*>((packed_ ? packed_ : frame.workspace) +
                                      number(frame, matrix, panel) * panel_bytes_);
  }

 private:
  PanelFormat format_;
  Layout plain_;
  const std::byte* packed_;
  size_t operand_, chooser_ = 0;
  int64_t count_, panel_bytes_;
  StridedIterator matrices_;
};

}  // namespace ferrule::cpu
