// Binds a class to ONNX Runtime's callbacks. The class has two methods, which report failures through the reader:
//   void load(Reader&)             once, with the node's attributes and initializers
//   void compute(Reader&) const    for each run; several threads may call it at once
#pragma once

#include "hosts/reader.h"

namespace adderctl {

template <class Body>
struct Node : OnHeap {
  NodeIdentity identity;
  Body body;
};

template <class Body>
constexpr ort::CustomOp callbacks_of() {
  using Op = const OrtCustomOp*;
  ort::CustomOp callbacks = {};
  callbacks.CreateKernelV2 = [](Op op, const OrtApi* table, const OrtKernelInfo* info, void** result) {
    const ort::Api api = {table};
    auto* node = new Node<Body>();
    OrtStatus* status =
        node ? node->identity.load(Operator::of(op), api, info) : api.CreateStatus(ort::kFail, kOutOfMemory);
    if (!status) {
      Reader reader(node->identity, info, nullptr);
      node->body.load(reader);
      status = reader.status();
    }
    if (status) delete node;
    *result = status ? nullptr : node;
    return status;
  };
  callbacks.KernelComputeV2 = [](void* erased, OrtKernelContext* context) {
    const auto& node = *static_cast<const Node<Body>*>(erased);
    Reader reader(node.identity, nullptr, context);
    node.body.compute(reader);
    return reader.status();
  };
  callbacks.KernelDestroy = [](void* node) { delete static_cast<Node<Body>*>(node); };
  return callbacks;
}

}  // namespace adderctl
