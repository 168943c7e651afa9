"""What both ends of an agent's stream agree on, besides its messages."""

SERVER_NAME = "server.interlock.internal"
"""In the certificate that the agents' listener shows, whatever address it is reached at."""
HOST_URI = "interlock://host/"
"""In a host's certificate, followed by its name."""

MAX_MESSAGE_BYTES = 256 * 1024
MAX_TEXT_BYTES = 1024
MAX_MESSAGES_PER_S = 100
MAX_INTENT_LEAD_S = 60.0

FULL_REPORT_EVERY_S = 10.0
REGISTER_WITHIN_S = 10.0
SILENCE_S = 30.0
"""Either end gives a stream up after hearing nothing for this long."""
