// The chart, as SVG: a column for each dispatcher and a row for each measure. A row shares its axes.

#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iterator>
#include <sstream>

namespace {

constexpr double margin_left = 72;
constexpr double header_height = 62;
constexpr double column_gap = 28;
constexpr double chart_width = 960;
constexpr double plot_height = 84;
constexpr double above_plot = 48;
constexpr double row_height = above_plot + plot_height + 30;
constexpr std::size_t most_steps = 240;
/// Waits are on a log scale, where one long stall does not flatten all the rest.
constexpr int decades = 4;

// The chart brings its own background, so it reads on any page.
constexpr const char* style = R"(<style>
svg { --card: #fff; --text: #1f2328; --faint: #59636e; --grid: #d8dee4;
  --c0: #c2410c; --c1: #8250df; --c2: #0969da; --c3: #1a7f37; }
@media (prefers-color-scheme: dark) {
  svg { --card: #0d1117; --text: #e6edf3; --faint: #9ba5b0; --grid: #30363d;
    --c0: #ff8f57; --c1: #c297ff; --c2: #58a6ff; --c3: #56d364; }
}
text { font: 12px system-ui, sans-serif; fill: var(--faint); }
.card { fill: var(--card); stroke: var(--grid); }
.grid { stroke: var(--grid); }
.name { font-size: 19px; font-weight: 700; fill: currentColor; }
.measure { font-size: 14px; font-weight: 700; fill: var(--text); }
.figure { font-size: 12px; font-weight: 600; fill: currentColor; }
.series { stroke: currentColor; stroke-width: 1.25; stroke-linejoin: round; fill: currentColor; fill-opacity: .25; }
.middle { text-anchor: middle; }
.end { text-anchor: end; }
</style>
)";

struct Measure {
    const char* title;
    bool is_time;
    /// A rate is per second. Anything else shows its highest value where intervals are merged.
    bool is_rate;
    double (*value)(const Interval&);
    std::string (*figure)(const Result&);
};

template <Work Kind>
constexpr Measure worst_wait(const char* title) {
    return {title, true, false, [](const Interval& interval) { return interval.waits[Kind].max_ms; },
            [](const Result& run) {
                const Waits& waits = run.waits[Kind];
                return waits.count == 0 ? "none ran"
                                        : "mean " + time_text(waits.mean_ms) + ", worst " + time_text(waits.max_ms);
            }};
}

constexpr Measure measures[]{
    worst_wait<Work::io>("Worst I/O wait in each second (log scale)"),
    {"I/O operations per second", false, true,
     [](const Interval& interval) { return static_cast<double>(interval.waits[Work::io].count); },
     [](const Result& run) { return count_text(run.waits[Work::io].count) + " in all"; }},
    worst_wait<Work::reinit>("Worst reinit wait in each second (log scale)"),
    {"Threads", false, false, [](const Interval& interval) { return static_cast<double>(interval.threads); },
     [](const Result& run) { return "at most " + count_text(run.peak_threads); }},
};

/// A value that holds from the end of the step before until `end_s`.
struct Step {
    double end_s;
    double value;
};

std::vector<Step> steps_of(const Result& result, const Measure& measure) {
    const std::vector<Interval>& intervals = result.intervals;
    const std::size_t merged = (intervals.size() + most_steps - 1) / most_steps;
    std::vector<Step> steps;
    double start_s = 0;
    for (std::size_t next = 0; next < intervals.size();) {
        Step step{start_s, 0};
        // A sliver of a second at the end would give a wild rate, so it joins the step before.
        for (std::size_t taken = 0;
             next < intervals.size() && (taken < merged || intervals.back().end_s - step.end_s < 0.5); ++taken) {
            const double value = measure.value(intervals[next]);
            step = {intervals[next++].end_s, measure.is_rate ? step.value + value : std::max(step.value, value)};
        }
        step.value /= measure.is_rate ? step.end_s - start_s : 1;
        start_s = steps.emplace_back(step).end_s;
    }
    return steps;
}

/// The smallest of the `multiples` of a power of ten that is at least `value`.
double round_up(double value, std::initializer_list<double> multiples) {
    const double power = std::pow(10, std::floor(std::log10(value)));
    const auto is_enough = [&](double multiple) { return multiple * power >= value; };
    const double* const found = std::find_if(multiples.begin(), multiples.end(), is_enough);
    return (found != multiples.end() ? *found : 10) * power;
}

std::string tick_text(double value, const char* unit) {
    std::ostringstream text;
    text << std::setprecision(9) << value << (value != 0 ? unit : "");
    return text.str();
}

void text(std::ostream& out, const char* classes, double x, double y, const std::string& words) {
    out << "<text class=\"" << classes << "\" x=\"" << x << "\" y=\"" << y << "\">" << words << "</text>\n";
}

/// One dispatcher's share of one row.
struct Plot {
    double left;
    double width;
    double bottom;
    double most_s;
    double most;
    bool is_log;

    double x(double seconds) const { return left + width * seconds / most_s; }

    double y(double value) const {
        return bottom - plot_height * (is_log ? std::max(0.0, 1 + std::log10(value / most) / decades) : value / most);
    }

    std::vector<double> ticks() const {
        return is_log ? std::vector{most / 1e4, most / 1e3, most / 100, most / 10, most}
                      : std::vector{0.0, most / 2, most};
    }

    void draw(std::ostream& out, const std::vector<Step>& steps) const {
        for (const double value : ticks()) {
            out << R"(<path class="grid" d="M)" << left << ' ' << y(value) << 'h' << width << "\"/>\n";
        }
        const double tick_s = round_up(most_s / 4, {1, 2, 5});
        for (int tick = 0; tick * tick_s <= most_s; ++tick) {
            const double at = x(tick * tick_s);
            const char* const anchor = tick == 0 ? "start" : at > left + width - 12 ? "end" : "middle";
            text(out, anchor, at, bottom + 16, tick_text(tick * tick_s, " s"));
        }
        out << R"(<path class="series" d="M)" << left << ' ' << bottom;
        for (const Step& step : steps) {
            if (step.value > 0) {
                out << 'V' << y(step.value) << 'H' << x(step.end_s);
            } else {
                // A gap, since a line would pass a second in which nothing ran for one with no wait.
                out << 'V' << bottom << 'M' << x(step.end_s) << ' ' << bottom;
            }
        }
        out << 'V' << bottom << "\"/>\n";
    }
};

class Chart {
public:
    Chart(std::ostream& out, const Results& results)
        : out_(out), results_(results), pitch_((chart_width - margin_left) / static_cast<double>(results.size())) {}

    void draw_header() const {
        in_each_column([&](const Result& result, double left) {
            text(out_, "name", left, 32, result.dispatcher);
            text(out_, "summary", left, 50, result.summary);
        });
    }

    void draw_row(const Measure& measure, double top) const {
        double highest = measure.is_time ? 10 : 2;
        for (const Result& result : results_) {
            for (const Step& step : steps_of(result, measure)) {
                highest = std::max(highest, step.value);
            }
        }
        const double most =
            measure.is_time ? round_up(highest, {1}) : 2 * std::ceil(round_up(highest / 2, {1, 1.5, 2, 2.5, 3, 4, 5}));
        const double most_s = results_.front().intervals.back().end_s;
        Plot plot{margin_left, pitch_ - column_gap, top + above_plot + plot_height, most_s, most, measure.is_time};

        text(out_, "measure", 16, top + 18, measure.title);
        for (const double value : plot.ticks()) {
            const bool in_seconds = measure.is_time && value >= 1000;
            text(out_, "end", margin_left - 8, plot.y(value) + 4,
                 in_seconds ? tick_text(value / 1000, " s") : tick_text(value, measure.is_time ? " ms" : ""));
        }
        in_each_column([&](const Result& result, double left) {
            plot.left = left;
            text(out_, "figure", left, top + above_plot - 8, measure.figure(result));
            plot.draw(out_, steps_of(result, measure));
        });
    }

private:
    template <class Draw>
    void in_each_column(Draw draw) const {
        for (std::size_t column = 0; column < results_.size(); ++column) {
            out_ << "<g style=\"color: var(--c" << column << ")\">\n";
            draw(results_[column], margin_left + pitch_ * static_cast<double>(column));
            out_ << "</g>\n";
        }
    }

    std::ostream& out_;
    const Results& results_;
    double pitch_;
};

} // namespace

void write_chart(std::ostream& out, const Results& results) {
    const double height = header_height + row_height * std::size(measures) + 6;
    out << std::fixed << std::setprecision(1) << R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width=")"
        << chart_width << R"(" height=")" << height << R"(" viewBox="0 0 )" << chart_width << ' ' << height << "\">\n"
        << "<title>Waits, I/O throughput and threads over time, for each dispatcher</title>\n"
        << style << R"(<rect class="card" x=".5" y=".5" rx="8" width=")" << chart_width - 1 << R"(" height=")"
        << height - 1 << "\"/>\n";
    const Chart chart(out, results);
    chart.draw_header();
    double top = header_height;
    for (const Measure& measure : measures) {
        chart.draw_row(measure, top);
        top += row_height;
    }
    out << "</svg>\n";
}
