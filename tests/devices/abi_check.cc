// Compiles only if runner/ort_api.h agrees with ONNX Runtime's real header.
#include <onnxruntime_c_api.h>

#include "ort_api.h"

static_assert(int{ort::kDeviceAllocator} == OrtDeviceAllocator);
static_assert(int{ort::kLogFatalOnly} == ORT_LOGGING_LEVEL_FATAL);

// Here, the names of our enumerations stand for the real ones.
using AllocatorType = OrtAllocatorType;
using ElementType = ONNXTensorElementDataType;
using LoggingLevel = OrtLoggingLevel;
using MemoryType = OrtMemType;

#define CHECK_SLOT(position, name, Result, ...)                      \
  static_assert(offsetof(OrtApi, name) == position * sizeof(void*)); \
  [[maybe_unused]] constexpr Result (*k##name)(__VA_ARGS__) = OrtApi{}.name;
ADDERCTL_RUNNER_ORT_SLOTS(CHECK_SLOT)
