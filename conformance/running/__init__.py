"""How a run is carried out: its units, the lanes that take them, and how their results are joined."""
