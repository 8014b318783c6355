"""Everything that touches jaxlib. Importing a module of this package starts JAX."""
