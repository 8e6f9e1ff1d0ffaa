"""How threads grow: counting arrivals, and the Bass models that forecast them."""
