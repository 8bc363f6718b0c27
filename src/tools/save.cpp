#include <climits>

#include "base/memory/out_of_memory.h"
#include "base/path.h"
#include "base/platform/new_file.h"
#include "model/onnx/build_graph.h"
#include "model/onnx/model_reader.h"
#include "session/loading/graph_edit.h"
#include "session/loading/source.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;
using platform::NewFile;

// Protobuf libraries refuse a message over 2 GiB.
constexpr int64_t kLargestModel = INT_MAX;

class Saver {
 public:
  Saver(fs::path source, ModelFiles& files, GraphEdit edit, const IoOptions& io)
      : source_(std::move(source)), files_(files), edit_(std::move(edit)), transfer_(io) {}

  IoTrace save(const std::string& target, bool external_data) {
    spare_source(target, target);
    const ByteChain whole = external_data ? ByteChain() : write_model(files_, edit_, std::nullopt).model;
    if (external_data || whole.size() > kLargestModel) {
      save_with_data(target);
    } else {
      NewFile file(target);
      write(whole, file);
      file.publish(target);
    }
    return transfer_.trace;
  }

 private:
  // A file of the source may be replaced only together with the source's model itself.
  void spare_source(const std::string& replaced, const std::string& target) const {
    std::error_code ignored;
    const fs::path entry =
        fs::canonical(fs::absolute(to_path(target), ignored).parent_path(), ignored) / to_path(target).filename();
    const fs::path source_entry =
        fs::canonical(fs::absolute(source_, ignored).parent_path(), ignored) / source_.filename();
    if (entry == source_entry || entry == fs::canonical(source_, ignored)) return;
    for (const auto& file : files_.stamps()) {
      // If the target is a second hard link to the source, replacing it leaves the source intact.
      const bool is_spare_name = replaced == target && fs::equivalent(to_path(file.first), source_, ignored);
      if (is_spare_name || !fs::equivalent(to_path(file.first), to_path(replaced), ignored)) continue;
      fail(ErrorCode::InvalidArgument,
           "saving would replace '{}', which the source reads; choose another name or folder", replaced);
    }
  }

  void write(const ByteChain& chain, NewFile& file) {
    // What is written has not been near the page cache before.
    transfer_.run(transfer_.plan(Storage::Cold, chain.size()), chain.size(), [&](int64_t offset, int64_t length) {
      chain.for_each_in(offset, length, [&](int64_t at, Bytes bytes) { file.write(at, bytes); });
    });
    file.flush();
  }

  WrittenModel write_for(const std::string& data_path) const {
    WrittenModel written = write_model(files_, edit_, to_path(data_path).filename().string());
    if (written.model.size() > kLargestModel)
      fail(ErrorCode::LimitExceeded, "even without its weights the model is over 2 GiB");
    return written;
  }

  // Two files cannot be replaced in one step. So the model first switches to the new data under a name of its own,
  // which frees the usual name, and then to the same data under that. Whenever it stops, the model has its data.
  void save_with_data(const std::string& target) {
    const std::string data_path = target + ".data";
    const WrittenModel written = write_for(data_path);
    NewFile model(target);
    write(written.model, model);
    if (written.external_data.size() == 0) return model.publish(target);
    spare_source(data_path, target);
    NewFile data(data_path);
    write(written.external_data, data);

    std::error_code ignored;
    if (!fs::exists(to_path(data_path), ignored)) {
      data.publish(data_path);
      return model.publish(target);
    }
    const std::string interim_path = NewFile::unique_name(data_path);
    NewFile interim(target);
    write(write_for(interim_path).model, interim);
    data.publish(interim_path);
    interim.publish(target);
    if (!data.can_have_two_names()) return;
    data.publish(data_path);
    model.publish(target);
    fs::remove(to_path(interim_path), ignored);
  }

  const fs::path source_;
  ModelFiles& files_;
  const GraphEdit edit_;
  BlockTransfer transfer_;
};

}  // namespace

IoTrace save_model(const fs::path& source, const fs::path& target, const SaveOptions& options) {
  return translating_bad_alloc([&] {
    // A mapping would not survive a source that is overwritten meanwhile.
    const SessionOptions loading{.limits = options.limits, .load_mode = LoadMode::Copy};
    IoTrace trace;
    Source(source).with_path_in_errors([&] {
      ModelFiles files(source.string(), loading);
      files.keep_bytes();
      const Model model = read_model(files);
      if (files.has_been_replaced()) fail(ErrorCode::IntegrityError, "it was replaced while it was being read");
      build_graph(model, {}, options.limits);  // A broken model is refused, and not passed on.
      GraphEdit edit = options.optimize ? optimizing_edit(model, options.limits) : ordering_edit(model);
      trace = Saver(source, files, std::move(edit), options.io).save(target.string(), options.external_data);
    });
    return trace;
  });
}

}  // namespace whimbrel
