headgate_library(http headgate_net OpenSSL::SSL)
