#pragma once

#include <stdarg.h>

#include "adderctl_classifier.h"

namespace runner {

// Always false, for `return Refuse(...)`.
__attribute__((format(printf, 2, 3))) inline bool Refuse(adderctl_error* error, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (error) vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return false;
}

}  // namespace runner
