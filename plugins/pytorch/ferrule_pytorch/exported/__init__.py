"""From an `ExportedProgram` to source nodes: decomposing, checking and running it."""
