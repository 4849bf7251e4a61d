#include "cpu/kernels/attention.h"

#include <cmath>

#include "cpu/fusion/functions.h"

namespace ferrule::cpu {

AttentionProblem::AttentionProblem(const Signature& signature, const Attributes& attributes)
    : scoring{.scale = static_cast<float>(attributes.get<double>("scale")),
              .softcap = static_cast<float>(attributes.get<double>("softcap")),
              .fill = static_cast<float>(attributes.get<double>("fill")),
              .replaces = attributes.get<std::string>("hiding") == "replace"},
      clears_nan_(attributes.get<std::string>("zero_rows") == "nan") {
  std::vector<Layout> operands = signature.operands;
  const int row_axis = operands[0].rank() - 2;
  positions = operands[kQuery].shape[row_axis], depth = operands[kQuery].shape.back();
  keys = operands[kValue].shape[row_axis], features = operands[kValue].shape.back();
  total_of_nothing = attributes.get<std::string>("zero_rows") != "none" || keys == 0;

  int group_axis = row_axis - 1;
  const auto shares_keys = [&](int axis) {
    return operands[kResult].shape[axis] > 1 && operands[kKey].strides[axis] == 0 &&
           operands[kValue].strides[axis] == 0;
  };
  while (group_axis >= 0 && !shares_keys(group_axis)) --group_axis;
  if (group_axis >= 0) group_ = operands[kResult].shape[group_axis];
  rows = positions * group_;

  static constexpr const char* kFlags[] = {"has_bias", "has_mask", "has_start", "has_end",
                                           "has_sink"};
  for (int operand = 0, index = 0; operand < kOperands; ++operand) {
    if (operand >= kBias && !attributes.flag(kFlags[operand - kBias])) continue;
    Layout& layout = operands[index];
    const int64_t step = layout.strides[row_axis];
    const bool reverses = attributes.flag("has_end") && operand != kKey && operand != kValue;
    places_[operand] = {.index = index++,
                        .type = layout.dtype,
                        .bytes = size_of(layout.dtype),
                        .first = reverses ? (positions - 1) * step : 0,
                        .member_step = group_axis >= 0 ? layout.strides[group_axis] : 0,
                        .steps = {reverses ? -step : step, layout.strides.back()}};
    if (group_axis >= 0) layout.shape[group_axis] = 1;
  }
  heads_ = StridedIterator(operands, 0, row_axis);
}

AttentionProblem::Matrix AttentionProblem::matrix(const Frame& frame, int64_t index) const {
  const StridedIterator::Offsets offsets = heads_.offsets(index);
  Matrix matrix = {};
  for (int operand = 0; operand < kOperands; ++operand) {
    if (const Place& place = places_[operand]; place.index >= 0)
      matrix[operand] =
          frame.data[place.index] + (offsets[place.index] + place.first) * place.bytes;
  }
  return matrix;
}

RunningSoftmax AttentionProblem::first_softmax(const Matrix& matrix, int64_t index) const {
  const float sink = has(kSink) ? *row(matrix, kSink, index) : -INFINITY;
  if (std::isfinite(sink)) return {.greatest = sink, .total = 1};
  return {.greatest = -INFINITY, .total = sink < 0 ? 0 : NAN};
}

// The result is 0, or NaN where a value is not finite.
void AttentionProblem::clear_if_spoiled(const Matrix& matrix, int64_t index, float total) const {
  if (!clears_nan_ || !std::isnan(total)) return;
  float* const result = row(matrix, kResult, index);
  std::fill_n(result, features, 0.0f);
  std::vector<float> value(features);
  const ElementLoop widen = cast_loop(type(kValue), DType::kFloat32);
  for (int64_t key = 0; key < keys; ++key) {
    convert_block(widen, value.data(), 1, key_row(matrix, kValue, key), steps(kValue).column,
                  features, 1);
    for (int64_t i = 0; i < features; ++i) result[i] += 0 * value[i];
  }
}

Kernel make_attention(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const Microkernel* const kernel =
      attributes.is_set("rounds") ? loader.catalog.find(DType::kBFloat16) : nullptr;
  return [&routines, paired = kernel ? kernel->attention : nullptr,
          attributes](const Signature& signature) {
    const AttentionProblem problem(signature, attributes);
    return suits_split_attention(problem)
               ? plan_split_attention(problem, routines)
               : plan_flash_attention(problem, routines, paired, signature.threads);
  };
}

}  // namespace ferrule::cpu
