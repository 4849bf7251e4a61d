"""From a module or function to an `ExportedProgram` that does what a call of it does."""
