#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"
#include "cli/embed.h"
#include "cli/exec.h"
#include "cli/reject.h"
#include "cli/text.h"
#include "server/serve.h"
#include "whimbrel/version.h"

namespace whimbrel::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

CLI::App* add_command(CLI::App& app, const char* name, const char* description, void (*execute)(const Arguments&),
                      Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("model", arguments.model, "An ONNX file")->required();
  command->add_flag("--json", arguments.json, "Print JSON");
  command->add_flag_callback(
      "--strict", [&arguments] { arguments.session.limits = Limits::strict(); }, "Use the limits for untrusted files");
  command->callback([execute, &arguments] { execute(arguments); });
  return command;
}

/// An option that may be repeated, with one value each time, so that it never swallows the model's path.
void add_list(CLI::App& command, const char* name, const char* form, std::vector<std::string>& values,
              const char* description) {
  command.add_option(name, values, description)->type_name(form)->allow_extra_args(false);
}

CLI::Validator at_least(int lowest) {
  const auto check = [lowest](const std::string& text) {
    const bool valid = std::strtod(text.c_str(), nullptr) >= lowest;
    return valid ? std::string() : fmt::format("'{}' is not a number of at least {}", text, lowest);
  };
  return {check, ""};
}

void add_io_options(CLI::App& command, SessionOptions& session) {
  command.add_option("--io-threads", session.io.threads, "Workers for reading or writing (default: automatic)");
  command.add_option("--io-block-bytes", session.io.block_bytes, "Their smallest block (default: automatic)")
      ->check(at_least(0));
  command.add_flag("--trace-io", session.trace_io, "Report the storage, the policy and the bytes moved");
}

void add_session_options(CLI::App& command, SessionOptions& session) {
  command.add_option("-t,--threads", session.intra_op_threads, "Threads (default: all cores)")->check(at_least(0));
  command.add_option("--inter-op-threads", session.inter_op_threads, "Nodes side by side (default: 1)")
      ->check(at_least(0));
  command.add_option("--provider", session.provider, "cpu, vulkan or cuda, or a provider's full name")
      ->capture_default_str();
  command.add_option("--device", session.device_id, "The provider's device")->capture_default_str();
  const auto set_provider_options = [&session](const std::vector<std::string>& settings) {
    for (const std::string& setting : settings) {
      const size_t sign = setting.find('=');
      if (sign == std::string::npos) throw CLI::ValidationError("--provider-option", "it takes NAME=VALUE");
      session.provider_options[setting.substr(0, sign)] = setting.substr(sign + 1);
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--provider-option", set_provider_options,
                                                     "One of the provider's settings")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--sha256", session.expected_sha256, "Refuse a model with another digest")->type_name("HEX");
  const auto pin_external = [&session](const std::vector<std::string>& pins) {
    for (const std::string& pin : pins) {
      const size_t sign = pin.rfind('=');
      if (sign == std::string::npos) throw CLI::ValidationError("--external-sha256", "it takes LOCATION=HEX");
      session.expected_external_sha256[pin.substr(0, sign)] = pin.substr(sign + 1);
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--external-sha256", pin_external,
                                                     "The same for a file of external data")
      ->type_name("LOCATION=HEX")
      ->allow_extra_args(false);
  command.add_flag("!--no-sha256", session.compute_sha256, "Do not compute the model's digest");
}

void add_precision_options(CLI::App& command, SessionOptions& session) {
  const auto set_precision = [&session](const std::string& name) { session.precision = parse_precision(name); };
  command
      .add_option_function<std::string>("--precision", set_precision, "Of products and convolutions (default: fp32)")
      ->check(CLI::IsMember({"fp32", "bf16", "int8", "fp16"}));
  add_list(command, "--float-nodes", "NAME", session.float_nodes, "Keep a node in float32 at any precision");
}

void add_running_options(CLI::App& command, Arguments& arguments) {
  SessionOptions& session = arguments.session;
  const auto set_optimization = [&session](const std::string& level) {
    session.optimization = level == "none"    ? OptimizationLevel::None
                           : level == "basic" ? OptimizationLevel::Basic
                                              : OptimizationLevel::All;
  };
  add_list(command, "-i,--input", "[NAME=]FILE", arguments.inputs, "An input from a .npy, .npz or .pb file");
  add_list(command, "--output", "NAME", arguments.outputs, "Compute this output or inner value (default: all outputs)");
  add_session_options(command, session);
  add_io_options(command, session);
  const auto set_load_mode = [&session](const std::string& mode) {
    session.load_mode = mode == "copy" ? LoadMode::Copy : mode == "mapped" ? LoadMode::Mapped : LoadMode::Default;
  };
  command.add_option_function<std::string>("--load-mode", set_load_mode, "How the files are read")
      ->check(CLI::IsMember({"default", "copy", "mapped"}));
  command.add_option_function<std::string>("--optimization", set_optimization, "The passes to run (default: all)")
      ->check(CLI::IsMember({"none", "basic", "all"}));
  add_list(command, "--disable-pass", "NAME", session.disabled_passes, "Leave out a pass");
  add_precision_options(command, session);
  command.add_flag("--low-memory", session.low_memory, "Do not enlarge weights to save arithmetic");
  command.add_flag("--skip-padding", session.skip_padding, "Leave out the positions that a mask rules out");
  command.add_option("--seed", arguments.run.seed, "Makes random operators repeat")->check(at_least(0));
  command.add_flag("--require-finite", arguments.run.require_finite, "Stop at the first NaN or infinity");
  command.add_flag("-v,--verbose", arguments.run.verbose, "Print each node as it finishes");
}

void add_serve_command(CLI::App& app) {
  const auto options = std::make_shared<server::ServeOptions>();
  CLI::App* command = app.add_subcommand("serve", "Serve models over HTTP and gRPC");
  command->add_option("model", options->model, "An ONNX file, or the folder of a text model");
  for (const server::Setting& setting : settings_of(*options)) {
    const std::string help(setting.help);
    if (bool* const* flag = std::get_if<bool*>(&setting.target)) {
      command->add_flag(setting.flag(), **flag, help);
      continue;
    }
    const auto set = [setting](const std::string& text) { setting.set_from_flag(text); };
    command->add_option(setting.flag())->description(help)->each(set)->take_all()->type_name(setting.form());
  }
  command->callback([options] { serve(*options); });
}

void add_embed_command(CLI::App& app) {
  const auto arguments = std::make_shared<EmbedArguments>();
  TextOptions& model = arguments->model;
  EmbedOptions& options = arguments->options;
  CLI::App* command = app.add_subcommand("embed", "Turn lines of text into the rows of a .npy file");
  command->add_option("folder", arguments->folder, "A text model's folder")->required();
  CLI::Option* file = command->add_option("file", arguments->input, "A text on each line (default: standard input)");
  command->add_option("-i,--input", arguments->input, "The same")->excludes(file);
  command->add_option("-o,--output", arguments->output, "The file to write or replace")->capture_default_str();
  command->add_option("--prompt-name", options.prompt_name, "One of the folder's prompts");
  command->add_flag_function(
      "--normalize,!--no-normalize", [&options](int64_t count) { options.normalize = count > 0; },
      "Scale each vector to a length of 1 (default: as the folder says)");
  command->add_option("--dimensions", options.dimensions, "Keep only the first so many")->check(at_least(1));
  command->add_option("--onnx-file", model.onnx_file, "Which of the folder's ONNX files");
  command->add_option("--pooling", model.pooling, "cls, mean, max or lasttoken, in place of the folder's");
  command->add_option("--max-length", model.max_length, "The tokens at which a text is cut")->check(at_least(1));
  add_precision_options(*command, model.session);
  add_session_options(*command, model.session);
  command->callback([arguments] { embed_command(*arguments); });
}

void define(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", fmt::format("whimbrel {}", version()));
  app.require_subcommand(1);

  CLI::App* inspect = add_command(app, "inspect", "Describe a model", inspect_command, arguments);
  inspect->add_flag("--shapes", arguments.infer_shapes, "Infer the type and shape of every value");
  add_session_options(*inspect, arguments.session);

  CLI::App* save = add_command(app, "save", "Write a model again as standard ONNX", save_command, arguments);
  save->add_option("out", arguments.target, "The file to write or replace")->required();
  save->add_flag("--external-data", arguments.save.external_data, "Put the weights in OUT.data");
  save->add_flag("--optimize", arguments.save.optimize, "Fold constants, and remove needless nodes");
  add_io_options(*save, arguments.session);

  CLI::App* run = add_command(app, "run", "Run a model on inputs from files", run_command, arguments);
  add_running_options(*run, arguments);
  run->add_option("-o,--output-dir", arguments.output_dir, "Write the outputs to this folder")->type_name("DIR");
  run->add_option("--timeout", arguments.timeout, "Cancel the run after so many seconds")->check(at_least(0));

  CLI::App* bench = add_command(app, "bench", "Time a model", bench_command, arguments);
  add_running_options(*bench, arguments);
  add_list(*bench, "-s,--shape", "[NAME=]1x128", arguments.shapes, "The shape of a made-up input");
  bench->add_option("--warmup", arguments.warmup, "Untimed runs")->check(at_least(0))->capture_default_str();
  bench->add_option("--runs", arguments.runs, "Timed runs (default: as many as fit in --seconds)")->check(at_least(1));
  bench->add_option("--seconds", arguments.seconds, "How long to time")->check(at_least(0))->capture_default_str();
  bench->add_flag("--scaling", arguments.scaling, "Show each node's tasks, and the share of time in serial code");
  bench->add_flag("--profile", arguments.profile, "Show the time and GFLOP/s of each operator");
  bench->add_option("--trace", arguments.trace, "Write one run in Chrome's trace format")->type_name("FILE");

  CLI::App* check = app.add_subcommand("check", "Compare results and speed with ONNX Runtime's (needs Python)");
  check->prefix_command()->set_help_flag();
  check->callback([] {
    throw Error(ErrorCode::RuntimeUnavailable,
                "check is part of the Python package: install that and onnxruntime with pip, and run "
                "`python -m whimbrel check MODEL`");
  });

  add_serve_command(app);
  add_embed_command(app);

  // Only for the help and the usage error: see program_to_execute.
  app.add_subcommand("exec", "Run a program with Whimbrel in place of ONNX Runtime's shared library")
      ->add_option("program", "The program and its arguments, after --")
      ->required();
}

/// Empty unless this is a call of exec. CLI11 would take an argument such as [a,b] apart, so it never sees these.
std::vector<std::string> program_to_execute(const std::vector<std::string>& words) {
  if (words.size() < 2 || words[0] != "exec" || (words[1] != "--" && words[1].starts_with('-'))) return {};
  return {words.begin() + (words[1] == "--" ? 2 : 1), words.end()};
}

int report(std::string_view kind, std::string_view message, int status) {
  std::fputs(fmt::format("whimbrel: {}: {}\n", kind, printable(message)).c_str(), stderr);
  return status;
}

int parse_and_execute(int argc, char** argv) {
  if (const auto program = program_to_execute({argv + 1, argv + argc}); !program.empty()) exec_command(program);
  Arguments arguments;
  CLI::App app("Runs ONNX models.", "whimbrel");
  define(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return report("usage", fmt::format("{}; see --help", error.what()), kMisused);
  }
  if (std::fflush(stdout) != 0) reject("standard output cannot be written");
  return 0;
}

}  // namespace
}  // namespace whimbrel::cli

int main(int argc, char** argv) {
  using namespace whimbrel;
  try {
    return cli::parse_and_execute(argc, argv);
  } catch (const Error& error) {
    return cli::report(to_string(error.code()), error.what(), cli::kFailed);
  } catch (const std::bad_alloc&) {
    return cli::report(to_string(ErrorCode::OutOfMemory), "there is not enough memory", cli::kFailed);
  } catch (const std::exception& error) {
    return cli::report("error", error.what(), cli::kFailed);
  }
}
