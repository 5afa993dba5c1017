#include "hosts/reader.h"

#include <stdarg.h>
#include <stdio.h>

namespace adderctl {

OrtStatus* NodeIdentity::load(const Operator& of, ort::Api host, const OrtKernelInfo* info) {
  op = &of;
  api = host;
  kernels = select_kernels();
  Reader reader(*this, info, nullptr);
  size_t length = 0;
  if (OrtStatus* status = api.KernelInfo_GetNodeName(info, static_cast<char*>(nullptr), &length)) return status;
  if (!reader.accept(name.allocate_zeros(length + 1) ? nullptr : kOutOfMemory)) return reader.status();
  if (OrtStatus* status = api.KernelInfo_GetNodeName(info, name.data<char>(), &length)) return status;
  reader.accept(kernels ? nullptr : kUnknownKernel);
  return reader.status();
}

bool Reader::require(bool condition, const char* format, ...) {
  if (condition || status_) return !status_;
  char cause[256], message[640];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  const char* name = node_.name.data<char>();
  snprintf(message, sizeof message, "%s node '%.300s': %s", op().name, name ? name : "", cause);
  status_ = api_.CreateStatus(ort::kInvalidArgument, message);
  return false;
}

int64_t Reader::integer(const char* name, int64_t least, int64_t most) {
  int64_t value = 0;
  const bool found = succeeded(api_.KernelInfoGetAttribute_int64(info_, name, &value));
  return require(found && value >= least && value <= most, "attribute '%s' must be an integer from %lld to %lld", name,
                 static_cast<long long>(least), static_cast<long long>(most))
             ? value
             : 0;
}

float Reader::real(const char* name) {
  float value = 0;
  require(succeeded(api_.KernelInfoGetAttribute_float(info_, name, &value)), "attribute '%s' must be a float", name);
  return value;
}

size_t Reader::some_integers(const char* name, int64_t* values, size_t most) {
  return succeeded(api_.KernelInfoGetAttributeArray_int64(info_, name, values, &most)) ? most : 0;
}

Tensor Reader::constant(size_t index, const char* name) {
  int is_constant = 0;
  const OrtValue* value = nullptr;
  const bool found = succeeded(api_.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
  require(found && is_constant, "input '%s' must be an initializer", name);
  return tensor(value, index, name);
}

int64_t Reader::float_rows(size_t index, const char* name, int64_t least_rows, int64_t most_rows, Buffer& copy) {
  const Tensor values = constant(index, name);
  const int64_t rows = values.shape[0], columns = values.shape[1];
  const bool fits = values.rank == 2 && rows >= least_rows && rows <= most_rows && columns > 0;
  if (!(least_rows == most_rows
            ? require(fits, "'%s' must be [%d, channels]", name, int(most_rows))
            : require(fits, "'%s' must be [%d to %d, channels]", name, int(least_rows), int(most_rows))) ||
      !require(all_finite(values.data, rows * columns), "'%s' holds NaN or infinity", name) ||
      !accept(copy.allocate_zeros(most_rows * columns * sizeof(float) + kSlackBytes) ? nullptr : kOutOfMemory)) {
    return 0;
  }
  memcpy(copy.data(), values.data, rows * columns * sizeof(float));
  return columns;
}

Tensor Reader::input(size_t index, const char* name) {
  const OrtValue* value = nullptr;
  require(succeeded(api_.KernelContext_GetInput(context_, index, &value)), "input '%s' is missing", name);
  return tensor(value, index, name);
}

void* Reader::output(size_t index, const int64_t (&shape)[4]) {
  OrtValue* value = nullptr;
  void* data = nullptr;
  if (!status_) status_ = api_.KernelContext_GetOutput(context_, index, shape + 0, size_t{4}, &value);
  if (!status_ && value) status_ = api_.GetTensorMutableData(value, &data);
  require(value, "an output is missing");
  return data;
}

Threads Reader::threads() const {
  const auto run = [](const Threads& threads, size_t count, void (*work)(void*, size_t), void* job) {
    const Reader& reader = *static_cast<const Reader*>(threads.host);
    return reader.succeeded(reader.api_.KernelContext_ParallelFor(reader.context_, work, count, size_t{0}, job));
  };
  return {run, this, 32};
}

bool Reader::succeeded(OrtStatus* status) const {
  if (status) api_.ReleaseStatus(status);
  return !status;
}

Tensor Reader::tensor(const OrtValue* value, size_t index, const char* name) {
  Tensor result;
  OrtTensorTypeAndShapeInfo* info = nullptr;
  if (status_ ||
      !require(value && succeeded(api_.GetTensorTypeAndShape(value, &info)), "input '%s' must be a tensor", name)) {
    return result;
  }
  ort::ElementType type{};
  const bool valid = succeeded(api_.GetTensorElementType(info, &type)) && type == op().inputs[index] &&
                     succeeded(api_.GetDimensionsCount(info, &result.rank)) && result.rank <= Tensor::kMaxRank &&
                     succeeded(api_.GetDimensions(info, result.shape + 0, result.rank)) &&
                     succeeded(api_.GetTensorMutableData(const_cast<OrtValue*>(value), &result.data));
  api_.ReleaseTensorTypeAndShapeInfo(info);
  return require(valid, "input '%s' has the wrong element type, or more than 4 dimensions", name) ? result : Tensor{};
}

}  // namespace adderctl
