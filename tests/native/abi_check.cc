// Compiles only if runtime/src/ort_abi.h agrees with ONNX Runtime's real header.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "ort_abi.h"

#pragma GCC diagnostic ignored "-Wignored-attributes"  // warn_unused_result is no part of a signature

// A declaration of ours, with each of our enumerations replaced by the real one.
template <class T>
struct Real {
  using Type = T;
};
template <class T>
struct Real<T*> {
  using Type = typename Real<T>::Type*;
};
template <class Result, class... Args>
struct Real<Result(Args...)> {
  using Type = typename Real<Result>::Type(typename Real<Args>::Type...);
};

#define CHECK_ENUM(Ours, Theirs)            \
  template <>                               \
  struct Real<ort::Ours> : Real<Theirs> {}; \
  static_assert(sizeof(ort::Ours) == sizeof(Theirs))
CHECK_ENUM(ErrorCode, OrtErrorCode);
CHECK_ENUM(ElementType, ONNXTensorElementDataType);
CHECK_ENUM(Characteristic, OrtCustomOpInputOutputCharacteristic);
CHECK_ENUM(MemoryType, OrtMemType);

static_assert(ort::kApiVersion <= ORT_API_VERSION);
static_assert(int{ort::kFail} == ORT_FAIL);
static_assert(int{ort::kInvalidArgument} == ORT_INVALID_ARGUMENT);
static_assert(int{ort::kFloat} == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
static_assert(int{ort::kUint8} == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
static_assert(int{ort::kInt8} == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
static_assert(int{ort::kRequired} == INPUT_OUTPUT_REQUIRED);
static_assert(int{ort::kDefaultMemory} == OrtMemTypeDefault);

// The real functions may be noexcept, which converts to ours.
template <class Ours, class Theirs>
constexpr bool kAgree = std::is_convertible_v<Theirs, typename Real<Ours>::Type> && sizeof(Ours) == sizeof(Theirs);

namespace ort {
#define CHECK_SLOT(position, name, Result, ...)                      \
  static_assert(offsetof(OrtApi, name) == position * sizeof(void*)); \
  static_assert(kAgree<Result (*)(__VA_ARGS__), decltype(OrtApi::name)>);
ADDERCTL_ORT_SLOTS(CHECK_SLOT)
}  // namespace ort

#define CHECK_OFFSET(Type, name) static_assert(offsetof(ort::Type, name) == offsetof(Ort##Type, name))
#define CHECK_FIELD(Type, name) \
  CHECK_OFFSET(Type, name);     \
  static_assert(kAgree<decltype(ort::Type::name), decltype(Ort##Type::name)>)

CHECK_FIELD(ApiBase, GetApi);
CHECK_FIELD(ApiBase, GetVersionString);

CHECK_FIELD(CustomOp, version);
CHECK_FIELD(CustomOp, CreateKernel);
CHECK_FIELD(CustomOp, GetName);
CHECK_FIELD(CustomOp, GetExecutionProviderType);
CHECK_FIELD(CustomOp, GetInputType);
CHECK_FIELD(CustomOp, GetInputTypeCount);
CHECK_FIELD(CustomOp, GetOutputType);
CHECK_FIELD(CustomOp, GetOutputTypeCount);
CHECK_FIELD(CustomOp, KernelCompute);
CHECK_FIELD(CustomOp, KernelDestroy);
CHECK_FIELD(CustomOp, GetInputCharacteristic);
CHECK_FIELD(CustomOp, GetOutputCharacteristic);
CHECK_FIELD(CustomOp, GetInputMemoryType);
CHECK_FIELD(CustomOp, GetVariadicInputMinArity);
CHECK_FIELD(CustomOp, GetVariadicInputHomogeneity);
CHECK_FIELD(CustomOp, GetVariadicOutputMinArity);
CHECK_FIELD(CustomOp, GetVariadicOutputHomogeneity);
CHECK_FIELD(CustomOp, CreateKernelV2);
CHECK_FIELD(CustomOp, KernelComputeV2);
CHECK_OFFSET(CustomOp, InferOutputShapeFn);
CHECK_FIELD(CustomOp, GetStartVersion);
CHECK_FIELD(CustomOp, GetEndVersion);
// The next field came with version 18, so ONNX Runtime never reads it from us.
static_assert(sizeof(ort::CustomOp) == offsetof(OrtCustomOp, GetMayInplace));
