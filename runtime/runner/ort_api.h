// The calls of ONNX Runtime's C interface that the runner makes, beyond those of the operators.
// tests/devices/abi_check.cc proves each one against the real header.
#pragma once

#include "../src/ort_abi.h"

struct OrtAllocator;
struct OrtEnv;
struct OrtMemoryInfo;
struct OrtModelMetadata;
struct OrtRunOptions;
struct OrtSession;

namespace ort {

enum AllocatorType : int { kDeviceAllocator = 0 };
enum LoggingLevel : int { kLogFatalOnly = 4 };

#define ADDERCTL_RUNNER_ORT_SLOTS(X)                                                                             \
  X(2, GetErrorMessage, const char*, const OrtStatus*)                                                           \
  X(3, CreateEnv, OrtStatus*, LoggingLevel, const char*, OrtEnv**)                                               \
  X(7, CreateSession, OrtStatus*, const OrtEnv*, const char*, const OrtSessionOptions*, OrtSession**)            \
  X(9, Run, OrtStatus*, OrtSession*, const OrtRunOptions*, const char* const*, const OrtValue* const*, size_t,   \
    const char* const*, size_t, OrtValue**)                                                                      \
  X(10, CreateSessionOptions, OrtStatus*, OrtSessionOptions**)                                                   \
  X(14, EnableProfiling, OrtStatus*, OrtSessionOptions*, const char*)                                            \
  X(24, SetIntraOpNumThreads, OrtStatus*, OrtSessionOptions*, int)                                               \
  X(30, SessionGetInputCount, OrtStatus*, const OrtSession*, size_t*)                                            \
  X(31, SessionGetOutputCount, OrtStatus*, const OrtSession*, size_t*)                                           \
  X(36, SessionGetInputName, OrtStatus*, const OrtSession*, size_t, OrtAllocator*, char**)                       \
  X(37, SessionGetOutputName, OrtStatus*, const OrtSession*, size_t, OrtAllocator*, char**)                      \
  X(49, CreateTensorWithDataAsOrtValue, OrtStatus*, const OrtMemoryInfo*, void*, size_t, const int64_t*, size_t, \
    ElementType, OrtValue**)                                                                                     \
  X(69, CreateCpuMemoryInfo, OrtStatus*, AllocatorType, MemoryType, OrtMemoryInfo**)                             \
  X(76, AllocatorFree, OrtStatus*, OrtAllocator*, void*)                                                         \
  X(78, GetAllocatorWithDefaultOptions, OrtStatus*, OrtAllocator**)                                              \
  X(92, ReleaseEnv, void, OrtEnv*)                                                                               \
  X(94, ReleaseMemoryInfo, void, OrtMemoryInfo*)                                                                 \
  X(95, ReleaseSession, void, OrtSession*)                                                                       \
  X(96, ReleaseValue, void, OrtValue*)                                                                           \
  X(100, ReleaseSessionOptions, void, OrtSessionOptions*)                                                        \
  X(110, SessionEndProfiling, OrtStatus*, OrtSession*, OrtAllocator*, char**)                                    \
  X(111, SessionGetModelMetadata, OrtStatus*, const OrtSession*, OrtModelMetadata**)                             \
  X(116, ModelMetadataLookupCustomMetadataMap, OrtStatus*, const OrtModelMetadata*, OrtAllocator*, const char*,  \
    char**)                                                                                                      \
  X(118, ReleaseModelMetadata, void, OrtModelMetadata*)

struct SessionApi : Api {
  ADDERCTL_RUNNER_ORT_SLOTS(ADDERCTL_ORT_METHOD)
};

}  // namespace ort
