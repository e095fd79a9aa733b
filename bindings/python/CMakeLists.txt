# What pip builds: the library, the package's compiled part and its cffi declarations. See pyproject.toml.

cmake_minimum_required(VERSION 3.26...4.0)
project(shunt_python LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
add_subdirectory("${root}" shunt)

Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI
    native/callbacks.c native/interpreter.c native/messages.c native/module.c)
target_link_libraries(_native PRIVATE shunt::shunt)
target_compile_features(_native PRIVATE c_std_11)
# With -fexceptions, pthread_cleanup_push() costs nothing until it is needed.
target_compile_options(_native PRIVATE -Wall -Wextra -Wpedantic -Wno-unused-parameter -fexceptions)
set_target_properties(_native PROPERTIES
    C_VISIBILITY_PRESET hidden INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")

set(headers "${root}/include/shunt.h" "${PROJECT_SOURCE_DIR}/native/callbacks.h")
add_custom_command(OUTPUT _ffi.py
    COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/generate_ffi.py" _ffi.py ${headers}
    DEPENDS generate_ffi.py ${headers} VERBATIM)
add_custom_target(declarations ALL DEPENDS _ffi.py)

install(TARGETS _native DESTINATION shunt)
install(FILES "${PROJECT_BINARY_DIR}/_ffi.py" "$<TARGET_FILE:shunt::shunt>" DESTINATION shunt)
install(DIRECTORY "${root}/include" DESTINATION shunt)
