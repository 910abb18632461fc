"""The scale monitor: reads apps' event sources, and tells the controller how much waits."""
