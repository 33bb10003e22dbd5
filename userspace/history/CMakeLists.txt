find_package(ZLIB REQUIRED)

headgate_library(history headgate_accounts)
target_link_libraries(headgate_history PRIVATE ZLIB::ZLIB)
headgate_embed(headgate_history change_catalog change_catalog.lua)
headgate_embed(headgate_history host_presence host_presence.lua)
