#include "server/models/repository.h"

#include <fmt/format.h>

#include "server/config/files.h"
#include "server/runtime/log.h"
#include "server/runtime/text.h"

namespace whimbrel::server {

std::string Repository::Entry::why_unavailable() const {
  if (unloaded) return "it has been unloaded";
  if (!listing) return "it is loading";
  return failures.empty() ? listing->problem : failures[0].reason;
}

Repository::Repository(const ServeOptions& options, Workers& workers, Gate& gate)
    : options_(options), workers_(workers), gate_(gate) {
  read_configuration();
  last_scan_ = scanner_.scan(toml_);
  std::vector<std::string_view> names;
  for (const auto& model : last_scan_) {
    entries_[model.first] = {.is_awaited = true};
    names.push_back(model.first);
  }
  for (const std::string& name : toml_.models()) {
    if (last_scan_.contains(name)) continue;
    std::string message = fmt::format("{}: there is no model '{}'", options_.config, name);
    if (!names.empty()) message += fmt::format("; the nearest is '{}'", nearest(name, names).word);
    // Only an error with a single model: a repository may get the named model later.
    if (!options_.model.empty()) reject("{}", message);
    log(Level::Warning, "unknown_model", {{"message", message}});
  }
  if (names.empty()) log(Level::Warning, "no_models", {{"folder", options_.model_repository}});
}

// A request holds its model for a moment longer than it takes to answer.
Repository::~Repository() {
  for (const auto& model : served()) retired_.push_back(model);
  entries_.clear();
  for (const auto& model : retired_) {
    while (model.use_count() > 1) std::this_thread::yield();
  }
}

void Repository::read_configuration() {
  if (options_.config.empty()) return;
  std::string text = read_small_file(options_.config);
  // A write that has failed or is under way must not turn the digests off.
  if (text.empty()) reject("{} is empty", options_.config);
  try {
    if (text != toml_.text()) toml_ = TomlSettings(std::move(text));
  } catch (const Error& error) {
    reject("{}: {}", options_.config, error.what());
  }
}

void Repository::refresh() {
  const std::lock_guard changing(changing_);
  std::string complaint;
  Catalog catalog = last_scan_;
  try {
    if (started_) {
      // A broken configuration may have been meant to check the very files that have changed, so they wait too.
      read_configuration();
      catalog = scanner_.scan(toml_);
    }
    for (const auto& [name, listing] : catalog) {
      const auto seen = last_scan_.find(name);
      const bool is_known = started_ && seen != last_scan_.end() && seen->second.unfinished == listing.unfinished;
      if (!listing.unfinished.empty() && !is_known)
        log(Level::Info, "waiting", {{"model", name}, {"file", listing.unfinished}});
      if (stopping_.stop_requested() || seen == last_scan_.end() || seen->second != listing ||
          !listing.unfinished.empty())
        continue;
      const auto entry = entries_.find(name);
      if (entry == entries_.end() || (!entry->second.unloaded && entry->second.listing != listing))
        reconcile(name, listing);
    }
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const std::string name = entry++->first;
      if (catalog.contains(name) || last_scan_.contains(name)) continue;
      publish(name, {.unloaded = true});
      const std::lock_guard lock(mutex_);
      entries_.erase(name);
    }
  } catch (const std::exception& error) {
    complaint = error.what();
    if (complaint != last_complaint_) log(Level::Error, "refresh_failed", {{"message", complaint}});
  }
  last_complaint_ = complaint;
  last_scan_ = std::move(catalog);
  const std::lock_guard lock(mutex_);
  started_ = true;
}

// The newest versions that load are served. Where one does not, what was served stays.
void Repository::reconcile(const std::string& name, const Listing& listing) {
  const auto found = entries_.find(name);
  const Entry old = found == entries_.end() ? Entry() : found->second;
  Entry entry{.listing = listing, .load_failures = old.load_failures};
  if (!listing.problem.empty()) {
    ++entry.load_failures;
    log(Level::Error, "load_failed", {{"model", name}, {"message", listing.problem}});
  }
  if (!listing.ignored.empty() && (!old.listing || old.listing->ignored != listing.ignored))
    log(Level::Warning, "config_ignored",
        {{"model", name}, {"keys", fmt::to_string(fmt::join(listing.ignored, ", "))}});

  for (const ModelSource& source : listing.versions) {
    if (std::ssize(entry.served) >= source.settings.keep_versions) break;
    std::shared_ptr<ServedModel> model;
    for (const auto& served : old.served) model = served->source().version == source.version ? served : model;
    if (!model || model->source() != source) {
      if (const auto fresh = try_to_load(name, source, entry)) model = fresh;
    }
    if (model) entry.served.push_back(model);
  }
  if (entry.served.empty()) entry.served = old.served;
  publish(name, std::move(entry));
}

std::shared_ptr<ServedModel> Repository::try_to_load(const std::string& name, const ModelSource& source, Entry& entry) {
  try {
    return std::make_shared<ServedModel>(name, source, workers_, gate_, options_.log_requests, stopping_.get_token());
  } catch (const std::exception& error) {
    if (stopping_.stop_requested()) return nullptr;
    entry.failures.push_back({source.version, error.what()});
    ++entry.load_failures;
    log(Level::Error, "load_failed",
        {{"model", name}, {"version", std::to_string(source.version)}, {"message", error.what()}});
    return nullptr;
  }
}

void Repository::publish(const std::string& name, Entry entry) {
  const ServedModels current = entry.served;
  std::unique_lock lock(mutex_);
  const ServedModels former = std::exchange(entries_[name], std::move(entry)).served;
  lock.unlock();
  for (const auto& model : current) {
    if (std::count(former.begin(), former.end(), model) == 0)
      log(Level::Info, "serving", {{"model", name}, {"version", model->version()}});
  }
  for (const auto& model : former) {
    if (std::count(current.begin(), current.end(), model) == 0) retired_.push_back(model);
  }
}

// Frees retired models here. If a request dropped the last reference, a model would be destroyed on one of its own
// threads, or on an event loop.
void Repository::release_retired() {
  const std::lock_guard changing(changing_);
  std::erase_if(retired_, [](const std::shared_ptr<ServedModel>& model) {
    if (model.use_count() > 1) return false;
    log(Level::Info, "unloaded", {{"model", model->name()}, {"version", model->version()}});
    return true;
  });
}

void Repository::check_control() const {
  if (!options_.allow_model_control)
    refuse(Status::Forbidden, "loading and unloading are off; start the server with --allow-model-control");
}

// The name is only ever compared with what the scan has found, so it cannot steer which file is read.
void Repository::load(const std::string& name) {
  check_control();
  const std::lock_guard changing(changing_);
  read_configuration();
  const Catalog catalog = scanner_.scan(toml_);
  if (!catalog.contains(name)) refuse(Status::NotFound, "the repository has no model '{}'", name);
  if (const std::string& file = catalog.at(name).unfinished; !file.empty())
    refuse(Status::Unavailable, "{} is still being written", file);
  reconcile(name, last_scan_[name] = catalog.at(name));
  if (const std::string reason = entries_.at(name).why_unavailable(); !reason.empty())
    reject("model '{}' failed to load: {}", name, reason);
}

void Repository::unload(const std::string& name) {
  check_control();
  const std::lock_guard changing(changing_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) refuse(Status::NotFound, "the repository has no model '{}'", name);
  publish(name, {.unloaded = true, .load_failures = entry->second.load_failures});
}

std::shared_ptr<ServedModel> Repository::find(std::string_view name, std::string_view version) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(Status::NotFound, "unknown model '{}'", name);
  const Entry& entry = found->second;
  for (const auto& model : entry.served) {
    if (version.empty() || version == model->version()) return model;
  }
  if (!entry.served.empty())
    refuse(Status::NotFound, "model '{}' serves no version '{}'; its newest is {}", name, version,
           entry.served[0]->version());
  refuse(entry.unloaded ? Status::NotFound : Status::Unavailable, "model '{}' is not ready: {}", name,
         entry.why_unavailable());
}

ServedModels Repository::served(std::string_view name, std::string_view version) const {
  if (!name.empty()) find(name, version);
  ServedModels models;
  const std::lock_guard lock(mutex_);
  for (const auto& [own_name, entry] : entries_) {
    for (const auto& model : entry.served) {
      if (name.empty() || (name == own_name && (version.empty() || version == model->version())))
        models.push_back(model);
    }
  }
  return models;
}

std::vector<IndexEntry> Repository::index() const {
  std::vector<IndexEntry> index;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& model : entry.served) index.push_back({name, model->version(), true});
    for (const auto& [version, reason] : entry.failures)
      index.push_back({name, std::to_string(version), false, reason});
    if (const std::string reason = entry.why_unavailable(); entry.failures.empty() && !reason.empty())
      index.push_back({name, "", false, reason});
  }
  return index;
}

bool Repository::ready() const {
  if (has_failed()) return false;
  const std::lock_guard lock(mutex_);
  return started_ && std::ranges::none_of(entries_, [](const auto& entry) { return entry.second.is_awaited; });
}

bool Repository::has_failed() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [](const auto& named) {
    const Entry& entry = named.second;
    return entry.listing && !entry.listing->is_stray && entry.served.empty();
  });
}

std::map<std::string, int64_t> Repository::load_failures() const {
  std::map<std::string, int64_t> counts;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entry] : entries_) counts[name] = entry.load_failures;
  return counts;
}

}  // namespace whimbrel::server
