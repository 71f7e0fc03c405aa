"""The only code that knows the stack's versions, private names and missing ops."""
