// Checked access to one node's attributes, tensors and threads.
#pragma once

#include "core/threads.h"
#include "hosts/operator.h"

namespace adderctl {

constexpr Error kNotFinite = "an input holds NaN or infinity, which 8 bits cannot stand for";

struct Tensor {
  static constexpr size_t kMaxRank = 4;
  void* data = nullptr;
  size_t rank = 0;
  int64_t shape[kMaxRank] = {};

  template <class... Sizes>
  bool is(Sizes... sizes) const {
    const int64_t wanted[] = {static_cast<int64_t>(sizes)...};
    return rank == sizeof...(sizes) && memcmp(shape, wanted, sizeof wanted) == 0;
  }
};

struct NodeIdentity {
  OrtStatus* load(const Operator& of, ort::Api host, const OrtKernelInfo* info);

  const Operator* op;
  ort::Api api;
  const KernelSet* kernels;
  Buffer name;
};

// It keeps the first failure. After one, reads give zeros.
class Reader {
 public:
  Reader(const NodeIdentity& node, const OrtKernelInfo* info, OrtKernelContext* context)
      : node_(node), api_(node.api), info_(info), context_(context) {}

  OrtStatus* status() const { return status_; }
  const Operator& op() const { return *node_.op; }
  const KernelSet& kernels() const { return *node_.kernels; }

  // Both are true if nothing has failed so far.
  __attribute__((format(printf, 3, 4))) bool require(bool condition, const char* format, ...);
  bool accept(Error error) { return error ? require(false, "%s", error) : !status_; }
  bool all_finite(const void* floats, int64_t count) const {
    return count == 0 || !kernels().any_non_finite(static_cast<const float*>(floats), count);
  }

  // While loading.
  int64_t integer(const char* name, int64_t least, int64_t most);
  float real(const char* name);
  // How many there are, or 0 if they are missing or too many.
  size_t some_integers(const char* name, int64_t* values, size_t most);
  template <size_t kCount>
  void integers(const char* name, int64_t least, int64_t (&values)[kCount]) {
    bool valid = some_integers(name, values, kCount) == kCount;
    for (int64_t value : values) valid &= value >= least && value <= kMaxExtent;
    require(valid, "attribute '%s' must be %d integers from %d to 2^24", name, int(kCount), int(least));
  }
  Tensor constant(size_t index, const char* name);
  // Copies an initializer of finite floats, [rows, columns], with zeros for the rows that it leaves out. Returns the
  // columns, or 0 after a failure.
  int64_t float_rows(size_t index, const char* name, int64_t least_rows, int64_t most_rows, Buffer& copy);

  // While computing.
  Tensor input(size_t index, const char* name);
  void* output(size_t index, const int64_t (&shape)[4]);
  Threads threads() const;

 private:
  bool succeeded(OrtStatus* status) const;
  Tensor tensor(const OrtValue* value, size_t index, const char* name);

  const NodeIdentity& node_;
  const ort::Api api_;
  const OrtKernelInfo* const info_;
  OrtKernelContext* const context_;
  OrtStatus* status_ = nullptr;
};

}  // namespace adderctl
