"""The driver, which divides a job into shares and tiles and runs the job's stages on them."""
