shunt_add_program(test_soak main.cpp pipeline.cpp program.cpp)
shunt_add_test(test_soak test_soak)
