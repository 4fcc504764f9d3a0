"""The frozen map: the rule with its preconditioner held fixed, its threshold and its cone."""
