"""Ready adapters, one module for each framework. Importing this package imports none of them."""
