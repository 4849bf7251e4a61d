// Depth-first fusion: several layers as one kernel, each the only reader of the one before.
//
// A wide image between two cheap layers takes longer to write and read again than to compute. So a
// thread takes a range of the last layer's lines, and pulls them through the layers a band at a
// time. The images in between exist only as a few lines in its scratch memory. Where ranges meet,
// both threads compute the lines that a window shares. If that would cost more than it saves, as on
// small images, the layers run one after the other.
#include <array>
#include <cstring>

#include "cpu/kernels/layer.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr size_t kMaxLayers = 4, kMaxOperands = 40;
constexpr int64_t kBandPlaces = 96;  // of the last layer: enough to repay loading its weights
constexpr int64_t kCachedBytes = 100 << 10;    // an image that is no larger costs little to pass on
constexpr int64_t kMaxHeldBytes = 1024 << 10;  // in a thread's bands
constexpr int64_t kTrafficCost = 30;  // in multiply-adds, for each element that is passed on
constexpr int kUsualRanges = 2;

struct Stage {
  Layer layer;
  size_t first_operand, operands;
  int64_t lines, line_places, line_bytes;  // of one image of its result
  int64_t capacity = 0;                    // the lines that a thread holds
  ScratchArray<std::byte> band = {};
};

class DepthFirst {
 public:
  // A stage whose result is empty has no layer.
  DepthFirst(std::vector<Stage> stages, int64_t images, int threads)
      : stages_(std::move(stages)), images_(images) {
    if (std::ranges::any_of(stages_, [](const Stage& stage) { return !stage.layer.part; })) return;
    band_ = ceil_div(kBandPlaces, stages_.back().line_places);
    int64_t needed = band_;
    for (size_t i = stages_.size() - 1; i > 0; --i) {
      const Reach& reader = stages_[i].layer.reach;
      needed =
          std::min(saturating_add(saturating_multiply(needed - 1, reader.stride), reader.extent),
                   stages_[i - 1].lines);
      // With room to spare, the lines that two bands share are moved less often.
      stages_[i - 1].capacity = needed * (reader.extent > reader.stride ? 2 : 1);
    }
    for (Stage& stage : stages_)
      stage.band = layout_.add<std::byte>(stage.capacity * stage.line_bytes);
    // Only whether to take bands may depend on the threads, and not how sums are rounded.
    is_plain_ = layout_.bytes() <= kMaxHeldBytes && gain(kUsualRanges) > 0;
    const int64_t ranges = std::min<int64_t>(threads, images_ * stages_.back().lines);
    if (is_plain_ && gain(ranges) > 0) ranges_ = ranges;
  }

  Launch launch() && {
    Launch whole = {.run = {}, .method = ranges_ > 0 ? "depth_first" : "in_turn"};
    for (const Stage& stage : stages_) {
      whole.scratch_bytes = std::max(whole.scratch_bytes, launch_of(stage).scratch_bytes);
      whole.workspace_bytes = std::max(whole.workspace_bytes, launch_of(stage).workspace_bytes);
    }
    if (ranges_ > 0) whole.scratch_bytes += layout_.bytes();
    whole.run = std::move(*this);
    return whole;
  }

  void operator()(const Frame& frame) const {
    if (ranges_ == 0) return run_in_turn(frame);
    const int64_t lines = stages_.back().lines, total = images_ * lines;
    const int64_t tasks = std::min(round_up(ceil_div(total, band_), ranges_), total);
    // A thread's own tasks follow one another, so it keeps the lines that they share.
    std::vector<Bands> kept(frame.threads);
    parallel_for(frame.threads, tasks, [&](int64_t task, int thread) {
      Bands& bands = kept[thread];
      if (task == 0 || task != bands.next_task) bands = empty_bands(frame.scratch(thread));
      bands.next_task = task + 1;
      const int64_t end = total * (task + 1) / tasks;
      for (int64_t line = total * task / tasks, count; line < end; line += count) {
        count = std::min(end - line, lines - line % lines);
        compute(frame, bands, stages_.size() - 1, line, line + count);
      }
    });
  }

 private:
  using Addresses = std::array<std::byte*, kMaxOperands>;

  // The lines of a stage's result that a thread holds. Lines are numbered through the whole batch.
  struct Band {
    std::byte* data;
    int64_t first, end;
  };

  struct alignas(kAlignment) Bands {
    std::array<Band, kMaxLayers> held;
    std::byte* scratch;  // for the layers
    int64_t next_task;
  };

  const Launch& launch_of(const Stage& stage) const {
    return is_plain_ ? stage.layer.plain : stage.layer.quickest;
  }

  // What bands save, in multiply-adds.
  double gain(int64_t ranges) const {
    double saved = 0, shared = 0;  // the lines that are computed twice where two ranges meet
    const int64_t total = images_ * stages_.back().lines;
    const double longest = static_cast<double>(round_up(total, ranges)) / total;  // beside the mean
    for (size_t i = stages_.size(); i-- > 0;) {
      const Layer& layer = stages_[i].layer;
      const double lines = images_ * stages_[i].lines, bytes = lines * stages_[i].line_bytes;
      if (stages_[i].capacity > 0 && bytes > kCachedBytes)
        saved += bytes / sizeof(float) * kTrafficCost;
      saved -= layer.cost * (longest + shared * (ranges - 1) / lines) - layer.quickest_cost;
      shared = std::max((shared - 1) * layer.reach.stride + layer.reach.extent, 0.0);
    }
    return saved;
  }

  Bands empty_bands(std::byte* scratch) const {
    Bands bands = {{}, scratch + layout_.bytes(), 0};
    for (size_t i = 0; i < stages_.size(); ++i) bands.held[i].data = stages_[i].band.in(scratch);
    return bands;
  }

  Addresses addresses_of(const Frame& frame, size_t index) const {
    Addresses addresses = {frame.data[index]};
    std::ranges::copy(frame.data.subspan(stages_[index].first_operand, stages_[index].operands),
                      addresses.begin() + 1);
    return addresses;
  }

  Frame frame_of(Frame frame, size_t index, const Addresses& addresses) const {
    frame.data = std::span(addresses).first(1 + stages_[index].operands);
    return frame;
  }

  void run_in_turn(const Frame& frame) const {
    for (size_t i = 0; i < stages_.size(); ++i) {
      if (const Launch& launch = launch_of(stages_[i]); launch.run)
        launch.run(frame_of(frame, i, addresses_of(frame, i)));
    }
  }

  // Where a stage's result would start, if a band were in its place.
  std::byte* origin_of(const Bands& bands, size_t index) const {
    const Band& band = bands.held[index];
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(band.data) -
                                        band.first * stages_[index].line_bytes);
  }

  // Lines of one image.
  void compute(const Frame& frame, Bands& bands, size_t index, int64_t first, int64_t end) const {
    const Stage& stage = stages_[index];
    Addresses addresses = addresses_of(frame, index);
    if (index > 0) {
      const Reach& reach = stage.layer.reach;
      const int64_t image = first / stage.lines, size = stages_[index - 1].lines;
      const auto seen = [&](int64_t line, int64_t offset) {
        const int64_t at = (line - image * stage.lines) * reach.stride - reach.before + offset;
        return image * size + std::clamp<int64_t>(at, 0, size);
      };
      hold(frame, bands, index - 1, seen(first, 0), seen(end - 1, reach.extent));
      addresses[1] = origin_of(bands, index - 1);
    }
    if (stage.capacity > 0) addresses[0] = origin_of(bands, index);
    stage.layer.part(frame_of(frame, index, addresses), first * stage.line_places,
                     (end - first) * stage.line_places, bands.scratch);
  }

  // Neither end is less than in the call before, with the same `bands`.
  void hold(const Frame& frame, Bands& bands, size_t index, int64_t first, int64_t end) const {
    Band& band = bands.held[index];
    const int64_t line_bytes = stages_[index].line_bytes;
    if (first >= band.end) {
      band.first = band.end = first;
    } else if (end - band.first > stages_[index].capacity) {
      std::memmove(band.data, band.data + (first - band.first) * line_bytes,
                   (band.end - first) * line_bytes);
      band.first = first;
    }
    if (band.end < end) compute(frame, bands, index, std::exchange(band.end, end), end);
  }

  std::vector<Stage> stages_;
  ScratchLayout layout_;
  int64_t images_, band_ = 0;
  int64_t ranges_ = 0;  // none, if the layers run in turn
  bool is_plain_ = false;
};

LayerMaker& maker_named(const std::string& kernel) {
  if (kernel == "conv") return conv_layer;
  if (kernel == "depthwise") return depthwise_layer;
  if (kernel == "elementwise") return elementwise_layer;
  if (kernel == "pool") return pool_layer;
  throw std::invalid_argument(kernel + " cannot run depth first");
}

}  // namespace

Kernel make_depth_first(Loader& loader, const Attributes& attributes) {
  struct Link {
    LayerPlanner planner;
    size_t operands, parameters;
  };
  std::vector<Link> links;
  for (const auto& layer : attributes.get<std::vector<std::shared_ptr<Attributes>>>("layers")) {
    links.push_back({maker_named(layer->get<std::string>("kernel"))(loader, *layer),
                     static_cast<size_t>(layer->get<int64_t>("operands")),
                     static_cast<size_t>(layer->get<int64_t>("parameters"))});
    if (links.size() > kMaxLayers || links.back().operands >= kMaxOperands)
      throw std::invalid_argument("too many layers or operands are fused");
  }
  return [links](const Signature& signature) {
    std::vector<Stage> stages;
    size_t operand = links.size();
    auto parameter = signature.parameters.begin();
    for (size_t i = 0; i < links.size(); ++i) {
      const Layout& result = signature.operands[i];
      Signature own = {{result}, {parameter, parameter + links[i].parameters}, signature.threads};
      std::copy_n(signature.operands.begin() + operand, links[i].operands,
                  std::back_inserter(own.operands));
      const int64_t places = product(std::span(result.shape).subspan(2, result.rank() - 3));
      stages.push_back({result.count() > 0 ? links[i].planner(own) : Layer{}, operand,
                        links[i].operands, result.shape[1], places,
                        places * row_stride_of(result) * size_of(result.dtype)});
      operand += links[i].operands, parameter += links[i].parameters;
    }
    return DepthFirst(std::move(stages), signature.operands[0].shape[0], signature.threads)
        .launch();
  };
}

}  // namespace ferrule::cpu
