#include "cuda/gpu.h"

#include <algorithm>
#include <array>
#include <utility>

#include "platform/process.h"
#include "runtime/queue.h"

namespace ferrule::cuda {
namespace {

// How much the pool keeps when it is idle. By default it would give all back at every wait.
constexpr uint64_t kPoolReserve = uint64_t{512} << 20;

// A wait for the whole device holds up the host and spoils any capture, so one wait serves for this
// much retired memory.
constexpr size_t kMaxRetiredBytes = size_t{32} << 20, kMaxRetiredCount = 256;

// Atomics on small elements work on the whole word around them.
size_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), sizeof(uint32_t)); }

}  // namespace

struct Gpu::Release {
  GpuPointer gpu;
  size_t bytes;
  void* stream;  // in whose order the memory goes back; null if it must be retired

  void operator()(std::byte* start) const {
    gpu->clean_up([&] {
      if (stream == nullptr) return gpu->retire(on_device(start), bytes);
      gpu->driver().free_async(on_device(start), stream);
    });
  }
};

Card::Card(const Driver& driver, int ordinal) {
  driver.call(driver.device, &device, ordinal);
  std::array<char, 256> text = {};
  driver.call(driver.device_name, text.data(), static_cast<int>(text.size()) - 1, device);
  name = text.data();
  const auto attribute = [&](int which) {
    int value = 0;
    driver.call(driver.device_attribute, &value, which, device);
    return value;
  };
  compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
}

Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver()) {
  if (platform::process_id() != gpu.process_) {
    throw DeviceError("CUDA cannot be used after fork; start the process with 'spawn'");
  }
  driver_.call(driver_.push_context, gpu.context_);
}

Gpu::Scope::~Scope() {
  void* popped;
  driver_.pop_context(&popped);
}

Gpu::Gpu(std::shared_ptr<const Driver> driver, int ordinal)
    : driver_(std::move(driver)), process_(platform::process_id()), ordinal_(ordinal) {
  const Card card(*driver_, ordinal);
  multiprocessors_ = card.multiprocessors;
  driver_->call(driver_->retain_context, &context_, card.device);
  if (!card.has_pools) return;
  const Scope scope(*this);
  CUmemPoolProps properties = {};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  driver_->call(driver_->create_pool, &pool_, &properties);
  uint64_t reserve = kPoolReserve;
  driver_->call(driver_->set_pool_attribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &reserve);
}

void Gpu::clean_up(FunctionRef<void()> release) const noexcept {
  try {
    const Scope scope(*this);
    release();
  } catch (const DeviceError&) {
    // This is a forked child, or the driver has shut down: either way, nothing is ours to release.
  }
}

template <class... Parameters, class... Arguments>
std::byte* Gpu::allocate(const Function<int(CUdeviceptr*, Parameters...)>& function,
                         Arguments... arguments) const {
  CUdeviceptr address = 0;
  int status = function(&address, arguments...);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    reclaim();
    status = function(&address, arguments...);
  }
  if (status != 0) driver_->fail(function.name, status);
  return reinterpret_cast<std::byte*>(address);
}

Memory Gpu::allocate_lasting(int64_t bytes) const {
  const Scope scope(*this);
  return {allocate(driver_->allocate, padded(bytes)), [gpu = shared_from_this()](std::byte* start) {
            gpu->clean_up([&] { gpu->driver().free(on_device(start)); });
          }};
}

Memory Gpu::allocate_in_order(int64_t bytes, void* stream) const {
  const size_t size = padded(bytes);
  if (!pool_)
    return {allocate(driver_->allocate, size), Release{shared_from_this(), size, nullptr}};
  return {allocate(driver_->allocate_async, size, pool_, stream),
          Release{shared_from_this(), size, stream}};
}

void Gpu::detach(const Memory& memory) { std::get_deleter<Release>(memory)->stream = nullptr; }

void Gpu::retire(CUdeviceptr address, size_t bytes) const {
  {
    const std::lock_guard lock(mutex_);
    retired_.addresses.push_back(address);
    retired_.bytes += bytes;
    if (retired_.bytes < kMaxRetiredBytes && retired_.addresses.size() < kMaxRetiredCount) return;
  }
  reclaim();
}

void Gpu::reclaim() const {
  std::unique_lock lock(mutex_);
  const Retired batch = std::exchange(retired_, {});
  lock.unlock();
  if (driver_->synchronize_context() != 0) {  // as during a capture: it is left for the next time
    lock.lock();
    retired_.addresses.insert(retired_.addresses.end(), batch.addresses.begin(),
                              batch.addresses.end());
    retired_.bytes += batch.bytes;
    return;
  }
  for (const CUdeviceptr address : batch.addresses) {
    pool_ ? driver_->free_async(address, legacy_stream()) : driver_->free(address);
  }
  driver_->synchronize(legacy_stream());  // after which any stream can take it from the pool
}

TensorPointer Gpu::upload(const Tensor& tensor) const {
  const Scope scope(*this);
  Memory memory = allocate_lasting(tensor.bytes());
  if (tensor.bytes() > 0) {
    driver_->call(driver_->upload, on_device(memory.get()), tensor.memory.get(), tensor.bytes(),
                  legacy_stream());
    driver_->call(driver_->synchronize, legacy_stream());
  }
  return std::make_shared<Tensor>(
      Tensor{.dtype = tensor.dtype, .shape = tensor.shape, .memory = memory, .on_device = true});
}

void Gpu::download(std::byte* target, const std::byte* source, int64_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  driver_->call(driver_->download, target, on_device(source), bytes, legacy_stream());
  driver_->call(driver_->synchronize, legacy_stream());
}

}  // namespace ferrule::cuda
