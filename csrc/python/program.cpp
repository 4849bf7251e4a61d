#include <pybind11/stl.h>

#include "python/bindings.h"
#include "python/convert.h"
#include "python/gil.h"
#include "runtime/executor.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

using Slots = std::vector<Slot>;
using Registers = std::vector<int>;
using BlockPointer = std::shared_ptr<Block>;

void bind_memory(py::module_& module) {
  py::classh<Tensor>(module, "Tensor")
      .def("array", &as_array)
      .def_readonly("shape", &Tensor::shape)
      .def_property_readonly("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype); });
  py::classh<WeightStore>(module, "WeightStore")
      .def(py::init())
      .def("allocate", [](WeightStore& store, const std::string& name, Dims shape) {
        const DType dtype = dtype_named(name);
        Memory memory = store.allocate(checked_count(shape) * size_of(dtype));
        return Tensor{dtype, std::move(shape), std::move(memory)};
      });
}

// Not `py::native_enum`: reading one runs Python code, during which a thread may be ended; see
// gil.h.
void bind_segment(py::module_& module) {
  py::enum_<SizeOp>(module, "SizeOp")
      .value("CONSTANT", SizeOp::kConstant)
      .value("SYMBOL", SizeOp::kSymbol)
      .value("ADD", SizeOp::kAdd)
      .value("MULTIPLY", SizeOp::kMultiply)
      .value("FLOORDIV", SizeOp::kFloorDiv)
      .value("MOD", SizeOp::kMod)
      .value("MIN", SizeOp::kMin)
      .value("MAX", SizeOp::kMax)
      .value("BROADCAST", SizeOp::kBroadcast)
      .value("SELECT", SizeOp::kSelect);
  py::enum_<Buffer::Kind>(module, "BufferKind")
      .value("CONSTANT", Buffer::Kind::kConstant)
      .value("ARGUMENT", Buffer::Kind::kArgument)
      .value("RESULT", Buffer::Kind::kResult)
      .value("TEMPORARY", Buffer::Kind::kTemporary);

  py::classh<KernelLoader>(module, "KernelLoader");
  py::classh<Attributes>(module, "Attributes")
      .def(py::init<std::map<std::string, Attributes::Value>>());
  py::classh<Buffer>(module, "Buffer")
      .def(py::init([](Buffer::Kind kind, const std::string& dtype, Slots shape,
                       std::shared_ptr<Tensor> constant) {
        return Buffer{kind, dtype_named(dtype), std::move(shape), std::move(constant)};
      }));
  py::classh<View>(module, "View")
      .def(py::init(
          [](int buffer, const std::string& dtype, Slot offset, Slots shape, Slots strides) {
            return View{buffer, dtype_named(dtype), offset, std::move(shape), std::move(strides)};
          }));
  bind_struct<SizeInstruction, SizeOp, int64_t, int64_t, int64_t>(module, "SizeInstruction");
  bind_struct<Call, std::string, std::shared_ptr<Attributes>, int, std::vector<View>, Slots, int,
              bool>(module, "Call");
  bind_struct<Check, Slot, Slots, int>(module, "Check");
  py::classh<PlanningCounts>(module, "PlanningCounts")
      .def_readonly("plans", &PlanningCounts::plans)
      .def_readonly("layouts", &PlanningCounts::layouts)
      .def_readonly("launches", &PlanningCounts::launches);
  py::classh<PlannedSegment>(module, "Segment")
      .def(py::init([](std::vector<int> symbols, std::vector<SizeInstruction> code,
                       std::vector<Check> checks, std::vector<Buffer> buffers,
                       std::vector<Call> calls, const KernelLoader& load) {
        const ReleasedGil no_gil;
        return PlannedSegment({std::move(symbols), std::move(code), std::move(checks),
                               std::move(buffers), std::move(calls)},
                              load);
      }))
      .def("arena_bytes",
           [](const PlannedSegment& planned, Dims symbols) {
             if (symbols.size() != planned.segment().symbols.size()) {
               throw py::value_error("expected a value for each of the segment's symbols");
             }
             return planned.arena_bytes(std::move(symbols));
           })
      .def("latest_methods",
           [](const PlannedSegment& planned) {
             std::vector<std::string> methods(planned.segment().calls.size());
             const std::shared_ptr<const Plan> plan = planned.latest_plan();
             for (size_t i = 0; plan && i < methods.size(); ++i)
               methods[i] = plan->launches[i] ? plan->launches[i]->method : "";
             return methods;
           })
      .def_property_readonly("counts", &PlannedSegment::counts);
}

void bind_steps(py::module_& module) {
  using Kind = SequenceAction::Kind;
  py::enum_<Kind>(module, "SequenceKind")
      .value("MAKE", Kind::kMake)
      .value("LENGTH", Kind::kLength)
      .value("AT", Kind::kAt)
      .value("INSERT", Kind::kInsert)
      .value("ERASE", Kind::kErase)
      .value("CONCAT", Kind::kConcat)
      .value("STACK", Kind::kStack)
      .value("RANK", Kind::kRank)
      .value("AS_RANK", Kind::kAsRank);
  bind_struct<Block, Registers, std::vector<Step>, Registers, Registers>(module, "Block");
  bind_struct<BindShape, std::vector<std::pair<int, int>>>(module, "BindShape");
  bind_struct<BindElements, std::vector<int>, bool>(module, "BindElements");
  bind_struct<Branch, BlockPointer, BlockPointer>(module, "Branch");
  bind_struct<Loop, BlockPointer>(module, "Loop");
  bind_struct<SequenceAction, Kind, int>(module, "SequenceAction");
  bind_struct<HostCall, int>(module, "HostCall");
  bind_struct<Step, Step::Action, Registers, Registers, Registers, int>(module, "Step");
}

}  // namespace

void bind_program(py::module_& module) {
  bind_memory(module);
  bind_segment(module);
  bind_steps(module);
  bind_struct<Program, int, int, bool, BlockPointer>(module, "Program");
  py::classh<QueueMaker>(module, "Device");
  module.def("cpu_device", [] { return QueueMaker([] { return std::make_unique<Queue>(); }); });
  py::classh<Executor>(module, "Executor").def(py::init<Program, int, QueueMaker>());
}

}  // namespace ferrule::python
