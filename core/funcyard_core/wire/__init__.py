"""The messages that funcyard's processes exchange, and the channel that carries them."""
