#pragma once

namespace headgate {

// Both throw with the names of the capabilities that the calling thread lacks.
void require_privileges_to_load();
void require_privileges_to_attach();

}  // namespace headgate
