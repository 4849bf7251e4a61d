#include "cuda/generated.h"

#include <array>

#include "cuda/stream.h"

namespace ferrule::cuda {
namespace {

constexpr int64_t kBlocksPerMultiprocessor = 32;  // several waves, so that the last matters little
constexpr size_t kMaxWords = 4096 / sizeof(int64_t);

class Program {
 public:
  Program(const Nvrtc& nvrtc, const std::string& source,
          const std::map<std::string, std::string>& headers)
      : nvrtc_(nvrtc) {
    std::vector<const char*> names, texts;
    for (const auto& [name, text] : headers) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    nvrtc.call(nvrtc.create_program, &handle_, source.c_str(), "kernels.cu",
               static_cast<int>(names.size()), texts.data(), names.data());
  }

  Program(const Program&) = delete;
  ~Program() { nvrtc_.destroy_program(&handle_); }

  void* handle() const { return handle_; }

  std::string read(const Function<int(void*, size_t*)>& size_of_text,
                   const Function<int(void*, char*)>& get_text) const {
    size_t size = 0;
    nvrtc_.call(size_of_text, handle_, &size);
    std::string text(size, '\0');
    if (size > 0) nvrtc_.call(get_text, handle_, text.data());
    return text;
  }

 private:
  const Nvrtc& nvrtc_;
  void* handle_ = nullptr;
};

void launch(const Driver& driver, void* entry, unsigned blocks, std::span<int64_t> words,
            void* stream) {
  size_t bytes = words.size_bytes();
  std::array<void*, 5> extra = {reinterpret_cast<void*>(CU_LAUNCH_PARAM_BUFFER_POINTER),
                                words.data(), reinterpret_cast<void*>(CU_LAUNCH_PARAM_BUFFER_SIZE),
                                &bytes, nullptr};
  driver.call(driver.launch, entry, blocks, 1u, 1u, unsigned{kThreads}, 1u, 1u, 0u, stream, nullptr,
              extra.data());
}

}  // namespace

std::string compile(const Nvrtc& nvrtc, const std::string& source,
                    const std::map<std::string, std::string>& headers,
                    const std::vector<std::string>& options) {
  const Program program(nvrtc, source, headers);
  std::vector<const char*> flags;
  for (const std::string& option : options) flags.push_back(option.c_str());
  if (const int status =
          nvrtc.compile(program.handle(), static_cast<int>(flags.size()), flags.data())) {
    throw DeviceError(std::string("NVRTC cannot compile the model's kernels: ") +
                      nvrtc.error_string(status) + "\n" +
                      program.read(nvrtc.log_size, nvrtc.log).c_str());
  }
  const std::string cubin = program.read(nvrtc.cubin_size, nvrtc.cubin);
  return cubin.empty() ? program.read(nvrtc.ptx_size, nvrtc.ptx) : cubin;
}

Code::~Code() {
  gpu_->clean_up([&] { std::ranges::for_each(modules_, gpu_->driver().unload_module); });
}

void Code::load(const std::string& image, const std::vector<std::string>& names) {
  const Gpu::Scope scope(*gpu_);
  const Driver& driver = gpu_->driver();
  void* module = nullptr;
  driver.call(driver.load_module, &module, image.c_str());
  modules_.push_back(module);
  for (const std::string& name : names) {
    driver.call(driver.find_function, &entries_[name], module, name.c_str());
  }
}

Kernel Code::kernel(std::string name, std::optional<int64_t> seed) const {
  return [code = shared_from_this(), name = std::move(name), seed](const Signature& signature) {
    const int64_t most_blocks = kBlocksPerMultiprocessor * code->gpu_->multiprocessors();
    const auto blocks =
        static_cast<unsigned>(std::clamp<int64_t>(signature.parameters.at(0), 1, most_blocks));
    Dims sizes(signature.parameters.begin() + 1, signature.parameters.end());
    const size_t count = kFirstOperandWord + signature.operands.size() + sizes.size();
    if (count > kMaxWords) throw std::logic_error("a kernel has too many parameters");
    const auto run = [&driver = code->gpu_->driver(), entry = code->entries_.at(name), seed, blocks,
                      sizes, count](const Frame& frame) {
      const Stream& stream = Stream::of(frame);
      std::array<int64_t, kMaxWords> words;
      words[kFaultWord] = on_device(stream.fault());
      words[kSiteWord] = frame.site;
      words[kRandomKeyWord] = seed ? frame.randomness.next_key(*seed) : 0;
      std::ranges::copy(
          sizes, std::ranges::transform(frame.data, &words[kFirstOperandWord], on_device).out);
      launch(driver, entry, blocks, std::span(words).first(count), stream.handle());
    };
    return Launch{.run = run, .repeats = !seed};
  };
}

}  // namespace ferrule::cuda
