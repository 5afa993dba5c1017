// A session as a classifier of frames: what adder_runtime.Classifier does, for a device with no Python.
#pragma once

#include "session.h"

namespace runner {

// All zeros is a closed classifier.
class Classifier {
 public:
  // Tries the model once, so that whatever is wrong with it shows here. `session` must outlive the classifier.
  bool Open(Session* session, adderctl_error* error);
  void Close();

  // Returns the number of guesses, or -1.
  int Classify(const adderctl_frame& frame, adderctl_guess* guesses, int most, adderctl_error* error);

  int classes() const { return classes_; }

 private:
  bool ReadPreprocessing(adderctl_error* error);
  bool ReadLabels(adderctl_error* error);
  bool Score(const float** scores, int* count, adderctl_error* error);

  Session* session_;
  adderctl_fit fit_;
  float offsets_[3], scales_[3];
  uint8_t* pixels_;
  float* planes_;  // null for a model that takes pixels
  int classes_;
  char** labels_;  // the pointers, followed by their texts
};

}  // namespace runner
