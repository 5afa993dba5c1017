// The messages that the runner reads and writes; adder_runtime/devices/protocol.py is the other end.
// All numbers are little-endian.
//
//   message = u32 magic, u32 kind, u32 number, u32 tensor count, the tensors
//   tensor  = u32 ONNX element type, u32 rank, i64 dimensions[rank], the elements
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

namespace runner {

constexpr uint32_t kMagic = 0x31524441;  // "ADR1"
constexpr uint32_t kMaxTensors = 64;
constexpr uint32_t kMaxRank = 8;
constexpr uint32_t kMaxNumber = 1 << 20;
constexpr size_t kMaxMessageBytes = size_t{1} << 30;

enum class Kind : uint32_t {
  kInputs = 1,  // Keep these tensors as the model's inputs. No reply.
  kRun,         // Run `number` times. Reply: the seconds of each run.
  kOutputs,     // Reply: the outputs of the last run.
  kExpect,      // Fail unless those outputs are within `number` millionths of these tensors. No reply.
  kReport,      // Reply: text, one "name value" a line.
  kProfile,     // Reply: ONNX Runtime's trace of the runs so far, as JSON text.
  kFrame,       // Label this frame, of height x width x channels bytes, `number` times. Reply: the seconds of each.
};

enum ElementType : uint32_t { kFloat = 1, kUint8 = 2, kDouble = 11 };

struct Tensor {
  uint32_t type;
  uint32_t rank;
  int64_t dims[kMaxRank];
  void* data;
  size_t bytes;
};

struct Message {
  Kind kind;
  uint32_t number;
  uint32_t count;
  Tensor tensors[kMaxTensors];
};

// Sets `bytes` from the type and the shape. Returns null, or what is wrong with them.
const char* SetByteCount(Tensor* tensor);

// Returns null and a message for FreeMessage, or what is wrong with the stream and an empty message.
const char* ReadMessage(FILE* stream, Message* message);
void FreeMessage(Message* message);

bool WriteMessage(FILE* stream, const Message& message);

}  // namespace runner
