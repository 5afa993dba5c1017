#include "classifier.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"

namespace runner {
namespace {

constexpr char kOutOfMemory[] = "out of memory";
constexpr int kMaxSide = 8192;
constexpr size_t kNumberBytes = 12;

// One entry of the metadata, for the length of a scope.
struct Entry {
  Entry(const Session* session, const char* key) : session(session) { session->GetMetadata(key, &text, nullptr); }
  ~Entry() { session->Free(text); }
  bool is(const char* json) const { return text && strcmp(text, json) == 0; }

  const Session* session;
  char* text = nullptr;
};

// The likeliest classes go to `guesses`, with their scores in place of confidences. Of equals, the first wins.
void Rank(const float* scores, int classes, adderctl_guess* guesses, int wanted) {
  for (int index = 0; index < classes; ++index) {
    int place = index < wanted ? index : wanted;
    for (; place > 0 && guesses[place - 1].confidence < scores[index]; --place) {
      if (place < wanted) guesses[place] = guesses[place - 1];
    }
    if (place < wanted) guesses[place] = {nullptr, index, scores[index]};
  }
}

// The softmax, unless the model ends in one.
void ToConfidences(const float* scores, int classes, adderctl_guess* guesses, int count) {
  const float best = guesses[0].confidence;
  double sum = 0, powers = 0;
  bool negative = false;
  for (int i = 0; i < classes; ++i) {
    sum += scores[i];
    powers += expf(scores[i] - best);
    negative |= scores[i] < 0;
  }
  if (!negative && fabs(sum - 1) <= 1e-4) return;
  for (int i = 0; i < count; ++i)
    guesses[i].confidence = static_cast<float>(expf(guesses[i].confidence - best) / powers);
}

}  // namespace

bool Classifier::Open(Session* session, adderctl_error* error) {
  session_ = session;
  const float* scores;
  return ReadPreprocessing(error) && Score(&scores, &classes_, error) && ReadLabels(error);
}

void Classifier::Close() {
  free(pixels_);
  free(planes_);
  free(labels_);
  *this = {};
}

int Classifier::Classify(const adderctl_frame& frame, adderctl_guess* guesses, int most, adderctl_error* error) {
  if (const char* problem = session_->fit_frame(&frame, &fit_, pixels_)) return Refuse(error, "%s", problem), -1;
  const float* scores;
  int classes;
  if (!Score(&scores, &classes, error)) return -1;
  if (classes != classes_) return Refuse(error, "the model's number of classes changes from frame to frame"), -1;
  const int count = most < classes ? most : classes;
  if (count <= 0) return 0;
  Rank(scores, classes, guesses, count);
  ToConfidences(scores, classes, guesses, count);
  for (int i = 0; i < count; ++i) guesses[i].label = labels_[guesses[i].index];
  return count;
}

bool Classifier::ReadPreprocessing(adderctl_error* error) {
  const Entry preprocess(session_, "adderctl.preprocess");
  if (!preprocess.text) {
    return Refuse(error,
                  "the model does not say how to prepare pictures: export it again with --preprocess, or with "
                  "--mean, --std and --size");
  }
  double mean[3], deviation[3], size[2];
  const auto is_side = [](double side) { return side >= 1 && side <= kMaxSide; };
  fit_.channels = ReadNumbers(preprocess.text, "mean", mean, 3);
  if (!fit_.channels || ReadNumbers(preprocess.text, "std", deviation, 3) != fit_.channels ||
      ReadNumbers(preprocess.text, "size", size, 2) != 2 || !is_side(size[0]) || !is_side(size[1]) ||
      !ReadNumbers(preprocess.text, "crop_fraction", &fit_.crop_fraction, 1)) {
    return Refuse(error, "the model's metadata entry adderctl.preprocess is damaged");
  }
  fit_.height = static_cast<int>(size[0]);
  fit_.width = static_cast<int>(size[1]);
  fit_.bgr = Entry(session_, "adderctl.bgr").is("true");
  for (int channel = 0; channel < fit_.channels; ++channel) {
    offsets_[channel] = static_cast<float>(255 * mean[channel]);
    scales_[channel] = static_cast<float>(1 / (255 * deviation[channel]));
  }
  const size_t values = static_cast<size_t>(fit_.height) * fit_.width * fit_.channels;
  const bool takes_pixels = Entry(session_, "adderctl.input_format").is("\"uint8-nhwc\"");
  pixels_ = static_cast<uint8_t*>(calloc(values, 1));
  planes_ = takes_pixels ? nullptr : static_cast<float*>(calloc(values, sizeof(float)));
  return (pixels_ && (takes_pixels || planes_)) || Refuse(error, kOutOfMemory);
}

// A model with no class names gets their numbers.
bool Classifier::ReadLabels(adderctl_error* error) {
  const Entry names(session_, "adderctl.class_names");
  const size_t bytes = (names.text ? strlen(names.text) : 0) + classes_ * kNumberBytes;
  const int count = names.text ? UnpackStrings(names.text) : 0;
  if (count < 0) return Refuse(error, "the model's metadata entry adderctl.class_names is damaged");
  if (count && count != classes_) return Refuse(error, "the model has %d outputs but %d class names", classes_, count);
  labels_ = static_cast<char**>(malloc(classes_ * sizeof(char*) + bytes));
  if (!labels_) return Refuse(error, kOutOfMemory);
  char *const texts = reinterpret_cast<char*>(labels_ + classes_), *text = texts;
  for (int index = 0; index < classes_; ++index, text += strlen(text) + 1) {
    labels_[index] = text;
    if (count) {
      strcpy(text, names.text + (text - texts));
    } else {
      snprintf(text, kNumberBytes, "%d", index);
    }
  }
  return true;
}

bool Classifier::Score(const float** scores, int* count, adderctl_error* error) {
  const size_t area = static_cast<size_t>(fit_.height) * fit_.width, values = area * fit_.channels;
  Tensor input = {kUint8, 4, {1, fit_.height, fit_.width, fit_.channels}, pixels_, values}, output;
  if (planes_) {
    input = {kFloat, 4, {1, fit_.channels, fit_.height, fit_.width}, planes_, values * sizeof(float)};
    for (int channel = 0; channel < fit_.channels; ++channel) {
      const float offset = offsets_[channel], scale = scales_[channel];
      const uint8_t* in = pixels_ + channel;
      float* const plane = planes_ + channel * area;
      for (size_t i = 0, step = fit_.channels; i < area; ++i) plane[i] = (in[i * step] - offset) * scale;
    }
  }
  if (!session_->SetInputs(&input, 1, error) || !session_->Run(error) || !session_->GetOutput(0, &output, error)) {
    return false;
  }
  if (output.type != kFloat || output.rank < 2 || output.dims[1] < 2 ||
      output.bytes != output.dims[1] * sizeof(float)) {
    return Refuse(error, "the model is not a classifier: its first output is not a row of scores");
  }
  *scores = static_cast<const float*>(output.data);
  *count = static_cast<int>(output.dims[1]);
  for (int i = 0; i < *count; ++i) {
    if (!__builtin_isfinite((*scores)[i])) return Refuse(error, "the model's output holds NaN or infinity");
  }
  return true;
}

}  // namespace runner
