"""The bundled presets."""
