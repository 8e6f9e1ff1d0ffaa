"""What every fit is made of: terms, a sum over blocks of rows, one solve, and its errors."""
