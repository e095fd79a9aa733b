file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(sources)
    shunt_add_program(shunt_bench ${sources})
endif()
