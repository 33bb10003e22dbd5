find_package(CURL 7.85 REQUIRED)

headgate_library(http headgate_net OpenSSL::SSL CURL::libcurl)
