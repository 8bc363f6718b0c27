#pragma once

#include <string>
#include <vector>

#include "whimbrel/session.h"

namespace whimbrel::cli {

/// The command line, parsed. Each command reads the fields that it has flags for.
struct Arguments {
  std::string model;
  bool json = false;
  SessionOptions session;
  RunOptions run;
  SaveOptions save;
  std::string target;
  double timeout = 0;

  /// NAME=FILE, or FILE.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string output_dir;

  bool infer_shapes = false;

  /// NAME=1x128.
  std::vector<std::string> shapes;
  int warmup = 1;
  /// 0: as many as fit in `seconds`.
  int runs = 0;
  double seconds = 2;
  bool profile = false;
  bool scaling = false;
  std::string trace;
};

void inspect_command(const Arguments& arguments);
void save_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace whimbrel::cli
