#include "cpu/gemm/driver.h"

#include <algorithm>

#include "runtime/memory.h"

namespace ferrule::cpu {
namespace {

using enum Blocking::Loop;

// Many small tasks let the threads finish together, even if one of them is slower.
constexpr int64_t kTasksPerThread = 16, kSmallTaskWork = 1536 << 10, kMinThreadWork = 48 << 10;
constexpr int64_t kSmallStreamingWork = 256 << 10;

// The tasks that `parallel_for` first gives to the thread that gets this one.
struct Share {
  int64_t first, end;

  Share(int64_t task, int64_t tasks, int64_t threads) {
    const int64_t thread = ((task + 1) * threads - 1) / tasks;
    first = tasks * thread / threads, end = tasks * (thread + 1) / threads;
  }
};

// The first line of a thread's scratch memory says which block it has loaded.
int64_t& loaded_block(const Frame& frame, int thread) {
  return *reinterpret_cast<int64_t*>(frame.scratch(thread));
}

}  // namespace

Driver::Driver(std::unique_ptr<const Method> method, int threads)
    : method_(std::move(method)),
      blocking_(method_->blocking()),
      tiles_(ceil_div(blocking_.rows, blocking_.tile_rows)),
      spans_(ceil_div(blocking_.panels, blocking_.span)),
      blocks_(ceil_div(tiles_, blocking_.max_rows / blocking_.tile_rows)),
      slices_(blocking_.loop == kSplitDepth ? blocking_.passes : 1),
      threads_(static_cast<int>(std::clamp<int64_t>(blocking_.work / kMinThreadWork, 1, threads))) {
  if (threads_ > 1) share(threads_);
}

void Driver::share(int threads) {
  const int64_t others = blocking_.matrices * slices_;
  const int64_t sharers = ceil_div(threads, others);
  const bool keeps_blocks = blocking_.loop == kKeepBlock || blocking_.loop == kLoadEachPass;
  rows_lead_ = (blocking_.shares_rows && tiles_ >= sharers) || (keeps_blocks && blocks_ > 1) ||
               spans_ < sharers;
  if (rows_lead_) blocks_ = std::min(round_up(blocks_, sharers), tiles_);

  const int64_t small = blocking_.is_streaming ? kSmallStreamingWork : kSmallTaskWork;
  const int64_t each = ceil_div(blocking_.work / rounds(), small * threads);
  const int64_t wanted = ceil_div(std::clamp<int64_t>(each, 1, kTasksPerThread) * threads, others);
  ranges_ = ceil_div(wanted, blocks_);
  ranges_ = std::min(rows_lead_ ? ranges_ : round_up(ranges_, sharers), spans_);
  // Where panels lead, a thread would load another block for each task.
  const int64_t small_blocks =
      keeps_blocks && !rows_lead_ ? 1 : blocking_.rows / blocking_.min_rows;
  const int64_t most = std::max(small_blocks, ceil_div(sharers, ranges_));
  blocks_ = std::clamp(std::min(ceil_div(wanted, ranges_), most), blocks_, tiles_);
}

int64_t Driver::rounds() const { return blocking_.loop == kLoadEachPass ? blocking_.passes : 1; }

Driver::Task Driver::task_at(int64_t index, int64_t round) const {
  const int64_t per_slice = blocks_ * ranges_, within = index % per_slice,
                outer = index / per_slice;
  const int64_t block = rows_lead_ ? within / ranges_ : within % blocks_;
  const int64_t range = rows_lead_ ? within % ranges_ : within / blocks_;
  const auto start = [&](int64_t i) {
    return std::min(tiles_ * i / blocks_ * blocking_.tile_rows, blocking_.rows);
  };
  const auto first_panel = [&](int64_t i) {
    return std::min(spans_ * i / ranges_ * blocking_.span, blocking_.panels);
  };
  const int64_t row = start(block), pass = round + outer % slices_;
  return {{outer / slices_, row, start(block + 1) - row},
          first_panel(range),
          first_panel(range + 1),
          pass,
          rounds() * slices_ > 1 ? pass + 1 : blocking_.passes};
}

Launch Driver::launch(std::shared_ptr<const Driver> driver) {
  const Method& method = *driver->method_;
  const bool streams = !driver->rows_lead_ && driver->slices_ == 1;
  return {.run = [driver = std::move(driver)](const Frame& frame) { driver->run(frame); },
          .scratch_bytes = kAlignment + method.scratch_bytes(),
          .workspace_bytes = method.workspace_bytes(),
          .method = method.name(),
          .stream = streams ? method.weights() : std::span<const std::byte>()};
}

void Driver::run(const Frame& frame) const {
  const int64_t tasks = blocking_.matrices * slices_ * blocks_ * ranges_;
  const int threads = static_cast<int>(std::min<int64_t>(threads_, tasks));
  method_->prepare(frame);
  const bool keeps_blocks = ranges_ > 1 && blocking_.loop != kLoadEachTask;
  for (int64_t round = 0; round < rounds(); ++round) {
    for (int thread = 0; keeps_blocks && thread < threads; ++thread)
      loaded_block(frame, thread) = -1;
    parallel_for(threads, tasks, [&](int64_t index, int thread) {
      const Share share(index, tasks, threads);
      const Task task = task_at(index, round);
      const Worker worker = {frame, frame.scratch(thread) + kAlignment};
      const int64_t block = task.block.matrix * blocking_.rows + task.block.row;
      if (!keeps_blocks || std::exchange(loaded_block(frame, thread), block) != block)
        method_->load(worker, task.block, task.first_pass);
      run_task(worker, task,
               index + 1 < share.end  ? task_at(index + 1, round).first_step()
               : round + 1 < rounds() ? task_at(share.first, round + 1).first_step()
                                      : GemmStep{});
    });
  }
  method_->complete(frame);
}

void Driver::run_rows(const Worker& worker, int64_t row, int64_t rows) const {
  const int64_t size = round_up(even_part(rows, blocking_.max_rows), blocking_.tile_rows);
  const int64_t passes = blocking_.passes / rounds();
  for (int64_t done = 0; done < rows; done += size) {
    const RowBlock block = {0, row + done, std::min(size, rows - done)};
    for (int64_t pass = 0; pass < blocking_.passes; pass += passes) {
      method_->load(worker, block, pass);
      run_task(worker, {block, 0, blocking_.panels, pass, pass + passes}, {});
    }
  }
}

void Driver::run_task(const Worker& worker, const Task& task, const GemmStep& after) const {
  const RowBlock block = task.block;
  const int64_t stripe =
      round_up(even_part(task.end_panel - task.first_panel, blocking_.stripe), blocking_.span);
  const int64_t span = blocking_.takes_stripes ? stripe : blocking_.span;
  for (int64_t first = task.first_panel; first < task.end_panel; first += stripe) {
    const int64_t end = std::min(first + stripe, task.end_panel);
    for (int64_t pass = task.first_pass; pass < task.end_pass; ++pass) {
      for (int64_t panel = first; panel < end; panel += span) {
        method_->multiply(worker, {block, panel, pass, std::min(span, end - panel)},
                          panel + span < end         ? GemmStep{block, panel + span, pass}
                          : pass + 1 < task.end_pass ? GemmStep{block, first, pass + 1}
                          : end < task.end_panel     ? GemmStep{block, end, task.first_pass}
                                                     : after);
      }
    }
    if (task.end_pass == blocking_.passes && slices_ == 1)
      method_->finish(worker, block, first, end);
  }
}

}  // namespace ferrule::cpu
