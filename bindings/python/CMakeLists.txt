# What pip builds: the library, and the package's compiled part. See pyproject.toml.

cmake_minimum_required(VERSION 3.26...4.0)
project(shunt_python LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
add_subdirectory("${root}" shunt)

set(built "${SHUNT_CARGO_TARGET_DIR}/${SHUNT_RUST_TARGET}/$<IF:$<CONFIG:Debug>,debug,release>")
set(module "${PROJECT_BINARY_DIR}/_native.abi3.so")
# PyO3 is told of no interpreter: the module is for the stable ABI, and pip's Python has a new path in each build.
add_custom_target(native ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${SHUNT_CARGO_ENV} PYO3_BUILD_EXTENSION_MODULE=1 PYO3_NO_PYTHON=1
        "SHUNT_PYTHON=${Python_EXECUTABLE}"
        "${SHUNT_CARGO}" rustc --lib --locked --target ${SHUNT_RUST_TARGET}
        --profile $<IF:$<CONFIG:Debug>,dev,release> --target-dir "${SHUNT_CARGO_TARGET_DIR}" ${SHUNT_CARGO_FLAGS}
        -- -L "${built}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${built}/lib_native${CMAKE_SHARED_LIBRARY_SUFFIX}" "${module}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/native"
    COMMENT "Building shunt._native with cargo"
    USES_TERMINAL VERBATIM)
add_dependencies(native shunt_cargo)

install(FILES "${module}" "$<TARGET_FILE:shunt::shunt>" DESTINATION shunt)
install(DIRECTORY "${root}/include" DESTINATION shunt)
