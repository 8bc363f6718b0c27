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
  Repository(const ServeOptions& options, Workers& workers);
  /// Waits until the last request has let go of its model.
  ~Repository();

  /// The first call loads all. Later ones load what has changed and has since stayed as it is from one call to the
  /// next, because a file may be half written. Failures are logged.
  void refresh(const std::stop_token& stop = {});
  /// Frees the versions that are served no more and have finished their requests.
  void release_retired();

  // A client's commands. Each returns when it is done, or throws a Refusal.
  void load(const std::string& name);
  void unload(const std::string& name);

  /// The newest, for an empty `version`. Throws a Refusal.
  std::shared_ptr<ServedModel> find(std::string_view name, std::string_view version) const;
  /// An empty name or version stands for all. Throws a Refusal for one that is not served.
  ServedModels served(std::string_view name = {}, std::string_view version = {}) const;
  std::vector<IndexEntry> index() const;
  /// Whether the first loads are over, and they have not all failed.
  bool ready() const;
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

  /// Held for the whole of a change. It guards the next five, and lets its holder read those below them.
  std::mutex changing_;
  std::string toml_;
  std::vector<std::string> configured_;
  std::string last_complaint_;
  Catalog last_scan_;
  ServedModels retired_;

  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  bool started_ = false;
};

}  // namespace whimbrel::server
