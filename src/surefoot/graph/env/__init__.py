"""Knowledge graphs: reading triples, and walking their edges."""
