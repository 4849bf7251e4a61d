// cuDNN's entry points, of its graph API.
#include <cstring>

#include "convolution.h"
#include "streams.h"

namespace standin::cudnn {
namespace {

struct Context {
  int device;
  cudaStream_t stream = nullptr;
};

// In the order of the heuristics, which puts the two that are unfit first.
enum Engine : int64_t { winograd, compiling, tensor_cores, plain, engines };

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::vector<char> bytes;
  };

  cudnnBackendDescriptorType_t kind;
  std::map<int, Attribute> attributes = {};
  bool finalized = false;
  std::optional<Problem> problem = {};  // of a graph, and of all that is made from one
  Engine engine = {};

  bool has(int name) const { return attributes.contains(name); }

  template <class T>
  std::vector<T> all(int name, cudnnBackendAttributeType_t type) const {
    require(has(name) && attributes.at(name).type == type, bad,
            "attribute %d is missing, or is not of type %d", name, type);
    const std::vector<char>& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  template <class T>
  T one(int name, cudnnBackendAttributeType_t type) const {
    const std::vector<T> values = all<T>(name, type);
    require(values.size() == 1, bad, "attribute %d has %zu values", name, values.size());
    return values[0];
  }

  std::vector<int64_t> integers(int name) const { return all<int64_t>(name, CUDNN_TYPE_INT64); }
  const Descriptor& part(int name, cudnnBackendDescriptorType_t expected) const;
};

auto& contexts = immortal<Handles<cudnnHandle_t, Context>>("cudnn_handle", bad);
auto& descriptors = immortal<Handles<void*, Descriptor>>("descriptor", bad);

const Descriptor& finalized(void* handle, cudnnBackendDescriptorType_t kind) {
  const Descriptor& found = descriptors[handle];
  require(found.kind == kind && found.finalized, bad, "expected a finalized descriptor of kind %d",
          kind);
  return found;
}

const Descriptor& Descriptor::part(int name, cudnnBackendDescriptorType_t expected) const {
  return cudnn::finalized(one<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR), expected);
}

size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
      return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
      return 8;
    default:
      return 4;
  }
}

Element element_of(int type) {
  if (type == CUDNN_DATA_FLOAT) return Element::float32;
  if (type == CUDNN_DATA_HALF) return Element::float16;
  require(type == CUDNN_DATA_BFLOAT16, unsupported, "the stand-in lacks the type %d", type);
  return Element::bfloat16;
}

Context& current(cudnnHandle_t handle) {
  require(contexts[handle].device == current_device(), bad, "the handle is of another device");
  return contexts[handle];
}

Tensor tensor_of(const Descriptor& operation, int name) {
  const Descriptor& given = operation.part(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  const Tensor tensor = {
      element_of(given.one<int>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)),
      given.integers(CUDNN_ATTR_TENSOR_DIMENSIONS),
      given.integers(CUDNN_ATTR_TENSOR_STRIDES),
      given.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64),
      given.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64),
      given.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN) != 0};
  const size_t rank = tensor.sizes.size();
  require((rank == 4 || rank == 5) && tensor.strides.size() == rank, bad, "a tensor has %zu axes",
          rank);
  require(std::ranges::min(tensor.sizes) > 0 && std::ranges::min(tensor.strides) > 0, bad,
          "sizes and strides must be positive");
  return tensor;
}

Convolution convolution_of(const Descriptor& given) {
  const size_t rank = given.one<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64);
  const auto per_axis = [&](int name, int64_t least) {
    const std::vector<int64_t> values = given.integers(name);
    require(values.size() == rank && rank <= 3 && std::ranges::min(values) >= least, bad,
            "attribute %d has not a number from %ld up for each axis", name, least);
    return spatial(values.data(), rank, least);
  };
  require(
      given.one<int>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE) == CUDNN_DATA_FLOAT &&
          given.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
              CUDNN_CROSS_CORRELATION,
      unsupported, "the stand-in has only cross-correlation, computed in float32");
  const Spatial padding = per_axis(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0);
  require(padding == per_axis(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0), unsupported,
          "the padding is not symmetric");
  return {rank, padding, per_axis(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1),
          per_axis(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1)};
}

void add_step(Problem& problem, const Descriptor& step) {
  const Tensor x = tensor_of(step, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
  require(x.id == problem.y.id && x.is_virtual && !problem.has_relu, unsupported,
          "an operation does not go on from the one before");
  const int mode =
      step.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .one<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE);
  problem.y = tensor_of(step, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  problem.has_relu = mode == CUDNN_POINTWISE_RELU_FWD;
  if (problem.has_relu) return;
  require(mode == CUDNN_POINTWISE_ADD && !problem.bias, unsupported, "no engine has these steps");
  const Tensor term = tensor_of(step, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  (term.sizes == x.sizes && !problem.z ? problem.z : problem.bias) = term;
}

Problem problem_of(const Descriptor& graph) {
  current(graph.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE));
  const auto steps = graph.all<void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  const Descriptor& first =
      finalized(steps.at(0), CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  require(
      first.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT) == 1 &&
          first.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT) == 0,
      unsupported, "the stand-in does not scale");
  Problem problem = {tensor_of(first, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                     tensor_of(first, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
                     convolution_of(first.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                               CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)),
                     tensor_of(first, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)};
  for (size_t i = 1; i < steps.size(); ++i) {
    add_step(problem, finalized(steps[i], CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR));
  }
  problem.check();
  return problem;
}

void derive(Descriptor& target, const Descriptor& source, Engine engine) {
  target.problem = source.problem;
  target.engine = engine;
  target.finalized = true;
}

int64_t workspace_bytes(const Descriptor& plan) {
  return plan.engine == plain ? 0 : 1000 + plan.problem->y.sizes[1];
}

std::vector<int> notes_of(Engine engine, int name) {
  if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) {
    return std::vector<int>(engine == compiling, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  }
  if (engine == winograd) return {CUDNN_NUMERICAL_NOTE_WINOGRAD};
  return std::vector<int>(engine == tensor_cores, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

// Writes at most `room` values, and gives their number.
int64_t read_attribute(const Descriptor& source, int name, int64_t room, void* values) {
  const auto part = [&](int64_t i, cudnnBackendDescriptorType_t kind) -> Descriptor& {
    Descriptor& found = descriptors[static_cast<void**>(values)[i]];
    require(found.kind == kind && !found.finalized, bad, "expected a new descriptor of kind %d",
            kind);
    return found;
  };
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    const int64_t count = setting("no_heuristics") ? 0 : std::min<int64_t>(room, engines);
    for (int64_t i = 0; i < count; ++i) {
      derive(part(i, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR), source, static_cast<Engine>(i));
    }
    return count;
  }
  if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    derive(part(0, CUDNN_BACKEND_ENGINE_DESCRIPTOR), source, source.engine);
    return 1;
  }
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(values) = workspace_bytes(source);
    return 1;
  }
  require(name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE || name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, bad,
          "the stand-in lacks attribute %d", name);
  const std::vector<int> notes = notes_of(source.engine, name);
  std::ranges::copy(notes, static_cast<int*>(values));
  return std::ssize(notes);
}

Forward forward_of(const Descriptor& plan, const Descriptor& pack) {
  const Problem& problem = *plan.problem;
  const auto ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  const Workspace workspace = {
      pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR),
      static_cast<size_t>(workspace_bytes(plan))};
  const auto bound = [&](const char* name, const Tensor& tensor) {
    const size_t place = std::ranges::find(ids, tensor.id) - ids.begin();
    require(place < pointers.size(), bad, "%s has no address", name);
    const Operand operand = tensor.operand(name, pointers[place]);
    operand.require_aligned(tensor.alignment, bad);
    workspace.require_fit(workspace.bytes, {operand}, bad);
    return operand;
  };
  const Operand y = bound("y", problem.y);
  const auto input = [&](const char* name, const std::optional<Tensor>& tensor) {
    if (!tensor) return std::optional<Operand>();
    y.require_apart(bound(name, *tensor), bad);
    return std::optional(bound(name, *tensor));
  };
  const bool tf32 = problem.x.element == Element::float32 && plan.engine == tensor_cores;
  return {problem,
          tf32,
          *input("x", problem.x),
          *input("w", problem.w),
          y,
          input("z", problem.z),
          input("the bias", problem.bias),
          workspace};
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t) { return "see the stand-in's violations"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call<cudnnStatus_t>([&] {
    forbid_while_capturing();
    *handle = contexts.add({current_device()});
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call<cudnnStatus_t>([&] {
    forbid_while_capturing();
    contexts.remove(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call<cudnnStatus_t>([&] {
    current_stream(stream);
    current(handle).stream = stream;
  });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, void** handle) {
  return call<cudnnStatus_t>([&] { *handle = descriptors.add({kind}); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* handle) {
  return call<cudnnStatus_t>([&] { descriptors.remove(handle); });
}

cudnnStatus_t cudnnBackendSetAttribute(void* handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  return call<cudnnStatus_t>([&] {
    require(!descriptors[handle].finalized && count > 0, bad, "attribute %d is late or empty",
            name);
    const auto* first = static_cast<const char*>(values);
    descriptors[handle].attributes[name] = {type, {first, first + count * size_of(type)}};
  });
}

cudnnStatus_t cudnnBackendFinalize(void* handle) {
  return call<cudnnStatus_t>([&] {
    Descriptor& own = descriptors[handle];
    if (own.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) own.problem = problem_of(own);
    if (own.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      ++counter("cudnn_heuristics");
      derive(
          own,
          own.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
          {});
    }
    if (own.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      const Descriptor& chosen =
          own.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      require(chosen.engine >= tensor_cores, unsupported, "an engine with an unfit note is used");
      if (setting("fail_plans")) throw Error{CUDNN_STATUS_INTERNAL_ERROR, {}};
      derive(own, chosen, chosen.engine);
    }
    own.finalized = true;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(void* const handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t room, int64_t* count,
                                       void* values) {
  return call<cudnnStatus_t>([&] {
    require(descriptors[handle].finalized && room > 0, bad, "attribute %d is read early", name);
    *count = read_attribute(descriptors[handle], name, room, values);
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* pack) {
  return call<cudnnStatus_t>([&] {
    Stream& stream = current_stream(current(handle).stream);
    const Forward forward = forward_of(finalized(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
                                       finalized(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
    if (setting("decline_launches")) throw Error{unsupported, {}};
    submit(stream, {"cudnnBackendExecute", forward});
    ++counter("convolutions");
    ++counter(format("convolutions_%s", forward.tf32 ? "tf32" : name_of(forward.x.element)));
  });
}
}

}  // namespace standin::cudnn
