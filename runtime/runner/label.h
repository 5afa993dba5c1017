// Prints the label of every frame in some files.
#pragma once

#include "session.h"

namespace runner {

// "-" is standard input. With `top` above 0, a line has that many labels, each with its confidence, between tabs.
void LabelFrames(Session* session, char* const* paths, int count, int top);

}  // namespace runner
