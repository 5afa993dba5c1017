// Only in the shared library: every operator library uses this name.
#include "adderctl.h"

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* api) {
  return adderctl_register_ops(options, api);
}
