#include "cpu/gemm.h"

#include <algorithm>
#include <cstring>

#include "cpu/sharing.h"
#include "runtime/memory.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLongestPass = 768;
constexpr int64_t kBlockFloats = 64 << 10;  // of the left matrix in one pass: half a small L2
constexpr int64_t kMostRows = 144;
constexpr int64_t kStripeColumns = 256;  // finished together, while they are in the cache
constexpr int64_t kFewestRows = 48;      // in a block: enough work to hide the fetching of a panel

}  // namespace

void pack_panel(float* panel, int64_t panel_width, const float* source, Steps steps, int64_t depth,
                int64_t columns) {
  constexpr int64_t kQuad = 4;  // whole rows go by moves of a fixed size, which are not calls
  if (columns == panel_width && steps.column == 1) {
    for (int64_t k = 0; k < depth; ++k, panel += panel_width, source += steps.row) {
      for (int64_t i = 0; i < panel_width; i += kQuad)
        std::memcpy(panel + i, source + i, kQuad * sizeof(float));
    }
    return;
  }
  if (columns < panel_width) std::fill_n(panel, depth * panel_width, 0.0f);
  copy_block(panel, {panel_width, 1}, source, steps, depth, columns, sizeof(float));
}

Gemm::Gemm(const Routines& routines, GemmShape shape, Epilogue::Planned epilogue, int threads)
    : routines_(routines),
      shape_(shape),
      epilogue_(std::move(epilogue)),
      group_panels_(ceil_div(shape.columns, shape.width)),
      products_(shape.groups_side_by_side ? 1 : shape.groups),
      panels_(shape.groups / products_ * group_panels_) {
  plan_passes();
  plan_tasks(threads);
  const int64_t most_rows = std::min(most_tiles_ * routines.tile_rows, shape.rows);
  table_bytes_ = round_up(most_rows * shape.segments * sizeof(const float*), kAlignment);
}

double Gemm::cost() const {
  return static_cast<double>(shape_.groups) * shape_.rows *
         round_up(shape_.columns, routines_.lanes) * shape_.segments * shape_.depth;
}

int64_t Gemm::column_of(int64_t panel) const {
  return panel / group_panels_ * shape_.columns + panel % group_panels_ * shape_.width;
}

// By the thread that comes to this panel.
bool Gemm::is_unwanted(int64_t panel) const {
  if (rows_lead_) return row_blocks_ <= threads_ && panel == panels_;
  return ends_share(panel, panels_, threads_);
}

void Gemm::plan_passes() {
  pass_depth_ = even_part(std::max<int64_t>(shape_.depth, 1), kLongestPass);
  pass_segments_ =
      pass_depth_ < shape_.depth ? 1 : even_part(shape_.segments, kLongestPass / pass_depth_);
}

void Gemm::plan_tasks(int threads) {
  const int64_t tiles = ceil_div(shape_.rows, routines_.tile_rows);
  // The segments of a convolution overlap in memory, so their number does not count here.
  const int64_t most_rows = std::min(kMostRows, kBlockFloats / pass_depth_);
  most_tiles_ = ceil_div(most_rows, routines_.tile_rows);
  row_blocks_ = ceil_div(tiles, most_tiles_);
  panel_ranges_ = 1;

  const Sharing sharing = plan_sharing(shape_.rows, product(Dims{products_, panels_, shape_.width}),
                                       shape_.segments * (shape_.depth + 1), threads);
  threads_ = sharing.threads;
  if (threads_ == 1) return;
  rows_lead_ = shares_rows(shape_) && tiles >= threads_;
  if (rows_lead_) row_blocks_ = std::min(round_up(row_blocks_, threads_), tiles);
  const int64_t wanted = ceil_div(sharing.tasks, products_);
  panel_ranges_ = std::min(ceil_div(wanted, row_blocks_), panels_);
  if (!rows_lead_) panel_ranges_ = std::min(round_up(panel_ranges_, threads_), panels_);
  const int64_t most_blocks =
      std::max(shape_.rows / kFewestRows, ceil_div(threads_, panel_ranges_ * products_));
  row_blocks_ =
      std::clamp(std::min(ceil_div(wanted, panel_ranges_), most_blocks), row_blocks_, tiles);
}

Gemm::Task Gemm::task_at(int64_t index) const {
  const int64_t per_group = row_blocks_ * panel_ranges_, within = index % per_group;
  const int64_t block = rows_lead_ ? within / panel_ranges_ : within % row_blocks_;
  const int64_t range = rows_lead_ ? within % panel_ranges_ : within / row_blocks_;
  const int64_t tiles = ceil_div(shape_.rows, routines_.tile_rows);
  const auto start = [&](int64_t i) {
    return std::min(tiles * i / row_blocks_ * routines_.tile_rows, shape_.rows);
  };
  return {index / per_group, start(block), start(block + 1) - start(block),
          panels_ * range / panel_ranges_, panels_ * (range + 1) / panel_ranges_};
}

void Gemm::run(const Frame& frame, const GemmOperands& operands) const {
  const int64_t tasks = products_ * row_blocks_ * panel_ranges_;
  const bool backwards = turns_back(operands.panels(0));
  parallel_for(threads_, tasks, [&](int64_t index, int thread) {
    const Task task = task_at(backwards ? mirrored(index, tasks, threads_) : index);
    run_task(frame, operands, task, frame.scratch(thread));
  });
}

void Gemm::run_rows(const Frame& frame, const GemmOperands& operands, int64_t row, int64_t rows,
                    std::byte* scratch) const {
  const int64_t block =
      round_up(even_part(rows, most_tiles_ * routines_.tile_rows), routines_.tile_rows);
  for (int64_t done = 0; done < rows; done += block) {
    for (int64_t index = 0; index < products_; ++index)
      run_task(frame, operands, {index, row + done, std::min(block, rows - done), 0, panels_},
               scratch);
  }
}

void Gemm::run_task(const Frame& frame, const GemmOperands& operands, Task task,
                    std::byte* scratch) const {
  const int64_t width = shape_.width, panel_size = shape_.segments * shape_.depth * width;
  const auto** table = reinterpret_cast<const float**>(scratch);
  const int64_t offset = operands.rows(task.product, task.row, task.rows, table);
  const float* panels = operands.panels(task.product);
  const int64_t row = shape_.top_of(task.product) + task.row;
  const int64_t stripe =
      even_part(task.end_panel - task.first_panel, ceil_div(kStripeColumns, width));

  for (int64_t first = task.first_panel; first < task.end_panel; first += stripe) {
    const int64_t end = std::min(first + stripe, task.end_panel);
    for (int64_t segment = 0; segment < shape_.segments; segment += pass_segments_) {
      for (int64_t k = 0; k == 0 || k < shape_.depth; k += pass_depth_) {
        const int64_t segments = std::min(pass_segments_, shape_.segments - segment);
        const int64_t depth = std::min(pass_depth_, shape_.depth - k);
        const int64_t start = (segment * shape_.depth + k) * width,
                      stop = start + segments * depth * width;
        const float* after_pass =
            panels + (stop < panel_size ? first * panel_size + stop : end % panels_ * panel_size);
        const bool has_more = stop < panel_size || !is_unwanted(end);
        for (int64_t panel = first; panel < end; ++panel) {
          const float* weights = panels + panel * panel_size + start;
          Output output = epilogue_.output(frame, row, column_of(panel),
                                           column_of(panel + 1) - column_of(panel));
          if (stop < panel_size) output.addend = nullptr, output.clamps = false;
          routines_.multiply_panel({{table + segment * task.rows, task.rows, task.rows, segments,
                                     offset + panel / group_panels_ * shape_.depth + k},
                                    depth,
                                    weights,
                                    width,
                                    {panel + 1 < end ? weights + panel_size : after_pass,
                                     panel + 1 < end || has_more ? width : 0},
                                    start > 0,
                                    output});
        }
      }
    }
    epilogue_.finish(frame, scratch + table_bytes_,
                     {row, task.rows, column_of(first), column_of(end) - column_of(first)});
  }
}

}  // namespace ferrule::cpu
