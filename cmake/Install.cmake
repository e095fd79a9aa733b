# Install rules and packages. Every installed file finds the others by a relative path, so a prefix can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY include/ TYPE INCLUDE)
install(FILES "${shunt_lib_dir}/${shunt_shared_name}" "${shunt_lib_dir}/${shunt_link_name}"
    "${shunt_lib_dir}/libshunt.a" TYPE LIB)
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/shunt")

set(shunt_package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/shunt")
configure_package_config_file(cmake/shuntConfig.cmake.in package/shuntConfig.cmake
    INSTALL_DESTINATION "${shunt_package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR
    NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/shuntConfigVersion.cmake COMPATIBILITY ${shunt_compatibility})
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${shunt_package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/shuntTargets.cmake" DESTINATION "${shunt_package_dir}")

file(RELATIVE_PATH shunt_lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/shunt.pc.in shunt.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/shunt.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    # CPack runs both of these to work out what a .deb depends on.
    find_program(SHUNT_DPKG_SHLIBDEPS dpkg-shlibdeps NO_CMAKE_SYSTEM_PATH)
    find_program(SHUNT_FILE file NO_CMAKE_SYSTEM_PATH)
    if(SHUNT_DPKG_SHLIBDEPS AND SHUNT_FILE)
        list(APPEND CPACK_GENERATOR DEB)
    endif()
    set(CPACK_PACKAGE_FILE_NAME shunt-${PROJECT_VERSION}-${SHUNT_RUST_TARGET})
    set(CPACK_PACKAGE_CONTACT "The Shunt maintainers")
    set(CPACK_DEBIAN_PACKAGE_NAME libshunt-dev)
    set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    include(CPack)
endif()
