#pragma once

#include <mutex>

#include "server/models/served_model.h"

namespace whimbrel::server {

using ServedModels = std::vector<std::shared_ptr<ServedModel>>;

struct IndexEntry {
  std::string name;
  /// Empty where it is about the model as a whole.
  std::string version;
  bool ready = false;
  /// Why it is not ready.
  std::string reason = {};
};

/// Keeps the served models in step with their files. Any threads may call it at once, and none of those that only look
/// waits for a load.
class Repository {
 public:
  /// Throws InvalidArgument for a wrong configuration, or a folder that cannot be listed. It loads nothing yet.
  Repository(const ServeOptions& options, Workers& workers, Gate& gate);
  /// Waits until the last request has let go of its model.
  ~Repository();

  /// The first call loads all. Later ones load what has changed and has since stayed as it is from one call to the
  /// next, because a file may be half written. Failures are logged.
  void refresh();
  /// Cancels the load under way, and all later ones.
  void stop_loading() { stopping_.request_stop(); }
  /// Frees the versions that are served no more and have finished their requests.
  void release_retired();

  // A client's commands. Each returns when it is done, or throws a RequestError.
  void load(const std::string& name);
  void unload(const std::string& name);

  /// The newest, for an empty `version`. Throws a RequestError.
  std::shared_ptr<ServedModel> find(std::string_view name, std::string_view version) const;
  /// An empty name or version stands for all. Throws a RequestError for one that is not served.
  ServedModels served(std::string_view name = {}, std::string_view version = {}) const;
  std::vector<IndexEntry> index() const;
  /// Whether the first loads are over, and every model that is meant to be served has a version that is.
  bool ready() const;
  /// Whether a model has failed to load, and has no other version to serve.
  bool has_failed() const;
  /// By model.
  std::map<std::string, int64_t> load_failures() const;

 private:
  struct Failure {
    int64_t version = 0;
    std::string reason;
  };
  struct Entry {
    /// The newest first.
    ServedModels served;
    std::vector<Failure> failures;
    /// What was last acted on.
    std::optional<Listing> listing;
    bool unloaded = false;
    int64_t load_failures = 0;
    /// It was there at the start, and its files have not been at rest yet.
    bool is_awaited = false;

    /// Empty if nothing is amiss.
    std::string why_unavailable() const;
  };

  void read_configuration();
  void check_control() const;
  void reconcile(const std::string& name, const Listing& listing);
  std::shared_ptr<ServedModel> try_to_load(const std::string& name, const ModelSource& source, Entry& entry);
  void publish(const std::string& name, Entry entry);

  const ServeOptions& options_;
  Workers& workers_;
  Gate& gate_;
  std::stop_source stopping_;

  /// Held for the whole of a load or unload. It guards the next five members. Its holder may also read the later ones
  /// without their lock.
  std::mutex changing_;
  TomlSettings toml_;
  Scanner scanner_{options_};
  std::string last_complaint_;
  Catalog last_scan_;
  ServedModels retired_;

  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  bool started_ = false;
};

}  // namespace whimbrel::server
