// A recurrent layer, which owns its loop over the steps.
//
// Directions and rows of the batch are independent, so threads take those through all the steps and
// never meet. Where there are too few of them, as there sooner are if the weights overflow a core's
// cache, the threads instead share each step's units, so that each keeps its part of the weights.
// The units are walked backwards in every other step: weights that do not quite fit the cache would
// else be gone just before each use.
#include <cstring>

#include "cpu/kernels/kernels.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kCachedBytes = 512 << 10;  // of weights, that one core can be counted on to keep
constexpr int64_t kWorthSharing = 3000;      // cycles of one step
constexpr int64_t kRowsToRepayFetching = 6;  // of each thread, if it cannot keep the weights

// A gating, and its gates' letters in the order that it takes them.
struct Pass {
  Gating gating;
  std::string_view gates;
};

std::vector<Pass> passes_of(const std::string& cell) {
  if (cell == "lstm") return {{Gating::kLstm, "ifco"}};
  if (cell == "gru") return {{Gating::kGru, "zrh"}};
  if (cell == "gru_reset_before") return {{Gating::kGruGates, "zr"}, {Gating::kGruCandidate, "h"}};
  return {{cell == "tanh" ? Gating::kTanh : Gating::kRelu, "h"}};
}

struct Layer {
  const Routines& routines;
  std::vector<Pass> passes;
  std::string order;
  bool has_memory, has_bias, starts_backward;
  Memory weights;  // [directions, gates, vectors, width, lanes]
};

// A part of one direction's work.
struct Share {
  int64_t direction, first_row, end_row, first_vector, end_vector;
};

class Recurrence {
 public:
  Recurrence(const Layer& layer, const Signature& signature)
      : layer_(layer),
        steps_(signature.operands[0].shape[0]),
        rows_(signature.operands[0].shape[1]),
        directions_(signature.operands[0].shape[2]),
        width_(signature.operands[0].shape[3]),
        vectors_(ceil_div(width_, layer.routines.lanes)),
        states_(1 + layer.has_memory),
        has_lengths_(signature.operands.size() > bias_operand() + layer.has_bias) {
    const int64_t bytes = gates() * width_ * width_ * sizeof(float);
    const int64_t parts = ceil_div(signature.threads, directions_);
    cycles_ = saturating_multiply(bytes / kAlignment, ceil_div(rows_, 2)) + 100;
    const int64_t enough_rows = parts * (bytes > kCachedBytes ? kRowsToRepayFetching : 1);
    shares_steps_ = parts > 1 && cycles_ >= kWorthSharing && rows_ < enough_rows;
    parts_ = std::min(parts, shares_steps_ ? vectors_ : rows_);
  }

  // For the reset states of a GRU that takes two passes.
  int64_t workspace_bytes() const { return layer_.passes.size() > 1 ? state_bytes() : 0; }

  void operator()(const Frame& frame) const {
    if (layer_.has_memory)
      std::memcpy(frame.data[2], frame.data[inputs_operand() + 2], state_bytes());
    const int64_t tasks = directions_ * parts_;
    if (shares_steps_) {
      for (int64_t step = 0; step < steps_; ++step) {
        for (const Pass& pass : layer_.passes) {
          parallel_for(frame.threads, tasks,
                       [&](int64_t task, int) { take(frame, pass, share(task), step); });
        }
      }
    } else {
      frame.for_ranges(tasks, saturating_multiply(cycles_ / parts_, steps_),
                       [&](int64_t task, int64_t end, int) {
                         for (; task < end; ++task) {
                           for (int64_t step = 0; step < steps_; ++step) {
                             for (const Pass& pass : layer_.passes)
                               take(frame, pass, share(task), step);
                           }
                         }
                       });
    }
    for (int64_t direction = 0; direction < directions_; ++direction) finish(frame, direction);
  }

 private:
  // Where a direction's rows are, and how far apart.
  struct Rows {
    float* data;
    int64_t stride;

    float* operator[](int64_t row) const { return data + row * stride; }
  };

  int64_t gates() const { return std::ssize(layer_.order); }
  int64_t state_bytes() const { return directions_ * rows_ * width_ * sizeof(float); }
  size_t inputs_operand() const { return 1 + states_; }
  size_t bias_operand() const { return inputs_operand() + 1 + states_; }

  Share share(int64_t task) const {
    const int64_t part = task % parts_, size = shares_steps_ ? vectors_ : rows_;
    const int64_t first = size * part / parts_, end = size * (part + 1) / parts_;
    return shares_steps_ ? Share{task / parts_, 0, rows_, first, end}
                         : Share{task / parts_, first, end, 0, vectors_};
  }

  int64_t time_of(int64_t direction, int64_t step) const {
    return layer_.starts_backward || direction > 0 ? steps_ - 1 - step : step;
  }

  bool is_live(const Frame& frame, int64_t row, int64_t time) const {
    return !has_lengths_ || time < frame.operand<int64_t>(frame.data.size() - 1)[row];
  }

  Rows state(std::byte* all, int64_t direction) const {
    return {reinterpret_cast<float*>(all) + direction * rows_ * width_, width_};
  }

  // After a step; the one before the first gives the initial state.
  Rows hidden(const Frame& frame, int64_t direction, int64_t step) const {
    if (step < 0) return state(frame.data[inputs_operand() + 1], direction);
    const int64_t stride = directions_ * width_;
    return {
        frame.operand<float>(0) + time_of(direction, step) * rows_ * stride + direction * width_,
        stride};
  }

  // A row beyond its length passes its state on, and `finish` then clears that output.
  void take(const Frame& frame, const Pass& pass, const Share& share, int64_t step) const {
    const int64_t direction = share.direction, time = time_of(direction, step);
    const int64_t lanes = layer_.routines.lanes, input_stride = directions_ * gates() * width_;
    const Rows previous = hidden(frame, direction, step - 1), next = hidden(frame, direction, step);
    const Rows memory = layer_.has_memory || workspace_bytes() > 0
                            ? state(layer_.has_memory ? frame.data[2] : frame.workspace, direction)
                            : next;
    for (int64_t row = share.first_row, end; row < share.end_row; row = end) {
      if (end = row + 1; !is_live(frame, row, time)) {
        const int64_t first = share.first_vector * lanes;
        std::copy(previous[row] + first, previous[row] + std::min(share.end_vector * lanes, width_),
                  next[row] + first);
        continue;
      }
      while (end < share.end_row && is_live(frame, end, time)) ++end;
      RecurrentStep work = {
          .rows = end - row,
          .width = width_,
          .first_vector = share.first_vector,
          .end_vector = share.end_vector,
          .backwards = step % 2 == 1,
          .weights = {},
          .inputs = {},
          .input_stride = input_stride,
          .previous = previous[row],
          .next = next[row],
          .previous_stride = previous.stride,
          .next_stride = next.stride,
          .memory = memory[row],
          .candidate_bias = layer_.has_bias
                                ? frame.operand<float>(bias_operand()) + direction * width_
                                : nullptr};
      for (size_t i = 0; i < pass.gates.size(); ++i) {
        const int64_t gate = direction * gates() + layer_.order.find(pass.gates[i]);
        work.weights[i] =
            reinterpret_cast<const float*>(layer_.weights.get()) + gate * vectors_ * width_ * lanes;
        work.inputs[i] = frame.operand<float>(inputs_operand()) +
                         (time * rows_ + row) * input_stride + gate * width_;
      }
      layer_.routines.recur(pass.gating, work);
    }
  }

  void finish(const Frame& frame, int64_t direction) const {
    const Rows last = hidden(frame, direction, steps_ - 1),
               result = state(frame.data[1], direction);
    for (int64_t row = 0; row < rows_; ++row) {
      std::copy_n(last[row], width_, result[row]);
      for (int64_t step = 0; has_lengths_ && step < steps_; ++step) {
        if (!is_live(frame, row, time_of(direction, step)))
          std::fill_n(hidden(frame, direction, step)[row], width_, 0);
      }
    }
  }

  const Layer& layer_;
  int64_t steps_, rows_, directions_, width_, vectors_, states_;
  bool has_lengths_, shares_steps_;
  int64_t cycles_, parts_;  // of one step of a direction, and into which that is cut
};

}  // namespace

Kernel make_recurrent(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const auto cell = attributes.get<std::string>("cell");
  const auto layer = std::make_shared<const Layer>(
      Layer{routines, passes_of(cell), attributes.get<std::string>("order"), cell == "lstm",
            cell.starts_with("gru"), attributes.get<std::string>("direction") == "reverse",
            PanelFormat{routines.lanes}.load(*attributes.get<std::shared_ptr<Weights>>("weights"),
                                             loader)});
  return [layer](const Signature& signature) {
    const Recurrence recurrence(*layer, signature);
    return Launch{.run = recurrence, .workspace_bytes = recurrence.workspace_bytes()};
  };
}

}  // namespace ferrule::cpu
