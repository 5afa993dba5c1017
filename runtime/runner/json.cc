#include "json.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace runner {
namespace {

constexpr char kSpace[] = " \t\r\n";

// strtod expects the decimal mark of the app's locale, so it gets the digits without one.
const char* ReadNumber(const char* text, double* value) {
  const int whole = static_cast<int>(strspn(text, "-0123456789"));
  const char* fraction = text + whole + (text[whole] == '.');
  const int decimals = static_cast<int>(strspn(fraction, "0123456789"));
  char* end = const_cast<char*>(fraction + decimals);
  const long exponent = *end == 'e' || *end == 'E' ? strtol(end + 1, &end, 10) : 0;
  if (whole == 0 || whole + decimals > 40 || exponent < -400 || exponent > 400) return nullptr;
  char digits[64];
  snprintf(digits, sizeof digits, "%.*s%.*se%d", whole, text, decimals, fraction,
           static_cast<int>(exponent) - decimals);
  *value = strtod(digits, nullptr);
  return end;
}

// The code in "\uXXXX", or -1.
long ReadUnit(const char* text) {
  if (strncmp(text, "\\u", 2) != 0 || strspn(text + 2, "0123456789abcdefABCDEF") < 4) return -1;
  const char digits[] = {text[2], text[3], text[4], text[5], '\0'};
  return strtol(digits, nullptr, 16);
}

char* WriteUtf8(long code, char* out) {
  if (code == 0 || (code >= 0xd800 && code < 0xe000)) code = 0xfffd;
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = static_cast<char>(more ? (0xff80 >> more) | (code >> 6 * more) : code);
  for (int i = more - 1; i >= 0; --i) *out++ = static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
  return out;
}

// `in` is at a backslash. Returns what follows the escape, or null.
const char* Unescape(const char* in, char** out) {
  if (long code = ReadUnit(in); code >= 0) {
    in += 6;
    if (const long low = ReadUnit(in); code >> 10 == 0x36 && low >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      in += 6;
    }
    *out = WriteUtf8(code, *out);
    return in;
  }
  constexpr char kLetters[] = "\"\\/bfnrt", kMeanings[] = "\"\\/\b\f\n\r\t";
  const char* letter = in[1] ? strchr(kLetters, in[1]) : nullptr;
  if (letter) *(*out)++ = kMeanings[letter - kLetters];
  return letter ? in + 2 : nullptr;
}

}  // namespace

int ReadNumbers(const char* object, const char* key, double* values, int most) {
  char quoted[32];
  snprintf(quoted, sizeof quoted, "\"%s\"", key);
  const char* at = strstr(object, quoted);
  if (!at) return 0;
  at += strlen(quoted);
  at += strspn(at, ": \t\r\n");
  if (*at != '[') return ReadNumber(at, values) ? 1 : 0;
  int count = 0;
  while (*at == (count ? ',' : '[') && count < most) {
    at = ReadNumber(at + 1 + strspn(at + 1, kSpace), &values[count++]);
    if (!at) return 0;
    at += strspn(at, kSpace);
  }
  return *at == ']' ? count : 0;
}

int UnpackStrings(char* list) {
  const char* in = list + strspn(list, kSpace);
  if (*in++ != '[') return -1;
  char* out = list;
  for (int count = 0;; ++count) {
    in += strspn(in, ", \t\r\n");
    if (*in != '"') return *in == ']' ? count : -1;
    for (++in; *in != '"';) {
      if (*in == '\0') return -1;
      if (*in != '\\') {
        *out++ = *in++;
      } else if (!(in = Unescape(in, &out))) {
        return -1;
      }
    }
    ++in;
    *out++ = '\0';
  }
}

}  // namespace runner
