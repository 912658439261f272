"""A job's life, from dispatch to removal. Nothing here knows what owns a job."""
