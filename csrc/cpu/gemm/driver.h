// The one loop nest under every product: matmul, convolution and attention, in any type.
//
// As in BLIS, the rows are cut into blocks that stay in the L2 cache, the columns into panels, and
// the depth into passes. A task takes one block past a range of panels. The driver decides what the
// tasks are, who runs them and in which order. A Method says what one step computes.
//
// Passes depend on the shape alone, and are always added up in order. Only the blocks and ranges
// depend on the number of threads, so a result does not.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace ferrule::cpu {

// The size of each of the fewest even parts of `total` that are no larger than `most`.
constexpr int64_t even_part(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

// Some rows of one of the matrices.
struct RowBlock {
  int64_t matrix = 0, row = 0, rows = 0;
};

// With no rows, it stands for no step.
struct GemmStep {
  RowBlock block;
  int64_t panel = 0, pass = 0;
  int64_t panels = 1;  // from that one on
};

struct Worker {
  const Frame& frame;
  std::byte* scratch;
};

// How a method wants its work cut up.
struct Blocking {
  int64_t matrices, rows, panels, passes = 1;
  int64_t tile_rows = 1, max_rows = 1;  // a block is whole tiles, and `max_rows` is too
  int64_t min_rows = max_rows;  // blocks are made this small if that gives the threads more tasks
  int64_t stripe = 1;           // panels that are finished together, while they are in the cache
  int64_t span = 1;             // the most panels in one step
  int64_t work;                 // about how long it all takes, in float32 multiply-adds

  // Whether a step is a whole stripe, which saves time where panels are quickly done.
  bool takes_stripes = false;

  // Threads that share out rows each read all the weights, but find their rows in their own cache,
  // where the layer before left them.
  bool shares_rows = false;

  // Where reading the weights takes all the time, a thread may have a head start on its share.
  bool is_streaming = false;

  enum class Loop {
    kLoadEachTask,  // loading a block is cheap
    kKeepBlock,     // it is not, so a thread keeps its block from task to task
    kLoadEachPass,  // likewise, but only one pass of a block fits in the cache
    kSplitDepth,    // each pass is a task of its own, and `complete` adds them up
  };
  Loop loop = Loop::kLoadEachTask;
};

// One way to compute a product, planned for one shape. Several runs may use it at once.
class Method {
 public:
  virtual ~Method() = default;

  virtual std::string_view name() const = 0;
  virtual Blocking blocking() const = 0;
  virtual int64_t scratch_bytes() const = 0;
  virtual int64_t workspace_bytes() const { return 0; }
  virtual std::span<const std::byte> weights() const { return {}; }  // if it reads them in order

  // Before all the tasks of a run.
  virtual void prepare(const Frame&) const {}

  // Makes ready in the scratch memory what `multiply` needs of a block, from this pass on.
  virtual void load(const Worker& worker, RowBlock block, int64_t pass) const = 0;

  // `next` is what this thread is likely to do afterwards, and so what to prefetch.
  virtual void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const = 0;

  // After the last pass over the panels [first, end).
  virtual void finish(const Worker&, RowBlock, int64_t /*first*/, int64_t /*end*/) const {}

  // After all the tasks.
  virtual void complete(const Frame&) const {}
};

class Driver {
 public:
  Driver(std::unique_ptr<const Method> method, int threads);

  // Runs the whole product.
  static Launch launch(std::shared_ptr<const Driver> driver);

  // Some rows of the first matrix alone, on the calling thread. The method must need no workspace.
  void run_rows(const Worker& worker, int64_t row, int64_t rows) const;

 private:
  struct Task {
    RowBlock block;
    int64_t first_panel, end_panel, first_pass, end_pass;

    GemmStep first_step() const { return {block, first_panel, first_pass}; }
  };

  void share(int threads);
  int64_t rounds() const;
  Task task_at(int64_t index, int64_t round) const;
  void run(const Frame& frame) const;
  void run_task(const Worker& worker, const Task& task, const GemmStep& after) const;

  std::unique_ptr<const Method> method_;
  Blocking blocking_;
  int64_t tiles_, spans_, blocks_, ranges_ = 1, slices_;  // of the rows, the panels and the depth
  int threads_;
  bool rows_lead_ = true;  // neighbouring tasks have the same rows, and not the same panels
};

}  // namespace ferrule::cpu
