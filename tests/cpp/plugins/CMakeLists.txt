add_library(test_plugin MODULE plugin.cpp)
target_link_libraries(test_plugin PRIVATE shunt::shunt)
set_target_properties(test_plugin PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# GCC's unique symbols would keep it loaded, whatever the library does.
target_compile_options(test_plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)

shunt_add_program(test_plugins host.cpp)
target_link_libraries(test_plugins PRIVATE shunt_doctest)
target_compile_definitions(test_plugins PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>")
add_dependencies(test_plugins test_plugin)
shunt_add_test(test_plugins test_plugins)
