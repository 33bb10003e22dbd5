headgate_library(counters headgate_algorithms headgate_config headgate_memcached headgate_redis
                 headgate_sqlite)
headgate_embed(headgate_counters counters_script ../algorithms/algorithms.lua
               redis/records.lua redis/write_back.lua redis/operations.lua)
