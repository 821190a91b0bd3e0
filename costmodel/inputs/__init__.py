"""Reading what people write: text, YAML, CSV, units and expressions."""
