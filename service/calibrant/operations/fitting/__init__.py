"""Making a version from labelled rows: by training, or around a model that exists."""
