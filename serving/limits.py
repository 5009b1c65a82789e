"""What bounds a worker's memory."""

MAX_UPLOAD_BYTES = 50_000_000
MAX_PHOTOS = 100
MAX_DECODED_PIXELS = 64_000_000
MAX_WAITING = 128
MAX_HELD_BYTES = 2_000_000  # a larger upload waits on disk
MAX_SILENT_SECONDS = 30
