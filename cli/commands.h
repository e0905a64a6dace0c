#pragma once

#include <netfold/cli/options.h>

#include <exception>
#include <ostream>

namespace netfold::cli {

/// Results go to `out`, and remarks to `notes`.
void run_inspect(const Options& options, std::ostream& out);
void run_compress(const Options& options, std::ostream& out, std::ostream& notes);
void run_report(const Options& options, std::ostream& notes);

/// What is wrong with the text of an `--input`; empty if nothing is.
std::string input_problem(const std::string& text);

/// The message without a C++ backtrace.
std::string message_of(const std::exception& error);

}  // namespace netfold::cli
