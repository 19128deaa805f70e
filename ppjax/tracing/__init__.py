"""Walking traced programs (jaxprs): what they compute, what depends on what, and rewrites that make them fast."""
