// Carries out a stream of requests on a model.
#pragma once

#include <stdio.h>

#include "model.h"

namespace runner {

// With no stream for `replies`, they are dropped. Returns how many expectations were met; one that is not is fatal.
int Serve(Model* model, FILE* requests, FILE* replies);

}  // namespace runner
