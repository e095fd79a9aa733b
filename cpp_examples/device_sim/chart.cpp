// The chart, as SVG: a plot for each dispatcher and measure. The plots of one measure share their axes.

#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iterator>
#include <sstream>

namespace {

constexpr double margin_left = 72;
constexpr double column_gap = 28;
constexpr double title_height = 24;
constexpr double above_plot = 24;
constexpr double below_plot = 30;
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
    return {title, true, false, [](const Interval& interval) { return interval.waits[Kind].worst_ms(); },
            [](const Result& run) {
                const Waits& waits = run.waits[Kind];
                return waits.count == 0 ? "none ran"
                                        : "mean " + time_text(waits.mean_ms) + ", worst " + time_text(waits.max_ms);
            }};
}

constexpr Measure measures[]{
    worst_wait<Work::io>("Worst I/O wait each second (log scale)"),
    {"I/O operations per second", false, true,
     [](const Interval& interval) { return static_cast<double>(interval.waits[Work::io].count); },
     [](const Result& run) { return count_text(run.waits[Work::io].count) + " in all"; }},
    worst_wait<Work::reinit>("Worst reinit wait each second (log scale)"),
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

/// One measure of one dispatcher.
struct Plot {
    double left;
    double width;
    double bottom;
    double height;
    double most_s;
    double most;
    bool is_log;

    double x(double seconds) const { return left + width * seconds / most_s; }

    double y(double value) const {
        return bottom - height * (is_log ? std::max(0.0, 1 + std::log10(value / most) / decades) : value / most);
    }

    std::vector<double> ticks() const {
        return is_log ? std::vector{most / 1e4, most / 1e3, most / 100, most / 10, most}
                      : std::vector{0.0, most / 2, most};
    }

    /// Times are the measures on a log scale.
    void draw_scale(std::ostream& out) const {
        for (const double value : ticks()) {
            const bool in_seconds = is_log && value >= 1000;
            text(out, "end", left - 8, y(value) + 4,
                 in_seconds ? tick_text(value / 1000, " s") : tick_text(value, is_log ? " ms" : ""));
        }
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
                // A gap, since there was no such work, or it did not wait.
                out << 'V' << bottom << 'M' << x(step.end_s) << ' ' << bottom;
            }
        }
        out << 'V' << bottom << "\"/>\n";
    }
};

class Chart {
public:
    Chart(const Results& results, Layout layout)
        : results_(results), is_narrow_(layout == Layout::narrow), width_(is_narrow_ ? 360 : 960),
          columns_(is_narrow_ ? 1 : results.size()), pitch_((width_ - margin_left) / static_cast<double>(columns_)) {
        out_ << std::fixed << std::setprecision(1);
    }

    void draw_header() {
        for_each_result([&](const Result& result, double left, double row) {
            if (is_narrow_) {
                text(out_, "figure", 16, 26 + 18 * row, result.dispatcher);
                text(out_, "summary", left, 26 + 18 * row, result.summary);
            } else {
                text(out_, "name", left, 32, result.dispatcher);
                text(out_, "summary", left, 50, result.summary);
            }
        });
        top_ = is_narrow_ ? 24 + 18 * rows() : 62;
    }

    void draw(const Measure& measure) {
        double highest = measure.is_time ? 10 : 2;
        for (const Result& result : results_) {
            for (const Step& step : steps_of(result, measure)) {
                highest = std::max(highest, step.value);
            }
        }
        const double most =
            measure.is_time ? round_up(highest, {1}) : 2 * std::ceil(round_up(highest / 2, {1, 1.5, 2, 2.5, 3, 4, 5}));
        const double most_s = results_.front().intervals.back().end_s;
        const double height = is_narrow_ ? 64 : 84;
        const double row_height = above_plot + height + below_plot;

        text(out_, "measure", 16, top_ + 18, measure.title);
        for_each_result([&](const Result& result, double left, double row) {
            const double top = top_ + title_height + row * row_height + above_plot;
            const Plot plot{left, pitch_ - column_gap, top + height, height, most_s, most, measure.is_time};
            if (is_narrow_ || &result == &results_.front()) {
                plot.draw_scale(out_);
            }
            text(out_, "figure", left, top - 8, (is_narrow_ ? result.dispatcher + ": " : "") + measure.figure(result));
            plot.draw(out_, steps_of(result, measure));
        });
        top_ += title_height + rows() * row_height;
    }

    void write(std::ostream& out) const {
        const double height = top_ + 6;
        out << std::fixed << std::setprecision(1) << R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width=")"
            << width_ << R"(" height=")" << height << R"(" viewBox="0 0 )" << width_ << ' ' << height << "\">\n"
            << "<title>Waits, I/O throughput and threads over time, for each dispatcher</title>\n"
            << style << R"(<rect class="card" x=".5" y=".5" rx="8" width=")" << width_ - 1 << R"(" height=")"
            << height - 1 << "\"/>\n"
            << out_.str() << "</svg>\n";
    }

private:
    double rows() const { return is_narrow_ ? static_cast<double>(results_.size()) : 1; }

    /// Calls `draw(result, left, row)` in the result's colour.
    template <class Draw>
    void for_each_result(Draw draw) {
        for (std::size_t index = 0; index < results_.size(); ++index) {
            const auto place = static_cast<double>(index);
            out_ << "<g style=\"color: var(--c" << index << ")\">\n";
            draw(results_[index], margin_left + (is_narrow_ ? 0 : pitch_ * place), is_narrow_ ? place : 0);
            out_ << "</g>\n";
        }
    }

    const Results& results_;
    bool is_narrow_;
    double width_;
    std::size_t columns_;
    double pitch_;
    /// What has been drawn, and where that ends.
    std::ostringstream out_;
    double top_ = 0;
};

} // namespace

void write_chart(std::ostream& out, const Results& results, Layout layout) {
    Chart chart(results, layout);
    chart.draw_header();
    for (const Measure& measure : measures) {
        chart.draw(measure);
    }
    chart.write(out);
}
