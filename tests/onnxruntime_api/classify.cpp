// A program on ONNX Runtime's C++ header, which knows nothing of Whimbrel. It prints who ran the model, and the result
// for an input of ones.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>
#include <vector>

int main(int count, char** arguments) try {
  if (count != 2) return 2;
  const Ort::Env environment;
  Ort::Session session(environment, std::filesystem::path(arguments[1]).c_str(), Ort::SessionOptions());
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  size_t size = 1;
  for (int64_t& dimension : shape) size *= dimension = std::abs(dimension);
  std::vector<float> ones(size, 1);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value input = Ort::Value::CreateTensor(memory, ones.data(), size, shape.data(), shape.size());
  const std::string input_name = session.GetInputNames().front();
  const std::string output_name = session.GetOutputNames().front();
  const char* names[] = {input_name.c_str(), output_name.c_str()};
  const std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions(), names, &input, 1, names + 1, 1);

  std::printf("%s\n", Ort::GetBuildInfoString().substr(0, Ort::GetBuildInfoString().find(' ')).c_str());
  const float* const result = outputs.front().GetTensorData<float>();
  for (size_t i = 0; i < outputs.front().GetTensorTypeAndShapeInfo().GetElementCount(); ++i)
    std::printf("%.9g\n", result[i]);
  return 0;
} catch (const Ort::Exception& error) {
  std::fprintf(stderr, "error %d: %s\n", error.GetOrtErrorCode(), error.what());
  return 1;
}
