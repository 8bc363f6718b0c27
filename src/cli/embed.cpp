#include "cli/embed.h"

#include <unistd.h>
#include <utf8/checked.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>

#include "cli/files.h"
#include "cli/npy.h"
#include "cli/reject.h"
#include "support/text.h"

namespace whimbrel::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

// Without SA_RESTART, so that a read from a terminal or a pipe ends too.
void catch_interruptions() {
  struct sigaction action {};
  action.sa_handler = [](int) { is_interrupted = 1; };
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaction(number, &action, nullptr);
}

class Lines {
 public:
  explicit Lines(const std::string& path) : name_(path == "-" ? "standard input" : path) {
    if (path == "-") return;
    std::error_code not_a_file;
    size_ = std::filesystem::file_size(path, not_a_file);
    if (not_a_file) size_ = 0;
    file_.open(path, std::ios::binary);
    if (!file_) reject("{}: cannot be read: {}", path, std::strerror(errno));
  }

  // Enough lines to sort by length, and few enough to show progress. None at the end.
  std::vector<std::string> next() {
    constexpr size_t kMostLines = 1024;
    constexpr size_t kMostBytes = 128 << 10;
    std::istream& stream = file_.is_open() ? file_ : std::cin;
    std::vector<std::string> lines;
    const uint64_t start = bytes_;
    for (std::string line; lines.size() < kMostLines && bytes_ - start < kMostBytes && std::getline(stream, line);) {
      bytes_ += line.size() + 1;
      lines.push_back(cleaned(std::move(line)));
    }
    if (is_interrupted != 0) throw Error(ErrorCode::Cancelled, "it was interrupted, and has written nothing");
    if (stream.bad()) reject("{}: cannot be read: {}", name_, std::strerror(errno));
    return lines;
  }

  int64_t count() const { return count_; }
  // Of the file that has been read; nothing for a pipe.
  std::optional<double> share() const {
    return size_ > 0 ? std::optional(std::min(static_cast<double>(bytes_) / static_cast<double>(size_), 1.0))
                     : std::nullopt;
  }

 private:
  std::string cleaned(std::string line) {
    if (++count_ == 1 && (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")))
      reject("{} is UTF-16; save it as UTF-8", name_);
    if (count_ == 1 && utf8::starts_with_bom(line)) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (!utf8::is_valid(line) || line.find('\0') != line.npos)
      reject("{}: line {} is not text in UTF-8; save it so", name_, count_);
    if (line.find('\r') != line.npos)
      reject("{}: line {} has a carriage return inside it, which may or may not end a line; use line feeds", name_,
             count_);
    if (line.size() > Tokenizer::kMaxTextBytes)
      reject("{}: line {} has over {} bytes", name_, count_, Tokenizer::kMaxTextBytes);
    return line;
  }

  const std::string name_;
  std::ifstream file_;
  uint64_t size_ = 0;
  uint64_t bytes_ = 0;
  int64_t count_ = 0;
};

// On a terminal alone. It takes itself away.
class ProgressBar {
 public:
  ~ProgressBar() { draw(""); }

  void show(int64_t lines, std::optional<double> share) const {
    constexpr int kWidth = 30;
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    const std::string rate = fmt::format("{} lines, {:.0f} a second", lines, static_cast<double>(lines) / seconds);
    draw(share ? fmt::format("[{:<{}}] {:3.0f}%  {}, {:.0f} s left",
                             std::string(static_cast<size_t>(*share * kWidth), '#'), kWidth, 100 * *share, rate,
                             seconds / *share - seconds)
               : rate);
  }

 private:
  static void draw(const std::string& line) {
    if (isatty(STDERR_FILENO) != 0) std::fputs(("\r\33[K" + line).c_str(), stderr);
  }

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

void embed_command(const EmbedArguments& arguments) {
  std::ios::sync_with_stdio(false);
  Lines lines(arguments.input);
  if (std::error_code ignored; std::filesystem::equivalent(arguments.input, arguments.output, ignored))
    reject("{} is the input, and cannot also be the output", arguments.output);
  const Embedder embedder(arguments.folder, arguments.model);
  if (embedder.info().is_pooling_guessed)
    fmt::print(stderr, "whimbrel: {} does not say how to pool, so the mean is used; --pooling chooses\n",
               printable(arguments.folder));
  // This also checks the options, before any input is read.
  const int64_t width = embedder.embed({}, arguments.options).shape()[1];

  catch_interruptions();
  ReplacingFile file(arguments.output);
  file.append(float_table_header(0, width));
  {
    const ProgressBar bar;
    for (std::vector<std::string> texts = lines.next(); !texts.empty(); texts = lines.next()) {
      const Tensor rows = concerning(fmt::format("from line {}", lines.count() - std::ssize(texts) + 1), [&] {
        return embedder.embed(texts, arguments.options, {.interrupted = [] { return is_interrupted != 0; }});
      });
      file.append({static_cast<const char*>(rows.raw_data()), rows.byte_size()});
      bar.show(lines.count(), lines.share());
    }
  }
  file.overwrite_start(float_table_header(lines.count(), width));
  file.commit();
  fmt::print("Wrote {} ({} vectors of {})\n", printable(arguments.output), lines.count(), width);
}

}  // namespace whimbrel::cli
