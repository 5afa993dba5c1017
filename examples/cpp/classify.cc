// Classifies one picture with a model from `adderctl export --input uint8-nhwc`.
// The picture is raw RGB bytes of the model's size, row by row, as a camera gives them.
#include <adderctl.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: classify MODEL.onnx PICTURE.rgb");
  std::ifstream file(argv[2], std::ios::binary);
  if (!file) throw std::runtime_error("cannot open the picture");
  std::vector<uint8_t> pixels(std::istreambuf_iterator<char>(file), {});

  setenv("ORT_DISABLE_TELEMETRY", "1", 0);  // Official builds otherwise report to Microsoft.
  Ort::Env environment;
  Ort::SessionOptions options;
  Ort::ThrowOnError(adderctl_register_ops(options, OrtGetApiBase()));  // The one line that an AdderNet adds.
  Ort::Session session(environment, argv[1], options);

  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  shape.at(0) = 1;
  if (static_cast<int64_t>(pixels.size()) != shape.at(1) * shape.at(2) * shape.at(3)) {
    throw std::runtime_error("the picture is not of the model's size");
  }
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape.data(), shape.size());

  Ort::AllocatorWithDefaultOptions allocator;
  const auto input_name = session.GetInputNameAllocated(0, allocator);
  const auto output_name = session.GetOutputNameAllocated(0, allocator);
  const char *inputs[] = {input_name.get()}, *outputs[] = {output_name.get()};
  const auto results = session.Run(Ort::RunOptions(), inputs, &input, 1, outputs, 1);

  const float* scores = results[0].GetTensorData<float>();
  const float* best = std::max_element(scores, scores + results[0].GetTensorTypeAndShapeInfo().GetElementCount());
  std::cout << "class " << best - scores << " score " << *best << " kernel " << adderctl_kernel() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
