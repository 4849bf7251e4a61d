// The order of blocks, warps and lanes differs from launch to launch, and a warp runs on until it
// needs the others.
#include "grid.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "intrinsics.h"
#include "matrices.h"

namespace standin {

Position position;

namespace {

constexpr size_t stack_bytes = 1 << 19;
constexpr size_t stack_guard_bytes = 1 << 16;

// `makecontext` gives a fiber its stack, once. After that it is entered and left with `_longjmp`,
// which unlike `swapcontext` makes no system call.
struct Fiber {
  Range stack;
  jmp_buf start;
  jmp_buf resume;
};

struct Thread {
  Fiber* fiber = nullptr;
  bool exited = false;
  const void* site = nullptr;
  Meeting meeting = {};
  unsigned value = 0;
  unsigned lane = 0;
  unsigned result = 0;
};

auto& fibers = immortal<std::vector<std::unique_ptr<Fiber>>>();
// A stack: the threads of a kernel that never waits all run on the one fiber at its top.
auto& idle_fibers = immortal<std::vector<Fiber*>>();
auto& grid_error = immortal<Error>();
std::array<Thread, largest_block> threads;
jmp_buf scheduler;

[[noreturn]] void enter_fiber() {
  if (!_setjmp(fibers.back()->start)) _longjmp(scheduler, 1);
  position.launch->kernel(position.launch->parameters.data());
  threads[position.thread].exited = true;
  _longjmp(scheduler, 1);
}

void add_fiber() {
  void* stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  mprotect(stack, stack_guard_bytes, PROT_NONE);
  // Stacks that all began at the same offset in a page would compete for the same cache lines.
  const size_t size = stack_bytes - fibers.size() % 64 * 320;
  fibers.push_back(std::make_unique<Fiber>());
  fibers.back()->stack = {reinterpret_cast<uintptr_t>(stack), size};
  idle_fibers.push_back(fibers.back().get());
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = size};
  makecontext(&context, enter_fiber, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noinline]] void switch_to(jmp_buf target) {
  if (!_setjmp(scheduler)) _longjmp(target, 1);
}

void run_thread(unsigned index) {
  Thread& thread = threads[index];
  const bool fresh = !thread.fiber;
  if (fresh) {
    if (idle_fibers.empty()) add_fiber();
    thread.fiber = idle_fibers.back();
    idle_fibers.pop_back();
  }
  position.thread = index;
  position.stack = thread.fiber->stack;
  switch_to(fresh ? thread.fiber->start : thread.fiber->resume);
  settle_accesses();
  if (grid_error.status) throw std::exchange(grid_error, {});
  if (thread.exited) idle_fibers.push_back(std::exchange(thread.fiber, nullptr));
}

uint64_t draw() {
  static int64_t& state = setting("seed");
  state = static_cast<uint64_t>(state) * 6364136223846793005u + 1442695040888963407u;
  return static_cast<uint64_t>(state) >> 33;
}

// Visits 0 to count - 1, from a random start in random steps.
template <class Visit>
void in_any_order(uint64_t count, Visit visit) {
  uint64_t step = draw() % count;
  while (std::gcd(step, count) != 1) ++step;
  for (uint64_t left = count, index = draw() % count; left > 0; --left) {
    visit(index);
    index += step;
    if (index >= count) index -= count;
  }
}

std::string describe(unsigned index) {
  static constexpr const char* names[] = {
      "__syncthreads",  "__syncwarp",       "__shfl_sync", "__shfl_xor_sync",
      "__shfl_up_sync", "__shfl_down_sync", "__any_sync",  "a matrix instruction"};
  const Thread& thread = threads[index];
  if (thread.exited) return format("thread %u has exited", index);
  return format("thread %u waits in %s at +%#lx", index, names[static_cast<int>(thread.meeting)],
                reinterpret_cast<uintptr_t>(thread.site) - position.launch->image.begin);
}

void require_together(unsigned first, unsigned count) {
  for (unsigned other = first + 1; other < first + count; ++other) {
    const Thread &a = threads[first], &b = threads[other];
    if (a.exited == b.exited && (a.exited || a.site == b.site)) continue;
    throw Error{CUDA_ERROR_LAUNCH_FAILED, format("block %u diverges: %s, but %s", position.block,
                                                 describe(first).c_str(), describe(other).c_str())};
  }
}

void vote(std::span<Thread> voters) {
  const bool any = std::ranges::any_of(voters, &Thread::value);
  for (Thread& voter : voters) voter.result = any;
}

unsigned source_lane(const Thread& thread, unsigned own) {
  const unsigned operand = thread.lane % warp_size;
  switch (thread.meeting) {
    case Meeting::shuffle_xor:
      return own ^ operand;
    case Meeting::shuffle_up:
      return own >= operand ? own - operand : own;
    case Meeting::shuffle_down:
      return own + operand < warp_size ? own + operand : own;
    default:
      return operand;
  }
}

// Runs until the warp exits or reaches a barrier of the block.
void run_warp(unsigned warp) {
  const unsigned first = warp * warp_size;
  const std::span lanes(&threads[first], warp_size);
  while (true) {
    in_any_order(warp_size, [&](unsigned lane) { run_thread(first + lane); });
    require_together(first, warp_size);
    if (lanes[0].exited || lanes[0].meeting == Meeting::barrier) return;
    if (lanes[0].meeting == Meeting::warp_barrier) {
      position.warp_barrier_passed[warp] = ++position.time;
    } else if (lanes[0].meeting == Meeting::collective) {
      finish_collective();
    } else if (lanes[0].meeting == Meeting::any) {
      vote(lanes);
    } else {  // A shuffle does not order memory, so time stands still.
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        lanes[lane].result = lanes[source_lane(lanes[lane], lane)].value;
      }
    }
  }
}

void run_block(unsigned block) {
  const std::span members(threads.data(), position.launch->threads);
  std::ranges::fill(members, Thread{});
  position.block = block;
  position.block_began = position.time + 1;
  while (!members[0].exited) {
    position.barrier_passed = ++position.time;
    in_any_order(members.size() / warp_size, run_warp);
    require_together(0, members.size());
    vote(members);
  }
}

}  // namespace

void run_grid(const Launch& launch) {
  idle_fibers.clear();
  for (const auto& fiber : fibers) idle_fibers.push_back(fiber.get());
  position.launch = &launch;
  position.launch_began = ++position.time;
  begin_checking();
  in_any_order(launch.blocks, run_block);
}

void abandon_grid(Error& error) {
  grid_error = {error.status, format("thread %u of block %u %s", position.thread, position.block,
                                     std::exchange(error.reason, {}).c_str())};
  _longjmp(scheduler, 1);
}

Index standin_thread_index() { return {position.thread}; }
Index standin_block_index() { return {position.block}; }
Index standin_grid_size() { return {position.launch->blocks}; }

unsigned standin_meet(Meeting meeting, unsigned mask, unsigned value, unsigned lane) {
  if (mask != ~0u) {
    Error error{CUDA_ERROR_LAUNCH_FAILED, "uses a partial mask, which the stand-in lacks"};
    abandon_grid(error);
  }
  Thread& thread = threads[position.thread];
  thread = {thread.fiber, false, __builtin_return_address(0), meeting, value, lane};
  if (!_setjmp(thread.fiber->resume)) _longjmp(scheduler, 1);
  return threads[position.thread].result;
}

}  // namespace standin
