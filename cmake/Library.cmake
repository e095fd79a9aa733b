# Builds the crate with cargo, copies its libraries to lib/, and defines shunt::shunt and shunt::static.

include(cmake/Toolchain.cmake)

set(SHUNT_CARGO_FLAGS "" CACHE STRING "More arguments for cargo, as a list, such as --offline")
set(SHUNT_CARGO_ENV "" CACHE STRING "NAME=VALUE settings for cargo's environment, as a list")
set(SHUNT_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

# Before 1.0 a minor release may break the ABI.
if(PROJECT_VERSION_MAJOR EQUAL 0)
    set(shunt_abi_version 0.${PROJECT_VERSION_MINOR})
    set(shunt_compatibility SameMinorVersion)
else()
    set(shunt_abi_version ${PROJECT_VERSION_MAJOR})
    set(shunt_compatibility SameMajorVersion)
endif()

set(shunt_link_name libshunt${CMAKE_SHARED_LIBRARY_SUFFIX})
if(APPLE)
    set(shunt_shared_name libshunt.${shunt_abi_version}.dylib)
    set(shunt_soname @rpath/${shunt_shared_name})
    set(shunt_link_flags -Wl,-install_name,${shunt_soname})
else()
    set(shunt_shared_name libshunt.so.${shunt_abi_version})
    set(shunt_soname ${shunt_shared_name})
    # nodelete: dlclose must not unmap code that a thread or a thread-local destructor still needs.
    set(shunt_link_flags -Wl,-soname,${shunt_soname},-z,nodelete)
endif()

set(shunt_lib_dir "${PROJECT_BINARY_DIR}/lib$<$<BOOL:${CMAKE_CONFIGURATION_TYPES}>:/$<CONFIG>>")
set(shunt_cargo_out "${SHUNT_CARGO_TARGET_DIR}/${SHUNT_RUST_TARGET}/$<IF:$<CONFIG:Debug>,debug,release>")

set(shunt_features "")
if(SHUNT_NET)
    set(shunt_features --features net)
endif()

# Always runs, so that cargo alone judges what is stale. Asking for no rlib is what lets cargo use LTO.
add_custom_target(shunt_cargo ALL
    COMMAND "${CMAKE_COMMAND}" -E env ${shunt_cross_env} ${SHUNT_CARGO_ENV}
        "${SHUNT_CARGO}" rustc --lib --locked --crate-type cdylib,staticlib --target ${SHUNT_RUST_TARGET}
        --profile $<IF:$<CONFIG:Debug>,dev,release> --target-dir "${SHUNT_CARGO_TARGET_DIR}" ${SHUNT_CARGO_FLAGS}
        ${shunt_features} -- -C link-arg=${shunt_link_flags} ${shunt_cross_flags}
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${shunt_lib_dir}"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different
        "${shunt_cargo_out}/${shunt_link_name}" "${shunt_lib_dir}/${shunt_shared_name}"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${shunt_cargo_out}/libshunt.a" "${shunt_lib_dir}/libshunt.a"
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ${shunt_shared_name} "${shunt_lib_dir}/${shunt_link_name}"
    BYPRODUCTS "${shunt_lib_dir}/${shunt_shared_name}" "${shunt_lib_dir}/libshunt.a"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building libshunt with cargo"
    USES_TERMINAL VERBATIM)

configure_file(cmake/shuntTargets.cmake.in shuntTargets.cmake @ONLY)
include("${PROJECT_BINARY_DIR}/shuntTargets.cmake")
_shunt_add_targets("${PROJECT_SOURCE_DIR}/include" GLOBAL)
add_dependencies(shunt::shunt shunt_cargo)
add_dependencies(shunt::static shunt_cargo)

_shunt_locate_targets("${PROJECT_BINARY_DIR}/lib" "")
foreach(shunt_config IN LISTS CMAKE_CONFIGURATION_TYPES)
    _shunt_locate_targets("${PROJECT_BINARY_DIR}/lib/${shunt_config}" _${shunt_config})
endforeach()
