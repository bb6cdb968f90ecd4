"""How sure a solution is: information, the sandwich, the delta method and tests between fits."""
