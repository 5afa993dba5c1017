// Labels one frame of any size through ONNX Runtime's own API, for an app that uses that already.
// The model is from `adderctl export --input uint8-nhwc`, and the labels from its bundle.
// The frame is raw RGB bytes, row by row, as a camera gives them.
#include <adderctl.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("usage: classify MODEL.onnx labels.txt FRAME.rgb HEIGHT WIDTH");
  std::ifstream label_file(argv[2]), frame_file(argv[3], std::ios::binary);
  if (!label_file || !frame_file) throw std::runtime_error("cannot open the labels or the frame");
  std::vector<std::string> labels;
  for (std::string line; std::getline(label_file, line);) labels.push_back(line);
  std::vector<uint8_t> pixels(std::istreambuf_iterator<char>(frame_file), {});
  const int64_t shape[] = {1, std::stoi(argv[4]), std::stoi(argv[5]), 3};
  if (pixels.size() % 3 || static_cast<int64_t>(pixels.size() / 3) != shape[1] * shape[2]) {
    throw std::runtime_error("the frame is not of that size");
  }

  setenv("ORT_DISABLE_TELEMETRY", "1", 0);  // Official builds otherwise report to Microsoft.
  Ort::Env environment;
  Ort::SessionOptions options;
  Ort::ThrowOnError(adderctl_register_ops(options, OrtGetApiBase()));  // The one line that an AdderNet adds.
  Ort::Session session(environment, argv[1], options);

  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape, 4);
  Ort::AllocatorWithDefaultOptions allocator;
  const auto input_name = session.GetInputNameAllocated(0, allocator);
  const auto output_name = session.GetOutputNameAllocated(0, allocator);
  const char *inputs[] = {input_name.get()}, *outputs[] = {output_name.get()};
  const auto results = session.Run(Ort::RunOptions(), inputs, &input, 1, outputs, 1);

  const float* scores = results[0].GetTensorData<float>();
  const float* best = std::max_element(scores, scores + results[0].GetTensorTypeAndShapeInfo().GetElementCount());
  std::cout << labels.at(best - scores) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
