"""Finding a graph of boxes that cover each other, and the chances that give it the most entropy."""
