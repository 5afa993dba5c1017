/* Prints the label of every frame in a PPM file. In a bundle's folder:
 *
 *     cc classify.c -L. -ladderctl_classifier -Wl,-rpath,'$ORIGIN' -o classify
 *     ./classify model.onnx frame.ppm
 *
 * An app with a camera fills in an adderctl_frame itself, in place of adderctl_read_frame. */
#include "adderctl_classifier.h"

int main(int argc, char** argv) {
  FILE* file = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (!file) {
    fputs("usage: classify MODEL.onnx FRAMES.ppm\n", stderr);
    return 2;
  }
  adderctl_error error;
  adderctl_frame frame = {0};
  adderctl_guess guess;
  adderctl_classifier* classifier = adderctl_open(argv[1], 0, &error);
  int status = classifier ? 1 : -1;
  while (status > 0 && (status = adderctl_read_frame(file, &frame, &error)) > 0) {
    status = adderctl_classify(classifier, &frame, &guess, 1, &error);
    if (status > 0) printf("%s\t%.4f\n", guess.label, guess.confidence);
  }
  if (status < 0) fprintf(stderr, "%s\n", error.message);
  adderctl_free_frame(&frame);
  adderctl_close(classifier);
  fclose(file);
  return status < 0 ? 2 : 0;
}
