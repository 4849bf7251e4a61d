// A convolution whose filters are a window times the cosines or sines of a Fourier transform, as
// most exported spectrograms are. A fast transform gives a frame's outputs all at once.
//
// A weight is within 3u |h| of h cos θ, for its tap's window h and the unit roundoff u, and the
// transform is in float64. So with a = |x h|, an output errs by at most 3u Σ a. That is within 24
// times u S, where S = Σ a |cos θ| is the sum of its terms' magnitudes, if S is at least Σ a / 8.
// And
//
//     S ≥ Σ a cos² θ = (Σ a + Σ a cos 2θ) / 2,
//
// which is read from the transform of a, and likewise for sines. One complex transform takes x h as
// its real part and a as the other. An output that fails the test is summed from its own weights.
#include <cmath>

#include "cpu/fusion/program.h"
#include "cpu/kernels/fft.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

struct FilterBank {
  const Routines& routines;
  Fft fft;
  int64_t length, stride, cosines, sines;
  bool sines_first;
  double sine_scale;
  std::shared_ptr<const FusedProgram> program;
};

class FourierFilters {
 public:
  FourierFilters(std::shared_ptr<const FilterBank> bank, const Signature& signature)
      : bank_(std::move(bank)),
        filters_(signature.operands[kWeights].shape[0]),
        taps_(signature.operands[kWeights].shape[1]),
        frames_(signature.operands[kResult].count() / filters_),
        frames_in_signal_(signature.operands[kResult].shape.end()[-2]),
        signal_step_(signature.operands[kSignal].strides[0]),
        together_(bank_->routines.lanes / 2),
        plane_(staggered<double>(bank_->fft.room() * together_)),
        epilogue_(plan_after(bank_->program, signature, kOthers)) {
    if (taps_ > bank_->length || bank_->cosines + bank_->sines != filters_)
      throw std::invalid_argument("filters do not suit their transform");
  }

  int64_t scratch_bytes() const {
    return std::max<int64_t>(4 * plane_ * sizeof(double),
                             epilogue_ ? epilogue_->scratch_bytes() : 0);
  }

  void operator()(const Frame& frame) const {
    frame.for_ranges(ceil_div(frames_, together_), 4 * plane_,
                     [&](int64_t i, int64_t end, int thread) {
                       for (; i < end; ++i)
                         take_frames(frame, i * together_, frame.scratch(thread));
                     });
  }

 private:
  enum : size_t { kResult, kSignal, kWeights, kWindow, kOthers };
  static constexpr int64_t kMostTogether = 8;

  // Lanes that are left over take the last frame again.
  void take_frames(const Frame& frame, int64_t first, std::byte* scratch) const {
    const int64_t count = std::min(together_, frames_ - first);
    const float* starts[kMostTogether];
    float *cosines[kMostTogether], *sines[kMostTogether];
    for (int64_t lane = 0; lane < together_; ++lane) {
      const int64_t index = first + std::min(lane, count - 1);
      starts[lane] = frame.operand<float>(kSignal) + index / frames_in_signal_ * signal_step_ +
                     index % frames_in_signal_ * bank_->stride;
      float* const results = frame.operand<float>(kResult) + index * filters_;
      cosines[lane] = results + (bank_->sines_first ? bank_->sines : 0);
      sines[lane] = results + (bank_->sines_first ? 0 : bank_->cosines);
    }
    auto* const points = reinterpret_cast<double*>(scratch);
    FourierFrames frames = {starts, frame.operand<float>(kWindow), taps_, bank_->length, points,
                            plane_};
    double floors[kMostTogether];
    bank_->routines.window_frames(frames, floors);
    Signals signals = {points, points + 2 * plane_, together_, plane_};
    bank_->fft.apply(signals);
    frames.points = signals.data;
    bank_->routines.read_bins(frames, floors, {bank_->cosines, 0, cosines});
    bank_->routines.read_bins(frames, floors, {bank_->sines, bank_->sine_scale, sines});
    for (int64_t lane = 0; lane < count; ++lane)
      sum_unknown(frame, starts[lane], std::min(cosines[lane], sines[lane]));
    if (epilogue_)
      epilogue_->run({frame.data[kResult], frame.data.subspan(kOthers)}, scratch,
                     {first, count, 0, filters_});
  }

  void sum_unknown(const Frame& frame, const float* samples, float* results) const {
    for (int64_t filter = 0; filter < filters_; ++filter) {
      filter += bank_->routines.find_beyond(results + filter, filters_ - filter, 1, INFINITY);
      if (filter == filters_) return;
      results[filter] =
          bank_->routines.dot(samples, frame.operand<float>(kWeights) + filter * taps_, taps_);
    }
  }

  std::shared_ptr<const FilterBank> bank_;
  int64_t filters_, taps_, frames_, frames_in_signal_, signal_step_, together_, plane_;
  std::optional<FusedLoop> epilogue_;
};

}  // namespace

Kernel make_fourier_filters(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const auto number = [&](const char* name) { return attributes.get<int64_t>(name); };
  const auto [fewest, most] = std::minmax({number("cosines"), number("sines")});
  if (fewest < 0 || most < 1 || most > number("length"))
    throw std::invalid_argument("filters do not suit their transform");
  const auto bank = std::make_shared<const FilterBank>(
      FilterBank{routines, Fft(routines, number("length")), number("length"), number("stride"),
                 number("cosines"), number("sines"), attributes.flag("sines_first"),
                 attributes.get<double>("sine_scale"),
                 std::make_shared<const FusedProgram>(routines, attributes)});
  return [bank](const Signature& signature) {
    const FourierFilters filters(bank, signature);
    return Launch{filters, filters.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
