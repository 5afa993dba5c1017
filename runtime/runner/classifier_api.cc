// The calls of adderctl_classifier.h that need a model.
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "classifier.h"

struct adderctl_classifier {
  runner::Session session;
  runner::Classifier classifier;
};

namespace {

// Found when the library is loaded: its path may be relative to a folder that the app then leaves.
struct OwnFolder {
  OwnFolder() {
    Dl_info self;
    if (!dladdr(this, &self)) return;
    // Inside an Android package, the path is no file's.
    if (!realpath(self.dli_fname, path)) snprintf(path, sizeof path, "%s", self.dli_fname);
    char* slash = strrchr(path, '/');
    *(slash ? slash + 1 : path) = '\0';
  }
  char path[PATH_MAX] = {};
} const kOwnFolder;

}  // namespace

adderctl_classifier* adderctl_open(const char* model, int threads, adderctl_error* error) {
  if (!model || threads < 0) return runner::Refuse(error, "give a model's path, and 0 or more threads"), nullptr;
  char onnxruntime[PATH_MAX + 32], library[PATH_MAX + 32];
  snprintf(onnxruntime, sizeof onnxruntime, "%slibonnxruntime.so", kOwnFolder.path);
  snprintf(library, sizeof library, "%slibadderctl.so", kOwnFolder.path);
  auto* opened = static_cast<adderctl_classifier*>(calloc(1, sizeof(adderctl_classifier)));
  if (!opened) return runner::Refuse(error, "out of memory"), nullptr;
  if (opened->session.Open({model, onnxruntime, library, nullptr, threads}, error) &&
      opened->classifier.Open(&opened->session, error)) {
    return opened;
  }
  adderctl_close(opened);
  return nullptr;
}

int adderctl_classify(adderctl_classifier* opened, const adderctl_frame* frame, adderctl_guess* guesses, int most,
                      adderctl_error* error) {
  if (!opened || !frame || !guesses) return runner::Refuse(error, "the classifier, frame or guesses are NULL"), -1;
  return opened->classifier.Classify(*frame, guesses, most, error);
}

void adderctl_close(adderctl_classifier* opened) {
  if (!opened) return;
  opened->session.Close();
  opened->classifier.Close();
  free(opened);
}
