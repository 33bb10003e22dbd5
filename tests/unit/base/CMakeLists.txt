headgate_test(base headgate_base)
