// Weighted sums of slices, as resizing and sampling take them. For each point, the taps of all the
// axes are multiplied out into one list. The vectors then run along the slices, or if those are
// only a few elements long, a block of points goes through each of the outer matrices together.
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"
#include "runtime/faults.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kShortSlice = 4;
constexpr int64_t kBlockTerms = 1024, kMaxPoints = 256;  // of the lists that are made at once

class Blend {
 public:
  Blend(const Routines& routines, const Signature& signature)
      : routines_(routines),
        type_(signature.operands[1].dtype),
        outer_(signature.operands[0].shape[0]),
        points_(signature.operands[0].shape[1]),
        inner_(signature.operands[0].shape[2]),
        outer_step_(signature.operands[1].strides[0]) {
    const Layout& source = signature.operands[1];
    for (int axis = 1; axis + 1 < source.rank(); ++axis) {
      axes_.push_back(
          {source.shape[axis], source.strides[axis], signature.operands[2 * axis].shape[0]});
      terms_ = saturating_multiply(terms_, axes_.back().taps);
    }
    if (terms_ > kMaxSize / kMaxPoints) throw std::bad_alloc();
    block_ = std::clamp<int64_t>(kBlockTerms / std::max(terms_ + 1, inner_), 1, kMaxPoints);
    starts_ = layout_.add<int64_t>(block_ + 1);
    offsets_ = layout_.add<int64_t>(block_ * terms_ + 1);
    weights_ = layout_.add<float>(block_ * terms_ + 1);
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  // Neighbouring items have the same points, in a few of the outer matrices.
  void operator()(const Frame& frame) const {
    constexpr int64_t kTogether = 48;
    const int64_t blocks = ceil_div(points_, block_);
    const int64_t cycles =
        saturating_multiply(block_ * terms_ + 1, std::min(outer_, kTogether) * (2 + inner_ / 8));
    frame.for_ranges(
        ceil_div(outer_, kTogether) * blocks, cycles, [&](int64_t item, int64_t end, int thread) {
          for (; item < end; ++item) {
            const int64_t first = item % blocks * block_, count = std::min(block_, points_ - first);
            list_terms(frame, first, count, frame.scratch(thread));
            const int64_t start = item / blocks * kTogether;
            for (int64_t matrix = start; matrix < std::min(start + kTogether, outer_); ++matrix)
              sum_terms(frame, matrix, first, count, frame.scratch(thread));
          }
        });
  }

 private:
  struct Axis {
    int64_t size, step, taps;
  };

  void list_terms(const Frame& frame, int64_t first, int64_t count, std::byte* scratch) const {
    int64_t* const starts = starts_.in(scratch);
    starts[0] = 0;
    for (int64_t i = 0; i < count; ++i) {
      starts[i + 1] = starts[i] + list_point(frame, first + i, offsets_.in(scratch) + starts[i],
                                             weights_.in(scratch) + starts[i]);
    }
  }

  // Each tap of an axis adds a copy of the list so far. That of the first one comes last, in place.
  int64_t list_point(const Frame& frame, int64_t point, int64_t* offsets, float* weights) const {
    if (terms_ == 0) return 0;
    int64_t length = 1;
    offsets[0] = 0, weights[0] = 1;
    for (size_t a = 0; a < axes_.size(); ++a) {
      const auto [size, step, taps] = axes_[a];
      const int64_t* const indices = frame.operand<int64_t>(2 + 2 * a) + point;
      const float* const shares = frame.operand<float>(3 + 2 * a) + point;
      const auto add = [&](int64_t at, int64_t copy) {
        if (indices[at] >= size) throw index_out_of_range(indices[at], size);
        for (int64_t i = 0; i < length; ++i) {
          offsets[copy * length + i] = offsets[i] + indices[at] * step;
          weights[copy * length + i] = weights[i] * shares[at];
        }
      };
      int64_t present = 0, first = 0;
      for (int64_t at = 0; at < taps * points_; at += points_) {
        if (indices[at] < 0) continue;
        present == 0 ? void(first = at) : add(at, present);
        ++present;
      }
      if (present > 0) add(first, 0);
      length *= present;
    }
    return length;
  }

  void sum_terms(const Frame& frame, int64_t matrix, int64_t first, int64_t count,
                 std::byte* scratch) const {
    const int64_t *const starts = starts_.in(scratch), *const offsets = offsets_.in(scratch);
    const float* const weights = weights_.in(scratch);
    const std::byte* const source = frame.data[1] + matrix * outer_step_ * size_of(type_);
    float* result = frame.operand<float>(0) + (matrix * points_ + first) * inner_;
    const auto sum_short = [&]<int kInner>() {
      for (int64_t i = 0; i < count; ++i, result += kInner) {
        float sums[kInner] = {};
        for (int64_t term = starts[i]; term < starts[i + 1]; ++term) {
          const float* const slice = reinterpret_cast<const float*>(source) + offsets[term];
          for (int c = 0; c < kInner; ++c) sums[c] += slice[c] * weights[term];
        }
        std::copy_n(sums, kInner, result);
      }
    };
    switch (type_ == DType::kFloat32 ? inner_ : kShortSlice) {
      case 1:
        return sum_short.template operator()<1>();
      case 2:
        return sum_short.template operator()<2>();
      case 3:
        return sum_short.template operator()<3>();
    }
    for (int64_t i = 0; i < count; ++i, result += inner_) {
      routines_.blend(
          {source, type_, offsets + starts[i], weights + starts[i], starts[i + 1] - starts[i]},
          inner_, result);
    }
  }

  const Routines& routines_;
  DType type_;
  int64_t outer_, points_, inner_, outer_step_;
  std::vector<Axis> axes_;
  int64_t terms_ = 1, block_;
  ScratchLayout layout_;
  ScratchArray<int64_t> starts_, offsets_;
  ScratchArray<float> weights_;
};

}  // namespace

Kernel make_blend(Loader& loader, const Attributes&) {
  return [&routines = loader.catalog.routines()](const Signature& signature) {
    const Blend blend(routines, signature);
    return Launch{blend, blend.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
