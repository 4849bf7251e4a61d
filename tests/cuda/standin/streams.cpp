#include "streams.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <utility>

#include "memory.h"

namespace standin {
namespace {

struct Work {
  Command command;
  int device;
  uintptr_t stream;
  uint64_t submitted;
  Clock clock;
};

struct Event {
  int device;
  bool timed;
  bool captured = false;
  Clock clock = {};
  std::shared_ptr<std::chrono::steady_clock::time_point> reached = {};
};

struct Graph {
  int device;
  std::vector<Command> commands;
};

auto& streams = immortal<Handles<CUstream, Stream>>("stream", CUDA_ERROR_INVALID_HANDLE);
auto& events = immortal<Handles<CUevent, Event>>("event", CUDA_ERROR_INVALID_HANDLE);
auto& graphs = immortal<Handles<CUgraph, Graph>>("graph", CUDA_ERROR_INVALID_VALUE);
auto& instances = immortal<Handles<CUgraphExec, Graph>>("graph_instance", CUDA_ERROR_INVALID_VALUE);
auto& legacy_streams = immortal<std::map<int, Stream>>();
auto& pending = immortal<std::list<Work>>();  // in the order of submission
const Work* running = nullptr;
uint64_t tick = 0;

bool covers(const Clock& clock, uintptr_t stream, uint64_t submitted) {
  const auto found = clock.find(stream);
  return found != clock.end() && found->second >= submitted;
}

void merge(Clock& clock, const Clock& other) {
  for (const auto& [stream, last] : other) clock[stream] = std::max(clock[stream], last);
  const uint64_t oldest = pending.empty() ? tick + 1 : pending.front().submitted;
  std::erase_if(clock, [&](const auto& entry) { return entry.second < oldest; });
}

Stream& legacy_stream(int device) {
  return legacy_streams.try_emplace(device, Stream{device, false, true}).first->second;
}

void take_turns_with_legacy(Stream& stream) {
  if (stream.blocking) merge(stream.clock, legacy_stream(stream.device).clock);
  if (!stream.legacy) return;
  for (const auto& [handle, other] : streams) {
    if (!other->blocking || other->device != stream.device) continue;
    forbid_capture(*other, "the legacy stream waits for a blocking stream");
    merge(stream.clock, other->clock);
  }
}

void perform(const Work& work) {
  running = &work;
  try {
    require_living_context(work.device);
    work.command.run();
  } catch (const Error& error) {
    if (!error.reason.empty()) report(work.command.name + ": " + error.reason);
    kill_context(work.device, error.status);
  }
  running = nullptr;
}

void finish_if(const std::function<bool(const Work&)>& chosen) {
  pending.remove_if([&](const Work& work) { return chosen(work) && (perform(work), true); });
  close_memory();
}

void finish(const Clock& clock) {
  finish_if([&](const Work& work) { return covers(clock, work.stream, work.submitted); });
}

}  // namespace

Stream& find_stream(CUstream handle) {
  require_driver();
  if (!handle || handle == CU_STREAM_LEGACY) return legacy_stream(current_device());
  if (handle == CU_STREAM_PER_THREAD) {
    thread_local std::map<int, CUstream> own;
    const int device = current_device();
    if (!own.contains(device)) own[device] = streams.add({device, true});
    handle = own[device];
  }
  require_living_context(streams[handle].device);
  return streams[handle];
}

Stream& current_stream(CUstream handle) {
  Stream& stream = find_stream(handle);
  require(stream.device == current_device(), CUDA_ERROR_INVALID_HANDLE,
          "the stream is of device %d, but the current context of device %d", stream.device,
          current_device());
  return stream;
}

void submit(Stream& stream, Command command) {
  if (stream.capture) {
    if (stream.capture->invalidated) throw Error{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, {}};
    stream.capture->commands.push_back(std::move(command));
    return;
  }
  take_turns_with_legacy(stream);
  stream.clock[stream.id] = ++tick;
  pending.push_back({std::move(command), stream.device, stream.id, tick, stream.clock});
}

void synchronize(Stream& stream) {
  take_turns_with_legacy(stream);
  finish(stream.clock);
  require_living_context(stream.device);
}

bool comes_after(const Stream& stream, const Clock& clock) {
  return std::ranges::none_of(pending, [&](const Work& work) {
    return covers(clock, work.stream, work.submitted) &&
           !covers(stream.clock, work.stream, work.submitted);
  });
}

void finish_work(int device) {
  Clock clock;
  for (const Work& work : pending) {
    if (work.device == device) merge(clock, work.clock);
  }
  finish(clock);
}

void finish_all_work() {
  finish_if([](const Work&) { return true; });
}

void forbid_capture(Stream& stream, const char* why) {
  if (!stream.capture) return;
  stream.capture->invalidated = true;
  throw Error{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, format("during a capture, %s", why)};
}

void forbid_while_capturing() {
  for (const auto& [handle, stream] : streams) {
    const auto& capture = stream->capture;
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        capture->thread == std::this_thread::get_id()) {
      forbid_capture(*stream, "this call is prohibited");
    }
  }
}

int running_device() { return running->device; }

Trace running_trace() { return {running->command.name, running->stream, running->submitted, tick}; }

bool running_follows(const Trace& earlier) {
  // What ran before this was submitted is something that the host has waited for.
  return earlier.ran < running->submitted ||
         covers(running->clock, earlier.stream, earlier.submitted);
}

extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call([&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *stream = streams.add({current_device(), flags == CU_STREAM_DEFAULT});
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&] {
    forbid_capture(streams[stream], "its stream is destroyed");
    streams.remove(stream);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call([&] {
    Stream& stream = current_stream(handle);
    forbid_capture(stream, "its stream is synchronised");
    forbid_while_capturing();
    ++counter("synchronizations");
    synchronize(stream);
  });
}

CUresult cuCtxSynchronize() {
  return call([&] {
    const int device = current_device();
    forbid_while_capturing();
    // Another thread's capture cannot be waited for, which is bad luck for both threads.
    for (const auto& [handle, stream] : streams) {
      if (!stream->capture || stream->device != device) continue;
      stream->capture->invalidated = true;
      throw Error{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, {}};
    }
    ++counter("synchronizations");
    finish_work(device);
    require_living_context(device);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE,
            "unknown flags");
    *event = events.add({current_device(), !(flags & CU_EVENT_DISABLE_TIMING)});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { events.remove(event); });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return call([&] {
    Stream& stream = current_stream(stream_handle);
    Event& event = events[event_handle];
    require(event.device == stream.device, CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream are of different contexts");
    event.captured = stream.capture.has_value();
    if (event.captured) return;
    event.reached = std::make_shared<std::chrono::steady_clock::time_point>();
    submit(stream, {"event", [time = event.reached] { *time = std::chrono::steady_clock::now(); }});
    event.clock = stream.clock;
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event, unsigned flags) {
  return call([&] {
    Stream& stream = current_stream(stream_handle);
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    forbid_capture(stream, "its stream waits for an event");
    require(!events[event].captured, CUDA_ERROR_CAPTURED_EVENT,
            "the event was recorded in a capture, which this stream would join");
    merge(stream.clock, events[event].clock);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] {
    require(!events[event].captured, CUDA_ERROR_CAPTURED_EVENT, "it was recorded in a capture");
    forbid_while_capturing();
    finish(events[event].clock);
    require_living_context(events[event].device);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call([&] {
    for (const Event* event : {&events[start], &events[end]}) {
      require(event->timed && event->reached && !event->captured, CUDA_ERROR_INVALID_HANDLE,
              "an event is not recorded, or not for timing");
      require(event->reached->time_since_epoch().count() != 0, CUDA_ERROR_NOT_READY,
              "an event has not been waited for");
    }
    const auto elapsed = *events[end].reached - *events[start].reached;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call([&] {
    Stream& stream = current_stream(handle);
    require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "that is the legacy stream");
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture = {std::this_thread::get_id(), mode};
    ++counter("captures");
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call([&] {
    *graph = nullptr;
    Stream& stream = current_stream(handle);
    require(stream.capture.has_value(), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    Capture capture = *std::exchange(stream.capture, {});
    require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture.thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (std::exchange(setting("fail_next_capture"), 0) || capture.invalidated) {
      throw Error{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, {}};
    }
    *graph = graphs.add({stream.device, std::move(capture.commands)});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { graphs.remove(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                     unsigned long long flags) {
  return call([&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the stand-in knows no flags");
    require(graphs[graph].device == current_device(), CUDA_ERROR_INVALID_VALUE,
            "the graph is of another context");
    *instance = instances.add(graphs[graph]);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return call([&] {
    forbid_while_capturing();
    instances.remove(instance);
  });
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream handle) {
  return call([&] {
    Stream& stream = current_stream(handle);
    forbid_capture(stream, "a graph is launched");
    require(instances[instance].device == stream.device, CUDA_ERROR_INVALID_VALUE,
            "the graph is of another context");
    for (const Command& command : instances[instance].commands) submit(stream, command);
    ++counter("graph_launches");
  });
}
}

}  // namespace standin
