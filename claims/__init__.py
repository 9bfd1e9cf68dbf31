"""The bundled studies: one test file for each topic, with the helpers that they share."""
