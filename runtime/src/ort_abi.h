// The part of ONNX Runtime's C interface that we call. No wheel ships its header, and its function table only ever
// grows, so slots are declared by position. tests/native/abi_check.cc proves each one against the real header.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct OrtApi;
struct OrtApiBase;
struct OrtCustomOp;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace ort {

constexpr uint32_t kApiVersion = 17;

enum ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum ElementType : int { kFloat = 1, kUint8 = 2, kInt8 = 3, kDouble = 11 };
enum Characteristic : int { kRequired = 0 };
enum MemoryType : int { kDefaultMemory = 0 };

// X(position, name, result, parameters...)
#define ADDERCTL_ORT_SLOTS(X)                                                                                 \
  X(0, CreateStatus, OrtStatus*, ErrorCode, const char*)                                                      \
  X(26, CreateCustomOpDomain, OrtStatus*, const char*, OrtCustomOpDomain**)                                   \
  X(27, CustomOpDomain_Add, OrtStatus*, OrtCustomOpDomain*, const OrtCustomOp*)                               \
  X(28, AddCustomOpDomain, OrtStatus*, OrtSessionOptions*, OrtCustomOpDomain*)                                \
  X(51, GetTensorMutableData, OrtStatus*, OrtValue*, void**)                                                  \
  X(60, GetTensorElementType, OrtStatus*, const OrtTensorTypeAndShapeInfo*, ElementType*)                     \
  X(61, GetDimensionsCount, OrtStatus*, const OrtTensorTypeAndShapeInfo*, size_t*)                            \
  X(62, GetDimensions, OrtStatus*, const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)                        \
  X(65, GetTensorTypeAndShape, OrtStatus*, const OrtValue*, OrtTensorTypeAndShapeInfo**)                      \
  X(85, KernelInfoGetAttribute_float, OrtStatus*, const OrtKernelInfo*, const char*, float*)                  \
  X(86, KernelInfoGetAttribute_int64, OrtStatus*, const OrtKernelInfo*, const char*, int64_t*)                \
  X(90, KernelContext_GetInput, OrtStatus*, const OrtKernelContext*, size_t, const OrtValue**)                \
  X(91, KernelContext_GetOutput, OrtStatus*, OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**)   \
  X(93, ReleaseStatus, void, OrtStatus*)                                                                      \
  X(99, ReleaseTensorTypeAndShapeInfo, void, OrtTensorTypeAndShapeInfo*)                                      \
  X(101, ReleaseCustomOpDomain, void, OrtCustomOpDomain*)                                                     \
  X(130, AddSessionConfigEntry, OrtStatus*, OrtSessionOptions*, const char*, const char*)                     \
  X(163, KernelInfoGetAttributeArray_int64, OrtStatus*, const OrtKernelInfo*, const char*, int64_t*, size_t*) \
  X(237, HasSessionConfigEntry, OrtStatus*, const OrtSessionOptions*, const char*, int*)                      \
  X(244, KernelInfo_GetNodeName, OrtStatus*, const OrtKernelInfo*, char*, size_t*)                            \
  X(249, KernelInfoGetConstantInput_tensor, OrtStatus*, const OrtKernelInfo*, size_t, int*, const OrtValue**) \
  X(274, KernelContext_ParallelFor, OrtStatus*, const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*)

// Declares a method that calls one slot of `table`.
#define ADDERCTL_ORT_METHOD(position, name, Result, ...)                              \
  template <class... Args>                                                            \
  Result name(Args... args) const {                                                   \
    return reinterpret_cast<Result (*const*)(__VA_ARGS__)>(table)[position](args...); \
  }

struct Api {
  const OrtApi* table;
  ADDERCTL_ORT_SLOTS(ADDERCTL_ORT_METHOD)
};

struct ApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// OrtCustomOp as of kApiVersion.
struct CustomOp {
  uint32_t version;
  void* (*CreateKernel)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*);
  const char* (*GetName)(const OrtCustomOp*);
  const char* (*GetExecutionProviderType)(const OrtCustomOp*);
  ElementType (*GetInputType)(const OrtCustomOp*, size_t);
  size_t (*GetInputTypeCount)(const OrtCustomOp*);
  ElementType (*GetOutputType)(const OrtCustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const OrtCustomOp*);
  void (*KernelCompute)(void*, OrtKernelContext*);
  void (*KernelDestroy)(void*);
  Characteristic (*GetInputCharacteristic)(const OrtCustomOp*, size_t);
  Characteristic (*GetOutputCharacteristic)(const OrtCustomOp*, size_t);
  MemoryType (*GetInputMemoryType)(const OrtCustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const OrtCustomOp*);
  int (*GetVariadicInputHomogeneity)(const OrtCustomOp*);
  int (*GetVariadicOutputMinArity)(const OrtCustomOp*);
  int (*GetVariadicOutputHomogeneity)(const OrtCustomOp*);
  OrtStatus* (*CreateKernelV2)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  OrtStatus* (*KernelComputeV2)(void*, OrtKernelContext*);
  void (*InferOutputShapeFn)();  // never set: with it, ONNX Runtime 1.17 and 1.20 can crash
  int (*GetStartVersion)(const OrtCustomOp*);
  int (*GetEndVersion)(const OrtCustomOp*);
};

}  // namespace ort
