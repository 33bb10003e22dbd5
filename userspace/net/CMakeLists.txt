headgate_library(net headgate_base)
