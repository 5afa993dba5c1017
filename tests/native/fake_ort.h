// ONNX Runtime's side of the C interface, for one node at a time. It checks nothing, so a node meets all that the
// real one lets through and more, and it is fast enough to fuzz.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ort_abi.h"

struct OrtStatus {
  std::string message;
};

struct OrtValue {
  bool present = true, constant = true;
  ort::ElementType type = ort::kFloat;
  std::vector<int64_t> shape;
  std::vector<uint8_t> bytes;

  // False if that takes more than `most` elements.
  bool allocate(int64_t most);
};

struct OrtKernelInfo {
  std::string name;
  std::map<std::string, std::variant<int64_t, float, std::vector<int64_t>>> attributes;
  std::vector<OrtValue> inputs;
};

struct OrtKernelContext {
  const OrtKernelInfo& node;
  int64_t most_elements;  // in an output
  OrtValue outputs[2];
};

namespace fake_ort {

constexpr char kOutputRefused[] = "the host refuses an output of this size";

const OrtApi* api();
// As the library registers them.
const std::vector<const OrtCustomOp*>& operators();

}  // namespace fake_ort
