"""What every layer uses: boxes, images, roles, errors, files, threads and events."""
