"""Finding cells that trap every orbit from a box, and refining those in which orbits end."""
