#include "cli/exec.h"

#include "cli/reject.h"

#ifdef __linux__
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "support/onnxruntime_library.h"
#include "support/text.h"
#include "whimbrel/onnxruntime.h"

namespace whimbrel::cli {
namespace {

// As in a shell.
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

void append_to_variable(const char* name, const std::string& item) {
  const char* const old = std::getenv(name);
  setenv(name, (old == nullptr || *old == '\0' ? item : old + (":" + item)).c_str(), 1);
}

void set_loader_variables() {
  const std::filesystem::path library = onnxruntime_library();
  const std::string folder = library.parent_path().string();
  if (folder.find_first_of(":;") != std::string::npos)
    reject("the system cannot preload from {}, whose name has a colon or a semicolon", folder);
  // LD_PRELOAD splits at spaces too, so such a folder is found through the other variable.
  const std::string preload = folder.find(' ') == std::string::npos ? folder + "/" + kPreloadFile : kPreloadFile;
  append_to_variable("LD_PRELOAD", preload);
  // For a program that was linked with an ONNX Runtime which this machine lacks.
  append_to_variable("LD_LIBRARY_PATH", folder);
  setenv("ORT_DYLIB_PATH", library.c_str(), 1);
}

std::string make_mark() {
  std::error_code ignored;
  std::string path = std::filesystem::absolute(std::filesystem::temp_directory_path(ignored) / "whimbrel-exec-XXXXXX");
  const int file = mkstemp(path.data());
  if (file < 0) reject("{} cannot be made: {}", path, std::strerror(errno));
  close(file);
  setenv(kExecMarkVariable, path.c_str(), 1);
  return path;
}

// The signals that stop a job, and those of a fault, are this process's own.
sigset_t forwarded_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, own);
  return signals;
}

[[noreturn]] void become(const std::vector<std::string>& command, const std::string& mark) {
  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int cause = errno;
  fmt::print(stderr, "whimbrel: {} cannot be run: {}\n", printable(command[0]), std::strerror(cause));
  unlink(mark.c_str());  // Without it, the parent has nothing to add.
  _exit(cause == ENOENT ? kNotFound : kNotExecutable);
}

int wait_forwarding(pid_t child, const sigset_t& signals) {
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals, &signal) < 0) continue;
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    // What the kernel sends, as for Ctrl-C, goes to the whole process group and has reached the program already. A
    // hangup alone may go only to the leader of a session.
    const bool has_reached_it = signal.si_code > 0 && !(signal.si_signo == SIGHUP && getsid(0) == getpid());
    if (!has_reached_it && signal.si_pid != child) kill(child, signal.si_signo);
  }
}

[[noreturn]] void end_as(int status) {
  if (WIFEXITED(status)) std::exit(WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  std::exit(128 + number);
}

}  // namespace

void exec_command(const std::vector<std::string>& command) {
  set_loader_variables();
  const sigset_t signals = forwarded_signals();
  sigset_t original;
  sigprocmask(SIG_BLOCK, &signals, &original);
  // While it is ignored, a child leaves no status.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const std::string mark = make_mark();
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    // SIGKILL cannot be passed on, so the kernel sends one when this process ends.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(kNotExecutable);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    become(command, mark);
  }
  const int cause = errno;
  const int status = child > 0 ? wait_forwarding(child, signals) : 0;
  std::error_code gone;
  const bool is_unmarked = std::filesystem::file_size(mark, gone) == 0;
  std::filesystem::remove(mark, gone);
  if (child < 0) reject("{} cannot be started: {}", command[0], std::strerror(cause));
  if (is_unmarked) {
    fmt::print(stderr,
               "whimbrel: {} never called Whimbrel. If it ran a model, it has ONNX Runtime linked in statically; for "
               "Python's onnxruntime, use `python -m whimbrel SCRIPT`\n",
               printable(command[0]));
  }
  end_as(status);
}

}  // namespace whimbrel::cli
#else
void whimbrel::cli::exec_command(const std::vector<std::string>& /*command*/) {
  reject("exec is for Linux; here, give the program Whimbrel's library in place of ONNX Runtime's");
}
#endif
