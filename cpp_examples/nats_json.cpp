// An agent that any NATS client can talk to in JSON: nats_json URL. It runs until its input ends. Try
//
//   nats pub plant.readings '{"sensor": "boiler", "celsius": 120}' -H 'Shunt: v=1; type=plant.Reading'
//   nats request plant.hottest '' -H 'Shunt: v=1; type=plant.GetHottest'

#include <nlohmann/json.hpp>
#include <shunt/net.hpp>

#include <iostream>
#include <limits>
#include <string>

struct Reading {
    static constexpr const char* shunt_name = "plant.Reading";
    std::string sensor;
    double celsius = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reading, sensor, celsius)

struct GetHottest {
    static constexpr const char* shunt_name = "plant.GetHottest";
};
struct Hottest : Reading {
    static constexpr const char* shunt_name = "plant.Hottest";
};

// The parser throws on bad input, which so becomes a dead letter.
template <class T>
void add_json(const shunt::Nats& nats) {
    nats.add_codec<T>([](const T& value) { return nlohmann::json(value).dump(); },
                      [](std::string_view text) { return nlohmann::json::parse(text).get<T>(); });
}

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::cerr << "usage: nats_json URL\n";
        return 2;
    }
    Reading hottest;
    const shunt::Environment env;
    const shunt::Nats nats(env, argv[1]);
    add_json<Reading>(nats);
    add_json<Hottest>(nats);
    nats.add_plain<GetHottest>();

    const shunt::Coop coop(env);
    const shunt::Agent thermometer = coop.agent("thermometer");
    thermometer.on([&hottest, nats](const Reading& reading) {
        if (reading.celsius > hottest.celsius) {
            hottest = reading;
        }
        if (reading.celsius > 100) {
            shunt::send(nats.subject("alarms." + shunt::subject_token(reading.sensor.substr(0, 100))), reading);
        }
    });
    thermometer.on([&hottest](GetHottest, const shunt::Message& request) { shunt::reply(request, Hottest{hottest}); });
    coop.start();

    const shunt::Import import = nats.import_subject<Reading, GetHottest>("plant.*", thermometer);
    std::cout << "ready\n" << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
} catch (const std::exception& error) {
    std::cerr << "nats_json: " << error.what() << '\n';
    return 1;
}
