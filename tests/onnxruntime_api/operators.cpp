// A library of custom operators, written with ONNX Runtime's own helpers as real ones are.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <algorithm>
#include <memory>

namespace {

using Ort::Custom::Tensor;

template <class T>
void triple(const Tensor<T>& x, Tensor<T>& y) {
  if (x.NumberOfElement() == 0) throw Ort::Exception("nothing to triple", ORT_INVALID_ARGUMENT);
  std::transform(x.Data(), x.Data() + x.NumberOfElement(), y.Allocate(x.Shape()), [](T value) { return 3 * value; });
}

void shout(const Tensor<std::string>& words, Tensor<std::string>& louder) {
  std::vector<std::string> texts = words.Data();
  for (std::string& text : texts) text += "!";
  louder.SetStringOutput(texts, words.Shape());
}

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  using Ort::Custom::CreateLiteCustomOp;
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const std::unique_ptr<Ort::Custom::OrtLiteCustomOp> operators[] = {
      std::unique_ptr<Ort::Custom::OrtLiteCustomOp>(
          CreateLiteCustomOp("Triple", "CPUExecutionProvider", triple<float>)),
      std::unique_ptr<Ort::Custom::OrtLiteCustomOp>(
          CreateLiteCustomOp("Triple", "CPUExecutionProvider", triple<int64_t>)),
      std::unique_ptr<Ort::Custom::OrtLiteCustomOp>(CreateLiteCustomOp("Shout", "CPUExecutionProvider", shout))};
  static Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("test");
    for (const auto& op : operators) made.Add(op.get());
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
