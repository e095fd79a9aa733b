# Finds the Rust toolchain. Sets SHUNT_CARGO, SHUNT_RUST_TARGET and shunt_system_libs.

string(REGEX MATCH "\nrust-version = \"([0-9.]+)\"" shunt_match "${shunt_manifest}")
set(shunt_oldest_rust ${CMAKE_MATCH_1})
set(shunt_needs "Shunt needs Rust ${shunt_oldest_rust} or newer")

find_program(SHUNT_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
execute_process(COMMAND "${SHUNT_CARGO}" --version WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE shunt_answer ERROR_QUIET)
if(NOT shunt_answer MATCHES "^cargo ([0-9.]+)")
    message(FATAL_ERROR "${shunt_needs}, but found no cargo: see https://rustup.rs")
elseif(CMAKE_MATCH_1 VERSION_LESS shunt_oldest_rust)
    message(FATAL_ERROR "${shunt_needs}, but cargo is ${CMAKE_MATCH_1}: run rustup update")
endif()

cmake_path(GET SHUNT_CARGO PARENT_PATH shunt_cargo_dir)
find_program(SHUNT_RUSTC rustc HINTS "${shunt_cargo_dir}" REQUIRED)
execute_process(COMMAND "${SHUNT_RUSTC}" -vV WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE shunt_answer)
string(REGEX MATCH "host: ([^\n]+)" shunt_match "${shunt_answer}")
set(SHUNT_RUST_TARGET "${CMAKE_MATCH_1}" CACHE STRING "The Rust target triple")

# Only rustc knows what a Rust archive needs from the system, and it tells only while making one.
file(WRITE "${PROJECT_BINARY_DIR}/CMakeFiles/probe.rs" "")
execute_process(
    COMMAND "${SHUNT_RUSTC}" "${PROJECT_BINARY_DIR}/CMakeFiles/probe.rs" --target ${SHUNT_RUST_TARGET}
        --crate-type staticlib --print native-static-libs -o "${PROJECT_BINARY_DIR}/CMakeFiles/probe.a"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" ERROR_VARIABLE shunt_answer)
file(REMOVE "${PROJECT_BINARY_DIR}/CMakeFiles/probe.a")
if(NOT shunt_answer MATCHES "native-static-libs: ([^\n]+)")
    message(FATAL_ERROR "rustc cannot build for ${SHUNT_RUST_TARGET}:\n${shunt_answer}")
endif()
set(shunt_system_libs "${CMAKE_MATCH_1}")
if(SHUNT_NET AND APPLE)
    # For the system's certificates.
    string(APPEND shunt_system_libs " -framework Security -framework CoreFoundation")
endif()
