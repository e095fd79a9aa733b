shunt_add_program(test_soak main.cpp pipeline.cpp program.cpp tasks.cpp)
target_compile_features(test_soak PRIVATE cxx_std_20)
shunt_add_test(test_soak test_soak)
