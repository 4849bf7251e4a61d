// Contexts, and the order of work.
//
// Work runs as late as it may: only when the host waits for it, or for something ordered after it.
// So whatever the caller forgets to wait for has not happened.
#pragma once

#include <optional>
#include <thread>
#include <vector>

#include "calls.h"

namespace standin {

// For each stream, the last tick of its work that is known to come first.
using Clock = std::map<uintptr_t, uint64_t>;

struct Command {
  std::string name;
  std::function<void()> run;
};

struct Capture {
  std::thread::id thread;
  CUstreamCaptureMode mode;
  bool invalidated = false;
  std::vector<Command> commands = {};
};

struct Stream {
  int device;
  bool blocking;  // whether it takes turns with the legacy stream
  bool legacy = false;
  uintptr_t id = fresh_handle();
  Clock clock = {};
  std::optional<Capture> capture = {};
};

// A command that has run, as later work remembers it.
struct Trace {
  std::string name;
  uintptr_t stream = 0;
  uint64_t submitted = 0;
  uint64_t ran = 0;
};

// The device of the thread's current context. Throws if there is none, or if a fault has killed it.
int current_device();
void require_driver();
void require_device(int device);
void kill_context(int device, int status);
void require_living_context(int device);
void revive_contexts();

// Also resolves the null and legacy handles, in the current context.
Stream& find_stream(CUstream handle);
// The same, for a call that needs the stream's context to be current.
Stream& current_stream(CUstream handle);

// Adds a command to the stream, or to its capture.
void submit(Stream& stream, Command command);
void synchronize(Stream& stream);
// Whether the stream's next command would follow all the work that `clock` stands for.
bool comes_after(const Stream& stream, const Clock& clock);
void finish_work(int device);
void finish_all_work();

// For a call that cannot be captured: fails, and invalidates the capture, if the stream has one.
void forbid_capture(Stream& stream, const char* why);
// The same for a "potentially unsafe" call, and any capture that this thread has to respect.
void forbid_while_capturing();

// About the command that is running.
int running_device();
Trace running_trace();
bool running_follows(const Trace& earlier);

}  // namespace standin
