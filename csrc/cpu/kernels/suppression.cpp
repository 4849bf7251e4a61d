// Greedy non-maximum suppression. The boxes that are taken are kept in upright strips, by their
// left sides, so that a candidate is compared only with those near it, a vector at a time.
#include <array>
#include <cmath>

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"
#include "scalar/selection.h"

namespace ferrule::cpu {
namespace {

using scalar::Box, scalar::Ranked, scalar::sort_key;

constexpr int64_t kSides = 4, kMaxStrips = 64, kBoxesInStrip = 192;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Taken {
 public:
  // `room` holds the sides of all the candidates.
  Taken(const Routines& routines, const float* boxes, std::span<const Ranked> candidates,
        int64_t limit, float* room)
      : routines_(routines), room_(room), stride_(std::ssize(candidates)) {
    const auto left_of = [&](Ranked candidate) {
      return Box(boxes + kSides * candidate.index).left();
    };
    double last = -kInfinity;
    for (const Ranked& candidate : candidates) {
      if (const double left = left_of(candidate); std::isfinite(left))
        first_ = std::min(first_, left), last = std::max(last, left);
    }
    count_ = std::clamp<int64_t>(std::min(stride_, limit) / kBoxesInStrip, 1, kMaxStrips);
    scale_ = last > first_ ? count_ / (last - first_) : 0;
    for (const Ranked& candidate : candidates) ++strips_[strip_at(left_of(candidate))].end;
    for (int64_t start = 0; Strip& strip : strips_)
      strip.start = start, start += std::exchange(strip.end, start);
  }

  // Takes a box unless it overlaps one that is taken by more than `most`.
  bool take(const Box& box, float most) {
    const float sides[] = {box.top(), box.left(), box.bottom(), box.right()};
    // A NaN hides nothing, and nothing hides it.
    if (std::ranges::any_of(sides, scalar::is_nan<float>)) return true;
    const bool any_distance = most < 0;
    for (int64_t i = any_distance ? count_ - 1 : strip_at(box.right()); i >= 0; --i) {
      const auto [start, end, reach] = strips_[i];
      if ((any_distance || reach > box.left()) &&
          routines_.overlaps_any(sides, room_ + start, stride_, end - start, most))
        return false;
    }
    Strip& own = strips_[strip_at(box.left())];
    for (int64_t side = 0; side < kSides; ++side) room_[side * stride_ + own.end] = sides[side];
    ++own.end, own.reach = std::max(own.reach, box.right());
    return true;
  }

 private:
  struct Strip {
    int64_t start = 0, end = 0;
    float reach = -kInfinity;  // the furthest right side
  };

  int64_t strip_at(float x) const {
    const double at = (x - first_) * scale_;
    return at > 0 ? static_cast<int64_t>(std::min<double>(at, count_ - 1)) : 0;
  }

  const Routines& routines_;
  float* room_;
  int64_t stride_, count_;
  double first_ = kInfinity, scale_;
  std::array<Strip, kMaxStrips> strips_;
};

}  // namespace

Kernel make_suppress(Loader& loader, const Attributes&) {
  return [&routines = loader.catalog.routines()](const Signature& signature) {
    const Dims& shape = signature.operands[2].shape;
    const int64_t images = shape[0], classes = shape[1], count = shape[2],
                  limit = signature.operands[0].shape[2];
    ScratchLayout layout;
    const auto ranks = layout.add<Ranked>(count);
    const auto sides = layout.add<float>(kSides * count);
    const auto suppress = [=, &routines](const Frame& frame, int64_t item, std::byte* scratch) {
      const float* const boxes = frame.operand<float>(1) + item / classes * count * kSides;
      const float* const scores = frame.operand<float>(2) + item * count;
      const float most = *frame.operand<float>(3), floor = *frame.operand<float>(4);
      Ranked* end = ranks.in(scratch);
      for (int64_t i = 0; i < count; ++i) {
        if (scores[i] > floor) *end++ = {~sort_key(scores[i]), i};
      }
      const std::span candidates(ranks.in(scratch), end);
      std::sort(candidates.begin(), candidates.end());
      Taken taken(routines, boxes, candidates, limit, sides.in(scratch));
      int64_t *result = frame.operand<int64_t>(0) + item * limit, *const full = result + limit;
      for (auto next = candidates.begin(); next != candidates.end() && result != full; ++next) {
        if (taken.take(Box(boxes + kSides * next->index), most)) *result++ = next->index;
      }
      std::fill(result, full, -1);
    };
    const auto run = [=](const Frame& frame) {
      frame.for_ranges(images * classes, 100 * count, [&](int64_t item, int64_t end, int thread) {
        for (; item < end; ++item) suppress(frame, item, frame.scratch(thread));
      });
    };
    return Launch{run, layout.bytes()};
  };
}

}  // namespace ferrule::cpu
