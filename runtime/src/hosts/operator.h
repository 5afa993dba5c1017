// An operator as ONNX Runtime sees it. docs/operators.md specifies each one, and operators.cc lists them.
#pragma once

#include "core/spec.h"
#include "ort_abi.h"

namespace adderctl {

// What the name of a layer's operator says.
struct LayerForm {
  Reduction reduction;
  bool has_levels, byte_input, byte_output, branch;
  Activation activation;
};

enum LayerInput { kX, kFirstResidual, kSecondResidual, kCoefficients, kPadding, kWeights, kActivationValues };

struct Operator {
  ort::CustomOp callbacks;  // first, so that ONNX Runtime's pointer is ours
  char name[48];
  ort::ElementType inputs[8], outputs[3];  // each list ends with a zero
  LayerForm form;                          // only for a layer

  static const Operator& of(const OrtCustomOp* handle) { return *reinterpret_cast<const Operator*>(handle); }
};

// Each is defined beside its class, through callbacks_of.
extern const ort::CustomOp kLayerNode, kPlanesNode, kGateNode, kFrameNode, kShuffleNode;

}  // namespace adderctl
