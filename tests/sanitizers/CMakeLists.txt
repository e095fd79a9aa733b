# A correct host gets no report, and a faulty one does: so a sanitizer that has gone blind fails the tests.
shunt_add_program(sanitized_host host.cpp)
shunt_add_test(sanitized_host sanitized_host)

function(shunt_expect_report fault report)
    shunt_add_test(sanitized_host.${fault} sanitized_host ${fault})
    set_tests_properties(sanitized_host.${fault} PROPERTIES PASS_REGULAR_EXPRESSION "${report}")
endfunction()

if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
    shunt_expect_report(race "ThreadSanitizer: data race")
elseif(CMAKE_CXX_FLAGS MATCHES -fsanitize=address)
    shunt_expect_report(use-after-release "AddressSanitizer: heap-use-after-free")
endif()
