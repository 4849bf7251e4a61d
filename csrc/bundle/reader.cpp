#include "bundle/reader.h"

#include <cstring>
#include <fstream>

#include "bundle/crc32.h"
#include "bundle/digest.h"
#include "bundle/validation.h"
#include "cpu/kernels/kernels.h"
#include "platform/float_mode.h"

namespace ferrule::bundle {
namespace {

// Far beyond the compiler's limits on control flow, and far within a small stack.
constexpr int kMaxNesting = 256;

// It is read and never mapped, since a mapped file that is cut short ends the process.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) {
    std::error_code failure;
    const bool is_regular = std::filesystem::is_regular_file(path, failure);
    if (failure) throw std::runtime_error(failure.message());
    if (!is_regular) throw std::runtime_error("it is not a regular file");
    stream_.open(path, std::ios::binary | std::ios::ate);
    if (!stream_) throw std::runtime_error("it cannot be opened for reading");
    size_ = stream_.tellg();
  }

  Trailer read_ends() {
    Header header = {};
    Trailer trailer;
    if (size_ >= int64_t{sizeof header}) read(0, std::as_writable_bytes(std::span(&header, 1)));
    if (header.magic != kMagic)
      throw std::runtime_error("it is not the model.program that `ferrule bundle` writes");
    if (header.source_digest != kSourceDigest)
      throw std::runtime_error("it was bundled with another build of the library");
    read(size_ - int64_t{sizeof trailer}, std::as_writable_bytes(std::span(&trailer, 1)));
    require(crc32(trailer.summed()) == trailer.checksum, "it is cut short, or its end has changed");
    return trailer;
  }

  Memory read(const Extent& extent, FunctionRef<Memory(int64_t)> allocator) {
    require(extent.bytes >= 0 && extent.bytes <= size_, "a part is larger than the file");
    Memory memory = allocator(extent.bytes);
    const std::span bytes(memory.get(), static_cast<size_t>(extent.bytes));
    read(extent.offset, bytes);
    require(crc32(bytes) == extent.checksum, "a checksum is wrong");
    return memory;
  }

 private:
  void read(int64_t offset, std::span<std::byte> target) {
    const int64_t bytes = std::ssize(target);
    require(offset >= 0 && offset <= size_ - bytes, "it is cut short");
    if (!stream_.seekg(offset).read(reinterpret_cast<char*>(target.data()), bytes))
      throw std::runtime_error("it cannot be read to its end");
  }

  std::ifstream stream_;
  int64_t size_;
};

// Of one description. It takes no more memory for a list than the words that it has read justify.
class Decoder {
 public:
  Decoder(InputFile& file, const Extent& extent, const cpu::Catalog& catalog, int threads)
      : file_(file),
        memory_(file.read(extent, [](int64_t bytes) { return allocate(bytes); })),
        words_(reinterpret_cast<const int64_t*>(memory_.get()), extent.bytes / sizeof(int64_t)),
        loader_{catalog, take<bool>(), threads} {}

  Description finish() && {
    Description description = take<Description>();
    require(words_.empty(), "its description goes on past its end");
    validate(description);
    return description;
  }

 private:
  template <class T>
  T take() {
    T value{};
    get(value);
    return value;
  }

  int64_t number(int64_t least, int64_t most) {
    require(!words_.empty(), "its description ends early");
    const int64_t word = words_.front();
    words_ = words_.subspan(1);
    require(least <= word && word <= most, "a number is out of range");
    return word;
  }

  int64_t length() { return number(0, std::ssize(words_)); }

  template <std::integral T>
  void get(T& value) {
    value = static_cast<T>(number(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  }

  template <class T>
    requires std::is_enum_v<T>
  void get(T& value) {
    value = static_cast<T>(number(0, static_cast<int64_t>(last_of(T{}))));
  }

  void get(double& value) { value = std::bit_cast<double>(take<int64_t>()); }

  void get(std::string& text) {
    constexpr int64_t kWord = sizeof(int64_t);
    const int64_t bytes = number(0, (std::ssize(words_) - 1) * kWord);
    text.assign(reinterpret_cast<const char*>(words_.data()), bytes);
    words_ = words_.subspan(ceil_div(bytes, kWord));
  }

  template <class T>
  void get(std::vector<T>& items) {
    for (int64_t left = length(); left > 0; --left) items.push_back(take<T>());
  }

  template <class... Types>
  void get(std::variant<Types...>& choice) {
    int64_t index = number(0, sizeof...(Types) - 1);
    ((index-- == 0 ? get(choice.template emplace<Types>()) : void()), ...);
  }

  template <Record T>
  void get(T& record) {
    std::apply([this](auto&... field) { (this->get(field), ...); }, fields_of(record));
  }

  void get(std::shared_ptr<Block>& block) {
    nested([&] { block = std::make_shared<Block>(take<Block>()); });
  }

  void get(std::shared_ptr<Attributes>& attributes) {
    std::map<std::string, Attributes::Value> values;
    nested([&] {
      for (int64_t left = length(); left > 0; --left) get(values[take<std::string>()]);
    });
    attributes = std::make_shared<Attributes>(std::move(values));
  }

  void get(std::shared_ptr<const Attributes>& attributes) {
    attributes = take<std::shared_ptr<Attributes>>();
  }

  void get(std::shared_ptr<PlannedSegment>& planned) {
    Segment segment = take<Segment>();
    validate(segment);
    planned = std::make_shared<PlannedSegment>(
        std::move(segment), [&](const std::string& name, const Attributes& attributes) {
          return cpu::make_kernel(name, loader_, attributes);
        });
  }

  void get(TensorPointer& tensor) {
    tensor = shared(tensors_, [&] {
      return elements([&](int64_t bytes) { return loader_.store.allocate(bytes); });
    });
  }

  // Their memory is their own, so that it is freed when they are packed.
  void get(std::shared_ptr<Weights>& weights) {
    weights = shared(weights_, [&] {
      const Tensor plain = elements([](int64_t bytes) { return allocate(bytes); });
      return Weights(Layout::dense(plain.dtype, plain.shape), plain.memory);
    });
    require(weights != nullptr, "a kernel lacks its weights");
  }

  Tensor elements(FunctionRef<Memory(int64_t)> allocator) {
    const DType dtype = take<DType>();
    const Dims shape = take<Dims>();
    const Extent extent = take<Extent>();
    require(checked_count(shape) * size_of(dtype) == extent.bytes, "a tensor has a wrong size");
    return {dtype, shape, file_.read(extent, allocator)};
  }

  template <class T>
  std::shared_ptr<T> shared(std::vector<std::shared_ptr<T>>& known, const auto& define) {
    const size_t index = number(0, std::ssize(known));
    if (index == known.size()) known.push_back(std::make_shared<T>(define()));
    return known[index];
  }

  void nested(FunctionRef<void()> read) {
    require(++depth_ <= kMaxNesting, "its description is nested too deeply");
    read();
    --depth_;
  }

  InputFile& file_;
  Memory memory_;
  std::span<const int64_t> words_;  // those that are left
  cpu::Loader loader_;
  std::vector<TensorPointer> tensors_ = {nullptr};
  std::vector<std::shared_ptr<Weights>> weights_ = {nullptr};
  int depth_ = 0;
};

}  // namespace

Description read_program(const std::filesystem::path& path, const cpu::Catalog& catalog,
                         int threads) {
  const platform::DefaultFloatMode mode;
  InputFile file(path);
  const Trailer trailer = file.read_ends();
  // The catalog is asked only if it must be, since asking may switch AMX on.
  const bool takes_bfloat16 = trailer.with_bfloat16.offset != trailer.without_bfloat16.offset &&
                              catalog.find(DType::kBFloat16) != nullptr;
  const Extent& extent = takes_bfloat16 ? trailer.with_bfloat16 : trailer.without_bfloat16;
  return Decoder(file, extent, catalog, threads).finish();
}

}  // namespace ferrule::bundle
