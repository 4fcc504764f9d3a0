"""Other libraries' models as losses."""
