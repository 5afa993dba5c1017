/* The C interface of the adderctl native library. It links to neither ONNX Runtime nor PyTorch. */
#ifndef ADDERCTL_H_
#define ADDERCTL_H_

#include <stddef.h>
#include <stdint.h>

#define ADDERCTL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct OrtApiBase;
struct OrtSessionOptions;
struct OrtStatus;

/* Adds the operators to `options`. Returns NULL, or a status that the caller releases.
 * Call it with OrtGetApiBase() when the library is linked in. A second call changes nothing. */
ADDERCTL_API struct OrtStatus* adderctl_register_ops(struct OrtSessionOptions* options, const struct OrtApiBase* api);

/* The same, under the name that ONNX Runtime looks up in a shared library. The static library leaves it out,
 * so that it cannot clash with another operator library. */
ADDERCTL_API struct OrtStatus* RegisterCustomOps(struct OrtSessionOptions* options, const struct OrtApiBase* api);

/* The kernels that a new session uses: the best for this processor, or those that the environment variable
 * ADDERCTL_KERNEL names. NULL if it names a set that this processor cannot run. */
ADDERCTL_API const char* adderctl_kernel(void);

/* Every set that this processor can run, best first, separated by spaces. */
ADDERCTL_API const char* adderctl_kernels(void);

/* ---- Frames ---- */

/* A picture in memory, row by row, with a byte for each channel. Fields that are left 0 mean packed RGB. */
typedef struct {
  const uint8_t* pixels;
  int32_t width, height;
  int32_t channels; /* 1 (grey), 3, or 4, of which the last is ignored */
  int32_t bgr;      /* not 0 if blue comes first, as in OpenCV */
  size_t row_bytes; /* from one row to the next, if rows are padded */
} adderctl_frame;

/* The pixels that a model takes. */
typedef struct {
  int32_t width, height, channels, bgr;
  double crop_fraction;
} adderctl_fit;

/* Crops the centre of `frame` and resizes it into `out`, exactly as training and `adderctl validate` do.
 * Returns NULL, or a static text that says what went wrong. */
ADDERCTL_API const char* adderctl_fit_frame(const adderctl_frame* frame, const adderctl_fit* fit, uint8_t* out);

/* ---- Training. All tensors are dense, channels-last float32. ---- */

/* The host's threads: calls task(begin, end, context) over parts of [begin, end) and waits for them.
 * torch_parallel_for has this signature. */
typedef int32_t (*adderctl_parallel_for)(int64_t begin, int64_t end, int64_t grain,
                                         void (*task)(int64_t begin, int64_t end, void* context), void* context);

typedef struct {
  int64_t input, output; /* sizes along this axis */
  int64_t kernel, stride, dilation;
  int64_t padding; /* zeros before the first input; a negative value crops */
} adderctl_axis;

typedef struct {
  int64_t batch, in_channels, out_channels, groups;
  adderctl_axis rows, columns;
} adderctl_shape;

/* y = bias - sum |x - w|, with w as [out_channels][rows][columns][in_channels / groups]. `bias` may be NULL.
 * Returns NULL, or a static text that says what went wrong. */
ADDERCTL_API const char* adderctl_forward(const adderctl_shape* shape, const float* x, const float* w,
                                          const float* bias, float* y, adderctl_parallel_for parallel_for);

/* dx = sum clamp(w - x, -1, 1) * dy, as a correlation whose input is dy and whose output has the shape of x. */
ADDERCTL_API const char* adderctl_input_gradient(const adderctl_shape* shape, const float* dy, const float* w,
                                                 const float* x, float* dx, adderctl_parallel_for parallel_for);

/* The same gradient with its operands rounded to bytes, given the shape and weights as adderctl_forward takes them.
 * Sets `done` to 0, and leaves dx alone, if bytes do not suit the layer or hold these values well. */
ADDERCTL_API const char* adderctl_byte_input_gradient(const adderctl_shape* shape, const float* dy, const float* w,
                                                      const float* x, float* dx, int32_t* done,
                                                      adderctl_parallel_for parallel_for);

#ifdef __cplusplus
}
#endif

#endif /* ADDERCTL_H_ */
