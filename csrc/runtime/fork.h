#pragma once

#include <mutex>

namespace ferrule {

// Guards all that concurrent runs share and change: plan caches and spare arenas. It is held only
// for a few pointer moves, and across fork(), so that a child never inherits it locked or what it
// guards half changed.
std::mutex& shared_state_mutex();

}  // namespace ferrule
