"""What users write down: definitions, parameters, systems and their names."""
