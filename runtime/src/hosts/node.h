// One node of an ONNX graph: what docs/operators.md specifies, checked and bound to a Layer.
#pragma once

#include "core/layer.h"
#include "ort_abi.h"

namespace adderctl {

enum Input { kX, kFirstResidual, kSecondResidual, kCoefficients, kPadding, kWeights };

struct Operator {
  ort::CustomOp callbacks;  // first, so that ONNX Runtime's pointer is ours
  const char* name;
  Reduction reduction;
  bool byte_input, byte_output, branch;
  bool levels;  // W picks among two or four levels
  bool planes;  // QuantizePlanes, whose inputs are X and the coefficients

  size_t input_count() const;
  ort::ElementType input_type(size_t index) const;
};

class Node : public OnHeap {
 public:
  Node(const Operator& op, ort::Api api) : op_(op), api_(api) {}

  OrtStatus* load(const OrtKernelInfo* info);
  OrtStatus* compute(OrtKernelContext* context) const;

 private:
  class Reader;

  bool all_finite(const void* floats, int64_t count) const;
  static void load_levels(Reader& reader, LayerSpec& spec);
  void load_layer(Reader& reader);
  void load_planes(Reader& reader);
  void compute_layer(Reader& reader) const;
  void compute_planes(Reader& reader) const;

  const Operator& op_;
  const ort::Api api_;
  const KernelSet* kernels_ = nullptr;
  Buffer name_;
  Layer layer_;
  int64_t end_padding_[2] = {};
  // QuantizePlanes.
  Buffer plane_coefficients_;
  int64_t plane_count_ = 0;
};

}  // namespace adderctl
