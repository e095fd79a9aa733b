// Results as text: for the terminal, and as files. None of it is the user's own text, so nothing needs escaping.

#pragma once

#include "options.hpp"
#include "results.hpp"

#include <ostream>

void print_heading(std::ostream& out, const Options& options);
/// Takes the latest interval of each dispatcher.
void print_progress(std::ostream& out, const std::vector<Interval>& intervals);
void print_table(std::ostream& out, const Results& results);

void write_report(std::ostream& out, Format format, const Options& options, const Results& results);
/// A wide chart has a column for each dispatcher. A narrow one stacks them, for a phone.
enum class Layout { wide, narrow };
void write_chart(std::ostream& out, const Results& results, Layout layout);

std::string fixed(double value, int decimals);
/// Such as "0.21 ms", "412 ms" or "4.9 s".
std::string time_text(double ms);
/// Such as "16,400".
std::string count_text(std::uint64_t count);
