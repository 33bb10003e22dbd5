headgate_test(config headgate_config)
