/* From a camera's frame to a label, in C. Link libadderctl_classifier.so, and keep libadderctl.so and
 * libonnxruntime.so in its folder, as a bundle has them. No header of ONNX Runtime's is needed. */
#ifndef ADDERCTL_CLASSIFIER_H_
#define ADDERCTL_CLASSIFIER_H_

#include <stdio.h>

#include "adderctl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct adderctl_classifier adderctl_classifier;

/* Filled in by a call that fails. */
typedef struct {
  char message[1024];
} adderctl_error;

typedef struct {
  const char* label; /* UTF-8, valid until the classifier is closed */
  int index;
  float confidence; /* from 0 to 1 */
} adderctl_guess;

/* Loads an ONNX file that adderctl exported. 0 threads means one per core. Returns NULL on failure. */
ADDERCTL_API adderctl_classifier* adderctl_open(const char* model, int threads, adderctl_error* error);

/* Crops and resizes a frame of any size as `adderctl validate` does, and writes up to `most` guesses, best first.
 * Returns how many, or -1 on failure. A classifier serves one thread at a time. */
ADDERCTL_API int adderctl_classify(adderctl_classifier* classifier, const adderctl_frame* frame,
                                   adderctl_guess* guesses, int most, adderctl_error* error);

ADDERCTL_API void adderctl_close(adderctl_classifier* classifier);

/* Reads the next PPM or PGM picture of a file or a pipe into `frame`, which starts as all zeros and can be used again.
 * Returns 1, or 0 at the stream's end, or -1 on failure. */
ADDERCTL_API int adderctl_read_frame(FILE* stream, adderctl_frame* frame, adderctl_error* error);

/* Frees the pixels that adderctl_read_frame allocated. */
ADDERCTL_API void adderctl_free_frame(adderctl_frame* frame);

#ifdef __cplusplus
}
#endif

#endif /* ADDERCTL_CLASSIFIER_H_ */
