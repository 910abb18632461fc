"""What every part of funcyard shares: resources, messages, event sources and the controller."""
