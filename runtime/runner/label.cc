#include "label.h"

#include <errno.h>

#include "classifier.h"
#include "process.h"

namespace runner {
namespace {

// A class's name cannot break the line, nor steer a terminal.
void PrintAsText(const char* label) {
  for (auto* at = reinterpret_cast<const unsigned char*>(label); *at; ++at) {
    const bool wide_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
    if (wide_control) ++at;
    printf(wide_control || *at < ' ' || *at == 0x7f ? "\\x%02x" : "%c", *at);
  }
}

}  // namespace

void LabelFrames(Session* session, char* const* paths, int count, int top) {
  Classifier classifier = {};
  adderctl_error error;
  if (!classifier.Open(session, &error)) Fail(error);
  adderctl_guess* guesses = Allocate<adderctl_guess>(classifier.classes());
  adderctl_frame frame = {};
  for (int i = 0; i < count; ++i) {
    const bool piped = strcmp(paths[i], "-") == 0;
    const char* name = piped ? "standard input" : paths[i];
    FILE* stream = piped ? stdin : fopen(name, "rb");
    if (!stream) Fail(kBadInput, "cannot open %s: %s", name, strerror(errno));
    bool empty = true;
    while (const int read = adderctl_read_frame(stream, &frame, &error)) {
      if (read < 0) Fail(kBadInput, "cannot use %s: %s", name, error.message);
      const int found = classifier.Classify(frame, guesses, top ? top : 1, &error);
      if (found < 0) Fail(error);
      for (int rank = 0; rank < found; ++rank) {
        PrintAsText(guesses[rank].label);
        if (top) printf("\t%.4f", guesses[rank].confidence);
        printf(rank + 1 < found ? "\t" : "\n");
      }
      if (fflush(stdout) != 0) Fail(kBadInput, "cannot write the labels");
      empty = false;
    }
    if (empty) Fail(kBadInput, "%s holds no frames", name);
    if (!piped) fclose(stream);
  }
}

}  // namespace runner
