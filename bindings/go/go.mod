module shuntexample

go 1.19
