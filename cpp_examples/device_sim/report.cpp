#include "report.hpp"

#include <iomanip>
#include <sstream>

std::string fixed(double value, int decimals) {
    std::ostringstream text;
    text << std::fixed << std::setprecision(decimals) << value;
    return text.str();
}

std::string time_text(double ms) {
    return ms >= 999.5 ? fixed(ms / 1000, 1) + " s" : fixed(ms, ms < 1 ? 2 : ms < 10 ? 1 : 0) + " ms";
}

std::string count_text(std::uint64_t count) {
    std::string text = std::to_string(count);
    for (std::size_t at = text.size(); at > 3; at -= 3) {
        text.insert(at - 3, ",");
    }
    return text;
}

namespace {

constexpr int progress_time_width = 7;
constexpr int progress_cell_width = 9;

std::string wait_text(const Waits& waits, double Waits::*figure) {
    return waits.count != 0 ? time_text(waits.*figure) : "-";
}

std::string settings_text(const Options& options) {
    std::ostringstream text;
    if (options.nodes != 1) {
        text << options.nodes << " nodes, each with ";
    }
    text << count_text(options.devices) << (options.devices == 1 ? " device" : " devices") << ": init blocks for "
         << options.init_time.count() << " ms, I/O for " << options.io_time.count() << " ms with pauses of "
         << options.min_period.count() << " to " << options.max_period.count() << " ms.";
    return text.str();
}

/// A row of the comparison table. One with no `cell` is a heading.
struct Row {
    const char* label;
    std::string (*cell)(const Result&) = nullptr;
};

template <Work Kind>
std::string count_cell(const Result& result) {
    return count_text(result.waits[Kind].count);
}

template <Work Kind, double Waits::*Figure>
std::string wait_cell(const Result& result) {
    return wait_text(result.waits[Kind], Figure);
}

std::string oldest_cell(const Result& result) {
    double oldest_ms = 0;
    for (const Waits& waits : result.intervals.back().waits) {
        oldest_ms = std::max(oldest_ms, waits.oldest_ms);
    }
    return oldest_ms > 0 ? time_text(oldest_ms) : "-";
}

constexpr Row comparison[]{
    {"Quick work"},
    {"I/O operations", count_cell<Work::io>},
    {"I/O wait, mean", wait_cell<Work::io, &Waits::mean_ms>},
    {"I/O wait, p99", wait_cell<Work::io, &Waits::p99_ms>},
    {"I/O wait, worst", wait_cell<Work::io, &Waits::max_ms>},
    {"Slow work"},
    {"reinits", count_cell<Work::reinit>},
    {"reinit wait, mean", wait_cell<Work::reinit, &Waits::mean_ms>},
    {"reinit wait, worst", wait_cell<Work::reinit, &Waits::max_ms>},
    {"inits", count_cell<Work::init>},
    {"init wait, worst", wait_cell<Work::init, &Waits::max_ms>},
    {"all devices up after", [](const Result& run) { return run.all_up_ms ? time_text(*run.all_up_ms) : "never"; }},
    {"Resources"},
    {"threads, at most", [](const Result& run) { return count_text(run.peak_threads); }},
    {"backlog at the end", [](const Result& run) { return count_text(run.intervals.back().backlog); }},
    {"age of its oldest work", oldest_cell},
};

void write_csv(std::ostream& out, const Results& results) {
    out << "dispatcher,time_s,threads,backlog";
    for (const char* work : work_names) {
        for (const char* figure : {"count", "mean_ms", "p50_ms", "p99_ms", "max_ms"}) {
            out << ',' << work << '_' << figure;
        }
    }
    for (const char* work : work_names) {
        out << ',' << work << "_oldest_ms";
    }
    out << '\n';
    for (const Result& result : results) {
        for (const Interval& interval : result.intervals) {
            out << result.dispatcher << ',' << interval.end_s << ',' << interval.threads << ',' << interval.backlog;
            for (const Waits& waits : interval.waits) {
                out << ',' << waits.count << ',' << waits.mean_ms << ',' << waits.p50_ms << ',' << waits.p99_ms << ','
                    << waits.max_ms;
            }
            for (const Waits& waits : interval.waits) {
                out << ',' << waits.oldest_ms;
            }
            out << '\n';
        }
    }
}

void write_json(std::ostream& out, const Results& results) {
    out << R"({"runs": [)";
    for (const Result& result : results) {
        out << (&result == &results.front() ? "\n" : ",\n") << R"(  {"dispatcher": ")" << result.dispatcher
            << R"(", "peak_threads": )" << result.peak_threads << R"(, "all_up_ms": )"
            << (result.all_up_ms ? fixed(*result.all_up_ms, 3) : "null") << R"(, "devices_created": )"
            << result.devices_created << R"(, "devices_destroyed": )" << result.devices_destroyed;
        for (const Work work : all_work) {
            const Waits& waits = result.waits[work];
            out << ",\n   \"" << work_names[work] << R"(": {"count": )" << waits.count << R"(, "mean_ms": )"
                << waits.mean_ms << R"(, "p50_ms": )" << waits.p50_ms << R"(, "p99_ms": )" << waits.p99_ms
                << R"(, "max_ms": )" << waits.max_ms << '}';
        }
        out << '}';
    }
    out << "\n]}\n";
}

constexpr const char* page_start = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Shunt device simulation</title>
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1f2328; --soft: #59636e; --rule: #d8dee4; }
@media (prefers-color-scheme: dark) { :root { --page: #0d1117; --ink: #e6edf3; --soft: #9ba5b0; --rule: #30363d; } }
body { margin: 2rem auto; padding: 0 1rem; max-width: 960px; background: var(--page); color: var(--ink);
  font: 16px/1.5 system-ui, sans-serif; }
p { color: var(--soft); }
svg { display: block; width: 100%; height: auto; }
.narrow { display: none; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: .25rem 0 .25rem 1rem; border-bottom: 1px solid var(--rule); text-align: right; width: 9rem; }
th[scope=row] { text-align: left; font-weight: normal; width: 16rem; }
th[scope=rowgroup] { text-align: left; padding: 1rem 0 .25rem; }
@media (max-width: 760px) {
  body { margin: 1rem auto; padding: 0 .75rem; max-width: 30rem; }
  h1 { font-size: 1.5rem; }
  .wide { display: none; }
  .narrow { display: block; }
  table { font-size: .75rem; }
  th, td, th[scope=row] { padding-left: .625rem; width: auto; }
  th[scope=row] { padding-left: 0; white-space: normal; }
}
</style>
</head>
<body>
<h1>Shunt device simulation</h1>
)";

void write_html(std::ostream& out, const Options& options, const Results& results) {
    out << page_start << "<p>" << settings_text(options) << " A reinit follows 1 to " << options.max_io_ops
        << " operations, and a new device 1 to " << options.max_reinits << " reinits. The run took "
        << fixed(results.front().intervals.back().end_s, 1) << (options.is_virtual ? " s of virtual time" : " s")
        << ", with seed " << options.seed << ".</p>\n"
        << "<p>A wait is the time from when work was due until its handler started. "
           "The chart also counts how long the oldest work that had not started had been waiting. "
           "The figures leave out work that was still in the backlog at the end.</p>\n<div class=\"wide\">\n";
    write_chart(out, results, Layout::wide);
    out << "</div>\n<div class=\"narrow\">\n";
    write_chart(out, results, Layout::narrow);
    out << "</div>\n<h2>Comparison</h2>\n<table>\n<tr><td></td>";
    for (const Result& result : results) {
        out << R"(<th scope="col">)" << result.dispatcher << "</th>";
    }
    for (const Row& row : comparison) {
        if (row.cell == nullptr) {
            out << "</tr>\n<tr><th scope=\"rowgroup\" colspan=\"" << results.size() + 1 << "\">" << row.label
                << "</th>";
            continue;
        }
        out << "</tr>\n<tr><th scope=\"row\">" << row.label << "</th>";
        for (const Result& result : results) {
            out << "<td>" << row.cell(result) << "</td>";
        }
    }
    out << "</tr>\n</table>\n</body>\n</html>\n";
}

} // namespace

void print_heading(std::ostream& out, const Options& options) {
    out << settings_text(options)
        << "\nEach second: the I/O operations that started, and the worst wait, theirs or still going on.\n"
        << "Ctrl-C stops early.\n\n"
        << std::setw(progress_time_width) << "time";
    for (const std::string& name : options.dispatchers) {
        out << std::setw(2 * progress_cell_width) << name;
    }
    out << std::endl;
}

void print_progress(std::ostream& out, const std::vector<Interval>& intervals) {
    out << std::setw(progress_time_width) << fixed(intervals.front().end_s, 1) + " s";
    for (const Interval& interval : intervals) {
        const Waits& waits = interval.waits[Work::io];
        out << std::setw(progress_cell_width) << waits.count << std::setw(progress_cell_width)
            << (waits.count != 0 || waits.oldest_ms > 0 ? time_text(waits.worst_ms()) : "-");
    }
    out << std::endl;
}

void print_table(std::ostream& out, const Results& results) {
    constexpr int label_width = 24;
    constexpr int cell_width = 12;
    out << '\n' << std::setw(label_width) << "";
    for (const Result& result : results) {
        out << std::setw(cell_width) << result.dispatcher;
    }
    for (const Row& row : comparison) {
        if (row.cell == nullptr) {
            out << '\n' << row.label;
            continue;
        }
        out << "\n  " << std::left << std::setw(label_width - 2) << row.label << std::right;
        for (const Result& result : results) {
            out << std::setw(cell_width) << row.cell(result);
        }
    }
    out << "\n\n";
}

void write_report(std::ostream& out, Format format, const Options& options, const Results& results) {
    std::ostringstream text;
    text << std::fixed << std::setprecision(3);
    switch (format) {
    case Format::csv:
        write_csv(text, results);
        break;
    case Format::json:
        write_json(text, results);
        break;
    case Format::html:
        write_html(text, options, results);
        break;
    case Format::svg:
        write_chart(text, results, Layout::wide);
        break;
    case Format::trace: // The library writes that.
        break;
    }
    out << text.str();
}
