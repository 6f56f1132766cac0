"""Commands for real robots and for those who look after them."""
