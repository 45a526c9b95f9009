"""Networks whose every tensor has a leading run axis, with their optimisers and policies."""
