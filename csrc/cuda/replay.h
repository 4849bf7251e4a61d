// Turns work that recurs on one stream into CUDA graphs, each of which takes one launch instead of
// one for each kernel.
//
// A graph has its addresses built in. Most calls of a plan name only constants and the arena, which
// stay where they are, so each run of such calls is a graph that serves for any inputs. The few
// calls between those are launched directly, which needs no staging copy. Where the addresses of
// the arguments and results recur as well, the whole plan is one graph.
#pragma once

#include <deque>
#include <list>
#include <vector>

#include "cuda/api/driver.h"
#include "runtime/planner.h"

namespace ferrule::cuda {

class Replays {
 public:
  Replays(const Driver& driver, void* stream) : driver_(driver), stream_(stream) {}

  // A plan's first launch is never captured, which lets the libraries finish setting themselves up.
  void submit(const Work& work);

 private:
  using Addresses = std::vector<std::byte*>;

  struct Recording {
    CallRange calls;
    int attempts_left;  // at capturing them; 0 from the start if that is wrong, or not worth it
    Handle graph = {};
  };

  // What is known of one plan in one arena.
  struct Entry {
    explicit Entry(const Work& work);

    // The recording of all its calls at these addresses, once they recur.
    Recording* whole_at(std::span<std::byte* const> addresses);

    std::shared_ptr<const Plan> plan;
    const std::byte* arena;
    std::vector<Recording> parts;  // which cover the calls, in order
    bool can_be_whole;
    std::vector<std::pair<Addresses, Recording>> wholes;
    std::deque<Addresses> seen_once;  // the latest first
  };

  // Returns false, having run nothing, if the recording has no graph and cannot get one.
  bool replay(Recording& recording, const Work& work) const;

  const Driver& driver_;
  void* stream_;
  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace ferrule::cuda
