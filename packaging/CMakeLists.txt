# What `cmake --install` and the Debian package hold besides the executable.

# The prefix may be chosen as late as the installation, and the unit names the executable.
install(CODE "
  set(bindir \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}\")
  file(READ \"${CMAKE_CURRENT_SOURCE_DIR}/headgate.service\" unit)
  string(REPLACE \"=/usr/bin/\" \"=\${bindir}/\" unit \"\${unit}\")
  file(WRITE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib/systemd/system/headgate.service\" \"\${unit}\")")
install(FILES headgate.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES headgate.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
  RENAME headgate)
install(FILES ../README.md ../CHANGELOG.md headgate.yaml TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY ../docs ../integrations TYPE DOC
  PATTERN node_modules EXCLUDE PATTERN dist EXCLUDE PATTERN build EXCLUDE
  PATTERN "*.egg-info" EXCLUDE PATTERN __pycache__ EXCLUDE PATTERN .aws-sam EXCLUDE)
