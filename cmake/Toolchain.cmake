# Finds the Rust toolchain. Sets SHUNT_CARGO, SHUNT_RUST_TARGET and shunt_system_libs, and for a cross build
# shunt_cross_env and shunt_cross_flags.

string(REGEX MATCH "\nrust-version = \"([0-9.]+)\"" shunt_match "${shunt_manifest}")
set(shunt_oldest_rust ${CMAKE_MATCH_1})
set(shunt_needs "Shunt needs Rust ${shunt_oldest_rust} or newer")

find_program(SHUNT_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH)
execute_process(COMMAND "${SHUNT_CARGO}" --version WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE shunt_answer ERROR_QUIET)
if(NOT shunt_answer MATCHES "^cargo ([0-9.]+)")
    message(FATAL_ERROR "${shunt_needs}, but found no cargo: see https://rustup.rs")
elseif(CMAKE_MATCH_1 VERSION_LESS shunt_oldest_rust)
    message(FATAL_ERROR "${shunt_needs}, but cargo is ${CMAKE_MATCH_1}: run rustup update")
endif()

cmake_path(GET SHUNT_CARGO PARENT_PATH shunt_cargo_dir)
find_program(SHUNT_RUSTC rustc HINTS "${shunt_cargo_dir}" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
execute_process(COMMAND "${SHUNT_RUSTC}" -vV WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE shunt_answer)
string(REGEX MATCH "host: ([^\n]+)" shunt_match "${shunt_answer}")
set(shunt_rust_host "${CMAKE_MATCH_1}")

# The compiler is asked, since its flags can change its target, and a toolchain file need not name one.
if(NOT DEFINED CACHE{shunt_c_target})
    try_compile(shunt_compiles "${PROJECT_BINARY_DIR}" "${CMAKE_CURRENT_LIST_DIR}/target.c" OUTPUT_VARIABLE shunt_answer)
    string(REGEX MATCH "shunt-target=([a-z0-9_]+-[a-z-]+)" shunt_match "${shunt_answer}")
    set(shunt_c_target "${CMAKE_MATCH_1}" CACHE INTERNAL "The Rust target that matches the C compiler, if one is known")
endif()
if(shunt_c_target)
    set(SHUNT_RUST_TARGET "${shunt_c_target}" CACHE STRING "The Rust target triple")
elseif(NOT CMAKE_CROSSCOMPILING)
    set(SHUNT_RUST_TARGET "${shunt_rust_host}" CACHE STRING "The Rust target triple")
elseif(NOT SHUNT_RUST_TARGET)
    message(FATAL_ERROR "Shunt knows no Rust target for ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR} with "
        "${CMAKE_C_COMPILER}. It needs Linux or macOS. If that is what this is, set SHUNT_RUST_TARGET.")
endif()

# In a cross build rustc links as CMake would, unless cargo has been given a linker.
set(shunt_cross_env "")
set(shunt_cross_flags "")
string(MAKE_C_IDENTIFIER "CARGO_TARGET_${SHUNT_RUST_TARGET}" shunt_setting)
string(TOUPPER "${shunt_setting}" shunt_setting)
if(CMAKE_CROSSCOMPILING OR (SHUNT_RUST_TARGET STREQUAL shunt_c_target AND NOT shunt_c_target STREQUAL shunt_rust_host))
    list(APPEND shunt_cross_env "RUSTC=${SHUNT_RUSTC}")
    if(NOT DEFINED ENV{${shunt_setting}_LINKER} AND NOT SHUNT_CARGO_ENV MATCHES "${shunt_setting}_LINKER=")
        separate_arguments(shunt_cross_flags UNIX_COMMAND
            "${CMAKE_C_COMPILER_ARG1} ${CMAKE_C_FLAGS} ${CMAKE_SHARED_LINKER_FLAGS}")
        foreach(shunt_option TARGET EXTERNAL_TOOLCHAIN)
            if(CMAKE_C_COMPILER_${shunt_option} AND CMAKE_C_COMPILE_OPTIONS_${shunt_option})
                list(APPEND shunt_cross_flags
                    "${CMAKE_C_COMPILE_OPTIONS_${shunt_option}}${CMAKE_C_COMPILER_${shunt_option}}")
            endif()
        endforeach()
        if(CMAKE_SYSROOT_LINK)
            list(APPEND shunt_cross_flags "--sysroot=${CMAKE_SYSROOT_LINK}")
        elseif(CMAKE_SYSROOT)
            list(APPEND shunt_cross_flags "--sysroot=${CMAKE_SYSROOT}")
        endif()
        # For the dependencies that have C in them.
        string(MAKE_C_IDENTIFIER "${SHUNT_RUST_TARGET}" shunt_suffix)
        list(JOIN shunt_cross_flags " " shunt_c_flags)
        list(APPEND shunt_cross_env "CC_${shunt_suffix}=${CMAKE_C_COMPILER}" "AR_${shunt_suffix}=${CMAKE_AR}"
            "CFLAGS_${shunt_suffix}=${shunt_c_flags}")
        list(TRANSFORM shunt_cross_flags PREPEND -Clink-arg=)
        list(APPEND shunt_cross_flags "-Clinker=${CMAKE_C_COMPILER}")
    endif()
endif()

# Builds an empty crate for the target, and sets `shunt_answer` to what rustc said and `shunt_failed` to its status.
macro(_shunt_probe crate_type)
    file(WRITE "${PROJECT_BINARY_DIR}/CMakeFiles/probe.rs" "")
    execute_process(
        COMMAND "${SHUNT_RUSTC}" "${PROJECT_BINARY_DIR}/CMakeFiles/probe.rs" --target ${SHUNT_RUST_TARGET}
            -C target-feature=-crt-static --crate-type ${crate_type} ${ARGN} -o "${PROJECT_BINARY_DIR}/CMakeFiles/probe"
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" ERROR_VARIABLE shunt_answer RESULT_VARIABLE shunt_failed)
    file(REMOVE "${PROJECT_BINARY_DIR}/CMakeFiles/probe")
endmacro()

# By default Rust links musl in, and so makes no shared library.
if(SHUNT_RUST_TARGET MATCHES -musl)
    list(APPEND shunt_cross_env "${shunt_setting}_RUSTFLAGS=-Ctarget-feature=-crt-static")
endif()

# Only rustc knows what a Rust archive needs from the system, and it tells only while making one.
_shunt_probe(staticlib --print native-static-libs)
if(NOT shunt_answer MATCHES "native-static-libs: ([^\n]+)")
    message(FATAL_ERROR "rustc cannot build for ${SHUNT_RUST_TARGET}: run rustup target add ${SHUNT_RUST_TARGET}\n"
        "${shunt_answer}")
endif()
# The C compiler adds its own unwinder, and under -static there is no libgcc_s.
string(REGEX REPLACE "-lgcc_s ?" "" shunt_system_libs "${CMAKE_MATCH_1}")

if(shunt_cross_flags)
    _shunt_probe(cdylib ${shunt_cross_flags})
    if(shunt_failed)
        message(FATAL_ERROR "${CMAKE_C_COMPILER} cannot link for ${SHUNT_RUST_TARGET}:\n${shunt_answer}")
    endif()
endif()
if(SHUNT_NET AND APPLE)
    # For the system's certificates.
    string(APPEND shunt_system_libs " -framework Security -framework CoreFoundation")
endif()
