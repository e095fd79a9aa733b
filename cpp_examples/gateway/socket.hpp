// Non-blocking TCP on loopback. Every frame of the protocol is one 64-bit word:
//
//     device: a challenge;  gateway: the device's number, and the signed challenge;  device: its period in ms
//     then again and again  gateway: a sequence number;  device: a reading

#pragma once

#include <shunt/task.hpp>

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <system_error>
#include <utility>

using Word = std::uint64_t;

inline Word signature_of(Word challenge) { return challenge * 0x9E3779B97F4A7C15; }

inline int checked(int result, const char* call) {
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), call);
    }
    return result;
}

class Socket {
public:
    explicit Socket(int fd) : fd_(fd) {
        const int on = 1;
        fcntl(fd_, F_SETFL, O_NONBLOCK);
        setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ~Socket() {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    /// Listens on a port that the system chooses.
    static Socket listen() {
        Socket listener(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
        const sockaddr_in address = loopback(0);
        checked(bind(listener.fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
        checked(::listen(listener.fd_, SOMAXCONN), "listen");
        return listener;
    }

    /// Only begins to connect. If that fails, so does the first read.
    static Socket connect(std::uint16_t port) {
        Socket connection(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
        const sockaddr_in address = loopback(port);
        const int result = ::connect(connection.fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address);
        checked(errno == EINPROGRESS ? 0 : result, "connect");
        return connection;
    }

    [[nodiscard]] int fd() const { return fd_; }

    [[nodiscard]] std::uint16_t port() const {
        sockaddr_in address{};
        socklen_t size = sizeof address;
        checked(getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
        return ntohs(address.sin_port);
    }

    /// Each side waits for the other after a word or two, so there is always room.
    void write(Word word) const {
        if (send(fd_, &word, sizeof word, 0) != sizeof word) {
            throw std::runtime_error("the connection is broken");
        }
    }

    /// Throws if the other side hangs up, or is silent for `patience`.
    shunt::Task<Word> read(const shunt::Agent& self, shunt::Duration patience) const {
        Word word = 0;
        for (std::size_t filled = 0; filled != sizeof word;) {
            co_await self.readable(fd_, patience);
            const ssize_t count = recv(fd_, reinterpret_cast<char*>(&word) + filled, sizeof word - filled, 0);
            if (count > 0) {
                filled += static_cast<std::size_t>(count);
            } else if (count == 0 || errno != EAGAIN) {
                throw std::runtime_error("the other side hung up");
            }
        }
        co_return word;
    }

private:
    static sockaddr_in loopback(std::uint16_t port) {
        sockaddr_in address{};
        address.sin_family = AF_INET;
        address.sin_port = htons(port);
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return address;
    }

    int fd_;
};
