headgate_library(model headgate_net)
