// Writes samples in batches. It may block on its file, so it gets a thread of its own.

#pragma once

#include "../device_sim/histogram.hpp"
#include "device.hpp"

#include <cinttypes>
#include <cstdio>
#include <vector>

struct Written {
    std::atomic<Word> samples{0};
    /// Read it once the writer has ended.
    Histogram latencies;
};

class Writer {
public:
    Writer(const shunt::Agent& self, std::FILE* file, Written& written) : file_(file), written_(written) {
        // The devices await their sends, so a full queue makes them wait and loses nothing.
        self.limit<Sample>(shunt::Limit(4096));
        self.on_batch(1024, 50ms, [this](const shunt::Batch<Sample>& batch) { write(batch); });
    }

private:
    void write(const shunt::Batch<Sample>& batch) {
        for (const Sample& sample : batch) {
            std::fprintf(file_, "%" PRIu64 ",%" PRIu64 "\n", sample.device, sample.reading);
            written_.latencies.add(std::chrono::duration<double, std::milli>(sample.latency).count());
        }
        if (std::fflush(file_) != 0 || std::ferror(file_) != 0) {
            throw std::system_error(errno, std::generic_category(), "cannot write the samples");
        }
        written_.samples += batch.size();
    }

    std::FILE* file_;
    Written& written_;
};
