// Kernels that sort: top-k and non-maximum suppression.
#include <cmath>
#include <span>

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"
#include "scalar/selection.h"

namespace ferrule::cpu {
namespace {

using scalar::Box, scalar::Ranked, scalar::sort_key;

void sort_least(std::span<Ranked> items, int64_t k) {
  constexpr int64_t kHeapAdvantage = 16;  // a small heap turns most items away in one comparison
  if (k * kHeapAdvantage < std::ssize(items))
    return std::partial_sort(items.begin(), items.begin() + k, items.end());
  std::nth_element(items.begin(), items.begin() + k, items.end());
  std::sort(items.begin(), items.begin() + k);
}

// Boxes in the order of their left sides, so that only those near a box are compared with it.
class Sweep {
 public:
  Sweep(Box* room, float most_overlap) : begin_(room), end_(room), most_overlap_(most_overlap) {}

  bool hides(const Box& box) const {
    const auto overlaps = [&](const Box& other) { return box.overlap(other) > most_overlap_; };
    if (most_overlap_ < 0) return std::any_of(begin_, end_, overlaps);  // however far apart
    const Box* other = std::partition_point(
        begin_, end_, [&](const Box& x) { return box.left() - x.left() > widest_; });
    for (; other != end_ && other->left() < box.right(); ++other) {
      if (box.shares_rows(*other) && overlaps(*other)) return true;
    }
    return false;
  }

  void add(const Box& box) {
    if (std::isnan(box.left())) return;  // it hides nothing, and has no place in the order
    Box* const place =
        std::partition_point(begin_, end_, [&](const Box& x) { return x.left() <= box.left(); });
    std::copy_backward(place, end_, end_ + 1);
    *place = box, ++end_;
    widest_ = std::max(widest_, box.right() - box.left());
  }

 private:
  Box *begin_, *end_;
  float most_overlap_, widest_ = 0;
};

// The scratch has room for a `Ranked` and a `Box` for each score.
void suppress(const float* boxes, std::span<const float> scores, float most_overlap, float floor,
              Ranked* scratch, std::span<int64_t> result) {
  Sweep sweep(reinterpret_cast<Box*>(scratch + scores.size()), most_overlap);
  Ranked* end = scratch;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > floor) *end++ = {~sort_key(scores[i]), i};
  }
  std::sort(scratch, end);
  auto taken = result.begin();
  for (const Ranked* candidate = scratch; candidate != end && taken != result.end(); ++candidate) {
    const Box box(boxes + 4 * candidate->index);
    if (sweep.hides(box)) continue;
    sweep.add(box);
    *taken++ = candidate->index;
  }
  std::fill(taken, result.end(), -1);
}

}  // namespace

Kernel make_top_k(Loader&, const Attributes& attributes) {
  return [flip = attributes.flag("largest") ? ~uint64_t{0} : 0](const Signature& signature) {
    const Layout& source = signature.operands[2];
    const int64_t outer = source.shape[0], size = source.shape[1], inner = source.shape[2],
                  k = signature.operands[0].shape[1];
    return with_native_type(source.dtype, [&]<class T>(T) {
      const auto run = [=](const Frame& frame) {
        frame.for_ranges(
            outer * inner, 4 * size + 50 * k, [&](int64_t begin, int64_t end, int thread) {
              const std::span items(reinterpret_cast<Ranked*>(frame.scratch(thread)), size);
              for (int64_t line = begin; line < end; ++line) {
                const T* values = frame.operand<T>(2) + line / inner * size * inner + line % inner;
                for (int64_t i = 0; i < size; ++i)
                  items[i] = {sort_key(values[i * inner]) ^ flip, i};
                sort_least(items, k);
                for (int64_t i = 0, at = line / inner * k * inner + line % inner; i < k;
                     ++i, at += inner) {
                  frame.operand<T>(0)[at] = values[items[i].index * inner];
                  frame.operand<int64_t>(1)[at] = items[i].index;
                }
              }
            });
      };
      return Launch{run, size * static_cast<int64_t>(sizeof(Ranked))};
    });
  };
}

Kernel make_suppress(Loader&, const Attributes&) {
  return [](const Signature& signature) {
    const Dims& shape = signature.operands[2].shape;
    const int64_t images = shape[0], classes = shape[1], boxes = shape[2],
                  limit = signature.operands[0].shape[2];
    const auto run = [=](const Frame& frame) {
      frame.for_ranges(images * classes, 100 * boxes, [&](int64_t begin, int64_t end, int thread) {
        for (int64_t item = begin; item < end; ++item) {
          suppress(frame.operand<float>(1) + item / classes * boxes * 4,
                   std::span(frame.operand<float>(2) + item * boxes, boxes),
                   *frame.operand<float>(3), *frame.operand<float>(4),
                   reinterpret_cast<Ranked*>(frame.scratch(thread)),
                   std::span(frame.operand<int64_t>(0) + item * limit, limit));
        }
      });
    };
    return Launch{run, boxes * static_cast<int64_t>(sizeof(Ranked) + sizeof(Box))};
  };
}

}  // namespace ferrule::cpu
