#include "message.h"

#include <stdlib.h>

namespace runner {
namespace {

constexpr char kCutOff[] = "it ends in the middle of a message";

// By ONNX element type; 0 for the undefined type and for strings.
constexpr size_t kElementBytes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};

bool Read(FILE* stream, void* data, size_t bytes) { return fread(data, 1, bytes, stream) == bytes; }

bool Write(FILE* stream, const void* data, size_t bytes) {
  return bytes == 0 || fwrite(data, 1, bytes, stream) == bytes;
}

const char* ReadTensor(FILE* stream, size_t bytes_left, Tensor* tensor) {
  if (!Read(stream, &tensor->type, sizeof tensor->type) || !Read(stream, &tensor->rank, sizeof tensor->rank)) {
    return kCutOff;
  }
  if (tensor->rank > kMaxRank) return "a tensor has more than 8 dimensions";
  if (!Read(stream, tensor->dims, tensor->rank * sizeof(int64_t))) return kCutOff;
  if (const char* problem = SetByteCount(tensor)) return problem;
  if (tensor->bytes > bytes_left) return "a message is larger than 1 GiB";
  tensor->data = malloc(tensor->bytes ? tensor->bytes : 1);
  if (!tensor->data) return "a tensor does not fit in memory";
  return Read(stream, tensor->data, tensor->bytes) ? nullptr : kCutOff;
}

}  // namespace

const char* SetByteCount(Tensor* tensor) {
  if (tensor->type >= sizeof kElementBytes / sizeof *kElementBytes || kElementBytes[tensor->type] == 0) {
    return "a tensor's elements are not numbers of a known type";
  }
  size_t bytes = kElementBytes[tensor->type];
  for (uint32_t axis = 0; axis < tensor->rank; ++axis) {
    const int64_t extent = tensor->dims[axis];
    if (extent < 0) return "a tensor has a negative dimension";
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxMessageBytes) {
      return "a tensor is larger than 1 GiB";
    }
  }
  tensor->bytes = bytes;
  return nullptr;
}

const char* ReadMessage(FILE* stream, Message* message) {
  *message = {};
  uint32_t header[4];
  if (!Read(stream, header, sizeof header)) return kCutOff;
  const auto [magic, kind, number, count] = header;
  if (magic != kMagic)
    return "it is not a stream of messages for this version of the runner (for frames, add - to the command)";
  if (Kind{kind} < Kind::kInputs || Kind{kind} > Kind::kFrame) return "a message is of an unknown kind";
  if (number > kMaxNumber) return "a message's number is above 1048576";
  if (count > kMaxTensors) return "a message has more than 64 tensors";
  message->kind = Kind{kind};
  message->number = number;
  size_t bytes_left = kMaxMessageBytes;
  while (message->count < count) {
    Tensor* tensor = &message->tensors[message->count++];
    if (const char* problem = ReadTensor(stream, bytes_left, tensor)) {
      FreeMessage(message);
      return problem;
    }
    bytes_left -= tensor->bytes;
  }
  return nullptr;
}

void FreeMessage(Message* message) {
  for (uint32_t i = 0; i < message->count; ++i) free(message->tensors[i].data);
  message->count = 0;
}

bool WriteMessage(FILE* stream, const Message& message) {
  const uint32_t header[] = {kMagic, static_cast<uint32_t>(message.kind), message.number, message.count};
  bool written = Write(stream, header, sizeof header);
  for (uint32_t i = 0; written && i < message.count; ++i) {
    const Tensor& tensor = message.tensors[i];
    const uint32_t layout[] = {tensor.type, tensor.rank};
    written = Write(stream, layout, sizeof layout) && Write(stream, tensor.dims, tensor.rank * sizeof(int64_t)) &&
              Write(stream, tensor.data, tensor.bytes);
  }
  return written && fflush(stream) == 0;
}

}  // namespace runner
