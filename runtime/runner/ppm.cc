// Netpbm's grey and colour pictures, one after another in a stream, as ffmpeg and image editors write them.
#include <stdlib.h>

#include "error.h"

namespace runner {
namespace {

constexpr long kMaxNumber = 65535;
constexpr size_t kMaxPixels = 128'000'000;

bool IsSpace(int c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// The next character, with a comment standing for its line's end.
int Next(FILE* stream) {
  int c = fgetc(stream);
  if (c == '#') {
    while (c != EOF && c != '\n' && c != '\r') c = fgetc(stream);
  }
  return c;
}

int NextVisible(FILE* stream) {
  int c = Next(stream);
  while (IsSpace(c)) c = Next(stream);
  return c;
}

// A number up to kMaxNumber and the one character after it, or -1.
long ReadNumber(FILE* stream) {
  long number = -1;
  int c = NextVisible(stream);
  for (; c >= '0' && c <= '9' && number <= kMaxNumber; c = Next(stream))
    number = (number < 0 ? 0 : 10 * number) + c - '0';
  return number <= kMaxNumber && (IsSpace(c) || c == EOF) ? number : -1;
}

bool ReadValues(FILE* stream, bool as_text, long white, uint8_t* values, size_t count) {
  if (!as_text && white == 255) return fread(values, 1, count, stream) == count;
  for (size_t i = 0; i < count; ++i) {
    long value = as_text ? ReadNumber(stream) : fgetc(stream);
    if (!as_text && white > 255 && value >= 0) {
      const int low = fgetc(stream);
      value = low == EOF ? -1 : 256 * value + low;
    }
    if (value < 0 || value > white) return false;
    values[i] = static_cast<uint8_t>((255 * value + white / 2) / white);
  }
  return true;
}

bool ReadFrame(FILE* stream, int first, adderctl_frame* frame, adderctl_error* error) {
  const int kind = first == 'P' ? fgetc(stream) : 0;
  if (kind != '2' && kind != '3' && kind != '5' && kind != '6') {
    return Refuse(error, "it is not a PPM or PGM picture: convert it, as with ffmpeg -i PICTURE frame.ppm");
  }
  const long width = ReadNumber(stream), height = ReadNumber(stream), white = ReadNumber(stream);
  if (width < 1 || height < 1 || white < 1) return Refuse(error, "its header needs three numbers from 1 to 65535");
  const size_t area = static_cast<size_t>(width) * height;
  if (area > kMaxPixels) return Refuse(error, "it has more than 128 megapixels");
  const int channels = kind == '3' || kind == '6' ? 3 : 1;
  auto* pixels = static_cast<uint8_t*>(realloc(const_cast<uint8_t*>(frame->pixels), area * channels));
  if (!pixels) return Refuse(error, "out of memory");
  *frame = {pixels, static_cast<int>(width), static_cast<int>(height), channels, 0, 0};
  return ReadValues(stream, kind < '5', white, pixels, area * channels) ||
         Refuse(error, "it ends in the middle of a frame, or holds a value above its white");
}

}  // namespace
}  // namespace runner

int adderctl_read_frame(FILE* stream, adderctl_frame* frame, adderctl_error* error) {
  const int first = runner::NextVisible(stream);
  if (first == EOF) return ferror(stream) ? (runner::Refuse(error, "it cannot be read"), -1) : 0;
  return runner::ReadFrame(stream, first, frame, error) ? 1 : -1;
}

void adderctl_free_frame(adderctl_frame* frame) {
  free(const_cast<uint8_t*>(frame->pixels));
  *frame = {};
}
