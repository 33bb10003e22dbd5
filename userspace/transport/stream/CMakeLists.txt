headgate_library(stream headgate_net OpenSSL::SSL)
